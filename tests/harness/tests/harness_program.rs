//! The harness program's own promises. The other suites test the rest by using it.

#![allow(clippy::unwrap_used)]

use jangate_harness::*;

struct Program {
    peer: Peer,
    process: tokio::process::Child,
    provider_url: String,
}

impl Program {
    async fn start() -> Self {
        let mut command = tokio::process::Command::new(env!("CARGO_BIN_EXE_jangate-harness"));
        let (mut peer, process) = on_pipes(command.env("JANGATE_BIN", binary()).kill_on_drop(true));
        let provider_url = peer.next().await["providerUrl"].as_str().unwrap().into();
        Self { peer, process, provider_url }
    }

    /// Returns the next event.
    async fn command(&mut self, command: Value) -> Value {
        self.peer.send_text(&command.to_string()).await;
        self.peer.next().await
    }
}

#[tokio::test]
async fn no_gateway_or_home_outlasts_closed_stdin_or_a_bad_command() {
    for bad_command in [None, Some(r#"{"command": "fly"}"#)] {
        let mut program = Program::start().await;
        let first = program.command(json!({"command": "start", "gateway": 1})).await;
        let home = first["home"].as_str().unwrap();
        let second = program.command(json!({"command": "start", "gateway": 2, "home": home})).await;
        assert_eq!((&second["event"], &second["home"]), (&json!("started"), &first["home"]));
        let gateways = process::children(program.process.id().unwrap() as i32);
        assert_eq!(gateways.len(), 2);

        match bad_command {
            Some(line) => program.peer.send_text(line).await,
            None => program.peer.hang_up().await,
        }
        let status = soon("the exit", program.process.wait()).await.unwrap();
        assert_eq!(status.success(), bad_command.is_none());
        eventually("the gateways' end", || !gateways.iter().any(|it| process::is_running(*it)))
            .await;
        assert!(!std::path::Path::new(home).exists());
    }
}

#[tokio::test]
async fn a_gateway_that_cannot_start_is_reported_with_its_log() {
    let start = json!({"command": "start", "gateway": 7, "config": "pool.wrong_key = 1"});
    let failed = Program::start().await.command(start).await;
    assert_eq!((&failed["event"], &failed["gateway"]), (&json!("failed"), &json!(7)));
    assert!(failed["log"].as_str().unwrap().contains("wrong_key"), "{failed}");
}

#[tokio::test]
async fn the_same_steps_reply_in_the_api_of_each_request() {
    let mut program = Program::start().await;
    for (path, text, end) in [
        ("chat/completions", r#"{"content":"Hi"}"#, "[DONE]"),
        ("messages", r#"{"type":"text_delta","text":"Hi"}"#, r#"{"type":"message_stop"}"#),
    ] {
        let post = http().post(format!("{}/{path}", program.provider_url)).body(r#"{"n":1}"#);
        let reply = tokio::spawn(async { post.send().await?.text().await });
        let asked = program.peer.next().await;
        assert_eq!(asked["body"], json!({"n": 1}));
        let step = |step| json!({"command": "reply", "request": asked["request"], "step": step});
        program.peer.send_text(&step(json!({"text": "Hi"})).to_string()).await;
        let closed = program.command(step(json!({"finish": {"reason": "stop"}}))).await;
        assert_eq!(closed, json!({"event": "closed", "request": asked["request"]}));
        let reply = soon("the reply", reply).await.unwrap().unwrap();
        assert!(reply.contains(text) && reply.ends_with(&format!("data: {end}\n\n")), "{reply}");
    }
}
