//! Which of the agent's sessions a thread gets.

use super::stage::*;
use crate::support::*;

const STATE: &str = "[len(session['heard']), len(prompt), requests[1]]";

fn thread() -> Value {
    json!({"threadId": "t"})
}

#[tokio::test]
#[ignore = "needs python3 in /usr/bin, and bubblewrap"]
async fn after_a_restart_a_thread_reopens_its_session_in_the_best_way_that_the_agent_has() {
    let script = Script::new();
    for (lacks, expected) in [
        ("", "[2, 1, 'session/resume']"),
        ("resume", "[2, 1, 'session/load']"),
        ("resume load", "[1, 2, 'session/new']"),
    ] {
        let mut gateway = script.with("LACKS", lacks).start().await;
        Client::of(&gateway, "alice", thread()).await.value("'first'").await;
        gateway.kill().await;
        let gateway = gateway.restart().await;
        assert_eq!(Client::of(&gateway, "alice", thread()).await.value(STATE).await, expected);
    }
}

#[tokio::test]
#[ignore = "needs python3 in /usr/bin, and bubblewrap"]
async fn an_agent_that_has_lost_its_record_is_told_the_thread() {
    let script = Script::new();
    let gateway = script.setup().start().await;
    let mut client = Client::new(&gateway).await;
    client.start("say('Blue'); sh('rm ~/sessions/*'); os._exit(3)").await;
    assert_has(client.failure().await, "exited with code 3");
    let frames = client.turn("say(prompt[0]['text'])").await;
    assert_has(events(&frames, "notice")[0], "could not reopen");
    assert_has(text(&frames), "Assistant: Blue");
    assert_eq!(client.value("len(prompt)").await, "1");
}

#[tokio::test]
#[ignore = "needs python3 in /usr/bin, and bubblewrap"]
async fn a_fork_a_reset_and_another_thread_each_get_a_session_of_their_own() {
    let script = Script::new();
    let gateway = script.setup().start().await;
    let mut client = Client::new(&gateway).await;
    let (first, own) = (client.value("session['id']").await, client.session.clone());
    client.session =
        client.peer.ok("session/fork", json!({"sessionId": own})).await["sessionId"].take();
    let told = client
        .value(&format!("[session['id'] == '{first}', '{first}' in prompt[0]['text']]"))
        .await;
    assert_eq!(told, "[False, True]");
    client.session = own.clone();
    assert_eq!(client.value("session['id']").await, first);
    client.peer.ok("session/reset", json!({"sessionId": own})).await;
    assert_eq!(client.value("[len(session['heard']), len(prompt)]").await, "[1, 1]");
}

#[tokio::test]
#[ignore = "needs python3 in /usr/bin, and bubblewrap"]
async fn a_thread_that_another_process_has_continued_is_reopened() {
    let script = Script::new();
    for lacks in ["", "close"] {
        let gateway = script.with("LACKS", lacks).start().await;
        let mut clients = [
            Client::of(&gateway, "alice", thread()).await,
            Client::of(&gateway, "alice", thread()).await,
        ];
        for turn in 1..=4 {
            assert_eq!(
                clients[turn % 2].value("len(session['heard'])").await,
                turn.to_string(),
                "{lacks}"
            );
        }
    }
}

#[tokio::test]
#[ignore = "needs python3 in /usr/bin, and bubblewrap"]
async fn only_a_few_sessions_stay_open_in_the_agent() {
    let script = Script::new();
    let gateway = script.setup().start().await;
    let mut client = Client::new(&gateway).await;
    for opened in 1..=10 {
        assert_eq!(client.value("len(sessions)").await, opened.min(8).to_string());
        client.session = client.peer.ok("session/start", json!({})).await["sessionId"].take();
    }
}

#[tokio::test]
#[ignore = "needs python3 in /usr/bin, and bubblewrap"]
async fn a_run_waits_for_its_approval_and_the_next_goes_on_in_its_session() {
    let script = Script::new();
    let gateway = script.setup().start().await;
    let runs = gateway.runs();
    let run = runs.start(json!({"threadId": "t", "approve": "ask", "input": "shell('echo made >file'); say('Done')"})).await;
    let prompt = run.pending().await;
    assert_eq!(prompt["command"], "echo made >file");
    run.decide(&prompt, "allow_once").await;
    assert_eq!(run.result().await, "Done");
    let next = json!({"threadId": "t", "input": "say(sh('cat file') + ' '.join(requests))"});
    assert_eq!(
        runs.start(next).await.result().await,
        "made\ninitialize session/new session/prompt session/prompt"
    );

    let run =
        runs.start(json!({"threadId": "t", "approve": "ask", "input": "shell('true')"})).await;
    run.pending().await;
    run.cancel().await;
    run.reaches("cancelled").await;
    let failed =
        runs.start(json!({"threadId": "t", "input": "os._exit(1)"})).await.reaches("failed").await;
    assert_has(failed, "agent_failed");
}

#[tokio::test]
#[ignore = "needs python3 in /usr/bin"]
async fn without_a_gateway_the_bridge_reopens_the_session_that_a_stored_thread_names() {
    let home = tempfile::TempDir::new().unwrap();
    let (threads, sessions) =
        (home.path().join(".local/share/jangate/threads"), home.path().join("sessions"));
    [&threads, &sessions].into_iter().try_for_each(std::fs::create_dir_all).unwrap();
    std::fs::copy(in_repository("tests/formats/thread-v2-agent.jsonl"), threads.join("t.jsonl"))
        .unwrap();
    std::fs::write(sessions.join("32facfaf7d1c4433b78c049549cc0cca"), r#"["earlier"]"#).unwrap();

    let mut command = agent(home.path(), "acp");
    let (mut peer, _bridge) =
        on_pipes(command.arg("--").arg(in_repository("tests/e2e/agents/scripted.py")));
    peer.handshake().await;
    let session = peer.ok("session/start", thread()).await["sessionId"].take();
    assert_eq!(Client { peer, session }.value(STATE).await, "[2, 1, 'session/resume']");
}
