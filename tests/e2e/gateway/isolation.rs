//! What users and children cannot see of each other.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;

use crate::support::*;

fn home_of(child: i32) -> PathBuf {
    process::variable(child, "HOME").into()
}

#[tokio::test]
async fn a_child_gets_only_allowed_variables_and_its_profiles_providers() {
    let provider = Provider::start().await;
    let setup = Setup::new().provider(&provider).env("MARKER", "secret").env("WANTED", "yes");
    let setup = setup.env("OPENAI_API_KEY", "sk-unused").env("XDG_CACHE_HOME", "/nowhere");
    let gateway = setup.set("profiles.default.pass_env", "WANTED,HOME").start().await;
    let _client = gateway.connect().await;
    let child = gateway.child(1).await;

    let mut names: Vec<String> = process::environment(child).into_iter().map(|it| it.0).collect();
    names.sort();
    assert_eq!(names, ["HOME", "JAN_CLI_NO_UPDATE_CHECK", "PATH", "TMPDIR", "WANTED"]);
    assert!(home_of(child).starts_with(gateway.data_dir().join("run")));
    let config = home_of(child).join(".jan/config.toml");
    assert_eq!(fs::metadata(&config).unwrap().permissions().mode() & 0o777, 0o600);
    let config = fs::read_to_string(config).unwrap();
    assert!(config.contains("[providers.p]") && !config.contains("[providers.openai]"), "{config}");
    assert!(!config.contains(Provider::KEY) && !config.contains("sk-unused"), "{config}");
}

#[tokio::test]
async fn a_key_that_a_child_prints_stays_out_of_the_log() {
    let provider = Provider::start().await;
    let script = format!(r#"cat "$HOME/.jan/config.toml" >&2; {ANSWER_PROBE}; exec cat"#);
    let gateway = Setup::new().provider(&provider).script(&script).start().await;
    assert_has(gateway.logged(1, "api_key").await, "[secret]");
}

#[tokio::test]
async fn two_clients_with_the_same_ids_each_see_only_their_own_frames() {
    let gateway = Setup::new().start().await;
    let mut clients = [gateway.connect().await, gateway.connect().await];
    for client in &mut clients {
        client.handshake().await;
        let session = client.session(json!({"tools": [{"name": "t", "capability": "read"}]})).await;
        client.start_turn(&session, "/call host__t").await;
        assert_eq!(client.event("tool_request").await["request_id"], "host-1");
    }
    for (client, answer) in clients.iter_mut().zip(["first", "second"]) {
        client.respond(&json!({"request_id": "host-1"}), answer).await;
        assert_eq!(text(&client.finish_turn().await), answer);
    }
}

#[tokio::test]
async fn nothing_that_one_user_says_or_stores_reaches_another() {
    let mut provider = Provider::start().await;
    let gateway = Setup::new().provider(&provider).start().await;
    let mut alice = gateway.connect().await;
    alice.handshake().await;
    let alices_session = alice.session(json!({"cwd": "shared"})).await;
    alice.start_turn(&alices_session, "my marker").await;
    provider.next().await.say("marker noted");
    alice.finish_turn().await;
    // Stand in for a runtime that keeps memory in its home and files in its project.
    let alices_home = home_of(gateway.child(1).await);
    let state = [".jan/projects/marker", ".local/share/marker", ".cache/marker"];
    state.iter().for_each(|file| fs::write(alices_home.join(file), "").unwrap());
    let workspace =
        |home: &PathBuf| home.join(".cache").canonicalize().unwrap().join("../../workspace");
    let alices_project = workspace(&alices_home).join("shared").canonicalize().unwrap();
    fs::write(alices_project.join("marker"), "").unwrap();

    let mut bob = gateway.connect_as("../alice").await;
    bob.handshake().await;
    assert_eq!(bob.ok("session/list", json!({})).await["sessions"], json!([]));
    assert_eq!(
        bob.err("session/resume", json!({"sessionId": alices_session})).await["code"],
        -32602
    );
    let bobs_home = home_of(gateway.child(2).await);
    for cwd in ["shared", alices_project.to_str().unwrap()] {
        let session = bob.session(json!({"cwd": cwd})).await;
        bob.start_turn(&session, "what do you know?").await;
        assert!(!provider.next().await.say("nothing").to_string().contains("marker"));
        bob.finish_turn().await;
        let project = workspace(&bobs_home).join(cwd.trim_start_matches('/'));
        assert_eq!(fs::read_dir(project).unwrap().count(), 0);
    }
    assert!(state.iter().all(|file| !bobs_home.join(file).exists()));

    alice.hang_up().await;
    eventually("the home's removal", || !alices_home.exists()).await;
    let _again = gateway.connect().await;
    let next_home = home_of(gateway.child(3).await);
    assert!(state.iter().all(|file| next_home.join(file).exists()));
}

#[tokio::test]
async fn cwd_cannot_leave_the_workspace_or_supply_config() {
    let gateway = Setup::new().start().await;
    let mut client = gateway.connect().await;
    client.handshake().await;
    client.ok("session/start", json!({})).await;
    let user = fs::read_dir(gateway.data_dir().join("users/v1")).unwrap().next().unwrap().unwrap();
    let workspace = user.path().join("workspace");
    assert!(workspace.join("default").is_dir());
    symlink(gateway.home(), workspace.join("link")).unwrap();
    fs::create_dir_all(workspace.join("old/.jan/agent")).unwrap();

    for (cwd, cause) in [
        ("../state", "`..`"),
        ("/a/..\\../b", "`..`"),
        ("link/escaped", "`link`"),
        ("old", ".jan/agent"),
        ("default/.jan/agent", "`.jan`"),
        ("a\0b", "control"),
        (&"a".repeat(256), "too long"),
    ] {
        let error = client.err("session/start", json!({"cwd": cwd})).await;
        assert_eq!(error["code"], -32602);
        assert_has(&error["message"], cause);
    }
    assert!(!gateway.home().join("escaped").exists());
    client.session(json!({"cwd": "C:\\Users\\é x"})).await;
    assert!(workspace.join("C:/Users/é x").is_dir());
}
