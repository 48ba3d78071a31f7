//! The stream-json examples.

use crate::support::*;

#[tokio::test]
#[ignore = "needs Node, and Python in JANGATE_TEST_PYTHON"]
async fn each_example_runs_its_turn() {
    let (mut provider, home) = (Provider::start().await, tempfile::tempdir().unwrap());
    configure(home.path(), &provider.table());
    let python = needed("JANGATE_TEST_PYTHON");
    for (program, file) in [
        ("node", "first-turn.mjs"),
        ("node", "host-tool.mjs"),
        (&python, "first_turn.py"),
        (&python, "host_tool.py"),
    ] {
        let mut command = isolated(program, home.path());
        command
            .arg(in_repository(&format!("examples/stream-json/{file}")))
            .env("JAN_BIN", binary());
        let model = async {
            if file.starts_with("host") {
                provider.next().await.call(&[("host__add", r#"{"a":19,"b":23}"#)]);
            }
            let request = provider.next().await;
            assert!(
                !file.starts_with("host") || request.conversation()[2] == json!(["tool", "42"])
            );
            request.say("The answer.")
        };
        let ((code, stdout, stderr), _) = tokio::join!(outcome(&mut command), model);
        assert_eq!((code, &*stdout), (0, "The answer.\n"), "{file}: {stderr}");
    }
}
