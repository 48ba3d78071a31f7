//! `chat`, `token`, `config check`, and how `serve` finds its model.

use std::process::Stdio;

use rustix::process::Signal;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;

use crate::support::*;

#[tokio::test]
async fn chat_needs_no_flags_and_labels_the_demo() {
    let gateway = Setup::new().start().await;
    assert_has(gateway.logged(1, "demo/echo").await, "--model");
    let (code, stdout, stderr) = run(gateway.home(), &["chat", "hello \x1b[2Jthere"]).await;
    assert_eq!((code, &*stdout), (0, "hello \u{fffd}[2Jthere\n"));
    assert_has(stderr, "demo");
}

#[tokio::test]
async fn chat_streams_keeps_its_session_and_is_interrupted_by_ctrl_c() {
    let mut provider = Provider::start().await;
    let setup = Setup::new().env("OPENAI_BASE_URL", &format!("{}/", provider.base_url));
    let gateway = setup.env("OPENAI_API_KEY", "k-1\n").args(&["--model", "openai/x"]).start().await;
    let mut command = jangate(gateway.home());
    command.arg("chat").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut chat = command.spawn().unwrap();
    chat.stdin.take().unwrap().write_all(b"one\r\n\ntwo\n").await.unwrap();

    let first = provider.next().await;
    assert_eq!(
        (&*first.path, &first.headers["authorization"]),
        ("/v1/chat/completions", &"Bearer k-1".parse().unwrap())
    );
    first.say("1");
    let mut second = provider.next().await;
    assert_eq!(
        second.conversation(),
        json!([["user", "one"], ["assistant", "1"], ["user", "two"]])
    );
    second.token("2");
    let mut printed = [0; 3];
    soon("the text", chat.stdout.as_mut().unwrap().read_exact(&mut printed)).await.unwrap();
    assert_eq!(&printed, b"1\n2");

    process::signal(chat.id().unwrap() as i32, Signal::INT);
    second.abandoned().await;
    assert_eq!(soon("the exit", chat.wait()).await.unwrap().code(), Some(1));
}

#[tokio::test]
async fn serve_takes_jans_own_config_and_chat_reports_a_failed_turn() {
    let mut provider = Provider::start().await;
    let setup = Setup::new();
    std::fs::create_dir(setup.home.path().join(".jan")).unwrap();
    std::fs::write(setup.home.path().join(".jan/config.toml"), provider.table()).unwrap();
    let gateway = setup.start().await;
    let elsewhere = tempfile::tempdir().unwrap();
    let args = ["chat", "--url", &gateway.url("/"), "--token", &gateway.token, "hi"];
    let refusing = async { provider.next().await.refuse(404, "text/plain", "no such model") };
    let ((code, stdout, stderr), ()) = tokio::join!(run(elsewhere.path(), &args), refusing);
    assert_eq!((code, &*stdout), (1, ""));
    assert_has(stderr, "no such model");
}

#[tokio::test]
async fn chat_says_why_it_cannot_connect() {
    let mut gateway = Setup::new().start().await;
    let (code, _, stderr) = run(gateway.home(), &["chat", "--token", "bad", "hi"]).await;
    assert_eq!(code, 1);
    assert_has(stderr, "HTTP 401");
    assert_has(
        run(gateway.home(), &["chat", "--url", "https://agent.invalid", "hi"]).await.2,
        "--token",
    );

    gateway.kill().await;
    assert_has(run(gateway.home(), &["chat", "hi"]).await.2, "jangate serve");
}

#[tokio::test]
async fn token_prints_one_line_that_lasts_its_ttl() {
    let home = tempfile::tempdir().unwrap();
    let (code, stdout, stderr) =
        run(home.path(), &["token", "--subject", "a", "--ttl", "90s", "--data-dir", "d"]).await;
    assert_eq!((code, stdout.lines().count(), &*stderr), (0, 1, ""));
    let claims: Value = jsonwebtoken::dangerous::insecure_decode_claims(stdout.trim()).unwrap();
    assert_eq!(claims["exp"].as_u64().unwrap() - claims["iat"].as_u64().unwrap(), 90);
    assert!(home.path().join("d/signing-key.json").exists());

    let stranger = Setup::new().start().await;
    assert_eq!(stranger.try_connect("/v1/rpc", stdout.trim()).await.err().unwrap().0, 401);
}

#[tokio::test]
async fn a_bad_config_names_the_file_the_key_and_the_fix_before_anything_binds() {
    for (config, key, fix) in [
        ("[pool]\nwram = 2", "pool.wram", "`warm`"),
        ("[pool]\nmax = 4000000000", "pool.max", "ulimit"),
        (
            "[profiles.default]\ncommand = ['no-such-runtime']\nmodels = []",
            "profiles.default.command",
            "install it",
        ),
        (
            "[[auth.issuers]]\nissuer='i'\naudience='a'\npublic_key_file='jangate.toml'",
            "public_key_file",
            "PEM",
        ),
    ] {
        let setup = Setup::new().config(config);
        let served = outcome(&mut setup.command()).await;
        assert_eq!((served.0, &*served.1), (1, ""));
        for part in ["jangate.toml", key, fix] {
            assert_has(&served.2, part);
        }
        assert_eq!(
            run(setup.home.path(), &["config", "check", "--config", "jangate.toml"]).await,
            served
        );
        assert!(!setup.home.path().join(".local").exists());
    }
}

#[tokio::test]
#[ignore = "needs Python with `websockets`: set JANGATE_TEST_PYTHON"]
async fn the_example_tool_service_answers_calls_and_drains_on_sigterm() {
    let gateway = Setup::new().set("profiles.default.toolsets", "notes").start().await;
    let mut command = Command::new(needed("JANGATE_TEST_PYTHON"));
    command.arg(in_repository("examples/tool_service.py")).kill_on_drop(true);
    let token = gateway.token_for("notes-service", &["--scope", "tools:notes"]).await;
    let mut service = command
        .env_clear()
        .env("JANGATE_URL", gateway.url(""))
        .env("JANGATE_TOKEN", token)
        .spawn()
        .unwrap();
    gateway.logged(1, "toolset registered").await;

    let mut alice = gateway.connect().await;
    alice.handshake().await;
    let session = alice.session(json!({})).await;
    alice.start_turn(&session, r#"/call host__add_note {"text": "buy tea"}"#).await;
    let prompt = alice.event("permission_request").await;
    alice.decide(&prompt, "allow_once").await;
    alice.finish_turn().await;
    assert_eq!(text(&alice.turn(&session, "/call host__list_notes").await), "buy tea");
    assert_eq!(run(gateway.home(), &["chat", "/call host__list_notes"]).await.1, "No notes yet.\n");

    process::signal(service.id().unwrap() as i32, Signal::TERM);
    assert!(soon("the service's exit", service.wait()).await.unwrap().success());
}

#[tokio::test]
async fn the_example_config_is_valid() {
    let home = tempfile::tempdir().unwrap();
    let example = in_repository("config/jangate.example.toml");
    let example = example.to_str().unwrap();
    let (code, stdout, stderr) =
        outcome(jangate(home.path()).args(["config", "check", example]).env("LOCAL_KEY", "k"))
            .await;
    assert_eq!((code, &*stderr), (0, ""));
    assert_has(stdout, "profile default: the embedded runtime, with local/qwen");
}

#[tokio::test]
async fn completions_name_the_commands() {
    let home = tempfile::tempdir().unwrap();
    for shell in ["bash", "zsh", "fish"] {
        let (code, script, _) = run(home.path(), &["completions", shell]).await;
        assert!(
            code == 0 && script.contains("tool-hosts") && script.contains("log-format"),
            "{shell}"
        );
    }
}

#[tokio::test]
async fn a_runtime_from_the_command_line_takes_no_model_until_models_allows_it() {
    let runtime = ["--", binary(), "agent", "rpc"];
    for (flags, expected) in [(&[][..], "models = [\"*\"]"), (&["--models", "*"], "hello")] {
        let gateway = Setup::new().args(flags).args(&runtime).start().await;
        let (_, stdout, stderr) =
            run(gateway.home(), &["chat", "--model", "demo/echo", "hello"]).await;
        assert_has(stdout + &stderr, expected);
    }
}

#[tokio::test]
async fn deny_takes_the_name_of_every_tool_that_the_model_is_offered() {
    let mut provider = Provider::start().await;
    let gateway = Setup::with_builtins().provider(&provider).start().await;
    let tools = [read_tool("plain"), read_tool("with.dot")];
    let (mut client, session) = gateway
        .client_in_session(json!({"builtins": true, "subagents": true, "tools": tools}))
        .await;
    client.start_turn(&session, "hi").await;
    let request = provider.next().await.say("hello");
    let offered = request["tools"].as_array().unwrap().iter();
    let names: Value = offered.map(|tool| tool["function"]["name"].clone()).collect();
    assert_has(&names, "dispatch_subagent");
    let mut check = jangate(gateway.home());
    check.args(["config", "check"]).env("JANGATE_PROFILES__DEFAULT__DENY", names.to_string());
    assert_eq!(outcome(&mut check).await.2, "");
}

#[tokio::test]
async fn serve_and_check_name_the_providers_in_jans_file_that_they_leave_out() {
    let setup = Setup::new();
    let file = Provider::start().await.table() + "\n[providers.odd]\nbase_url = 'odd.example'";
    std::fs::create_dir(setup.home.path().join(".jan")).unwrap();
    std::fs::write(setup.home.path().join(".jan/config.toml"), file).unwrap();
    let gateway = setup.start().await;
    gateway.logged(1, "providers.odd.base_url").await;
    assert_has(run(gateway.home(), &["config", "check"]).await.1, "providers.odd.base_url");
}
