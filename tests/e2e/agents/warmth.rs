//! An agent waits for its user's next lease.

use super::stage::*;
use crate::support::*;

async fn leave(gateway: &Gateway, mut client: Client, nth: usize) {
    client.peer.hang_up().await;
    gateway.logged(nth, "an agent is kept").await;
}

#[tokio::test]
#[ignore = "needs python3 in /usr/bin, and bubblewrap"]
async fn sockets_and_runs_of_one_user_share_it_and_nobody_else_gets_it() {
    let script = Script::new();
    let gateway = script.setup().start().await;
    let mut first = Client::new(&gateway).await;
    let (process, session) = (first.value("STARTED").await, first.session.clone());
    // A disconnect still ends the turn, and saves it.
    first.start("say('Cut'); until_cancelled()").await;
    first.peer.event("token").await;
    leave(&gateway, first, 1).await;
    assert_ne!(Client::of(&gateway, "bob", json!({})).await.value("STARTED").await, process);
    gateway.logged(2, "an agent is kept").await;

    let mut peer = gateway.connect().await;
    assert_eq!(peer.err("session/list", json!({})).await["code"], -32002);
    peer.handshake().await;
    assert_eq!(peer.ok("session/list", json!({})).await["sessions"], json!([]));
    assert_eq!(peer.saved(session.clone()).await[3]["stop_reason"], "interrupted");
    peer.ok("session/resume", json!({"sessionId": session})).await;
    let mut second = Client { peer, session };
    assert_eq!(second.value("STARTED + requests[-2]").await, format!("{process}session/prompt"));
    leave(&gateway, second, 3).await;
    assert_eq!(
        gateway.runs().start(json!({"input": "say(STARTED)"})).await.result().await,
        process
    );
}

#[tokio::test]
#[ignore = "needs python3 in /usr/bin, and bubblewrap"]
async fn while_it_is_kept_it_reaches_no_model() {
    let (script, provider) = (Script::new(), Provider::start().await);
    let gateway = script.setup().provider(&provider).start().await;
    let mut client = Client::new(&gateway).await;
    let project = std::path::PathBuf::from(client.sh("pwd").await.trim());
    let code = "def later(project=Path(session['cwd'])):
    while not (project / 'go').exists(): time.sleep(0.02)
    (project / str(model())).touch()
threading.Thread(target=later).start()";
    client.turn(code).await;
    leave(&gateway, client, 1).await;
    std::fs::write(project.join("go"), "").unwrap();
    eventually("the refusal", || project.join("401").exists()).await;
}

#[tokio::test]
#[ignore = "needs python3 in /usr/bin, and bubblewrap"]
async fn it_ends_when_its_time_is_up_memory_is_short_or_its_user_is_revoked() {
    let script = Script::new();
    for (key, value) in
        [("keep_warm", "0"), ("keep_warm", "1s"), ("resources.memory", "1TiB"), ("scope", "")]
    {
        let setup = if value.is_empty() {
            script.setup().with_admin()
        } else {
            script.setup().profile(key, value)
        };
        let gateway = setup.start().await;
        let (mut client, daemon) = (Client::new(&gateway).await, Sleeper::new());
        client.sh(&daemon.as_daemon()).await;
        let pid = daemon.running().await;
        client.peer.hang_up().await;
        if value.is_empty() {
            gateway.logged(1, "an agent is kept").await;
            gateway.admin(&["revoke", "--subject", "alice"]).await;
        }
        eventually("the agent's end", || !process::is_running(pid)).await;
        assert_eq!(gateway.log().contains("memory is short"), key == "resources.memory");
    }
}

#[tokio::test]
#[ignore = "needs python3 in /usr/bin, and bubblewrap"]
async fn a_spare_and_a_list_of_threads_start_no_agent() {
    let script = Script::new();
    let gateway = script.setup().start().await;
    assert_eq!(gateway.read("/v1/threads").await["threads"], json!([]));
    let bridges = process::children(gateway.pid);
    assert!(!bridges.is_empty() && bridges.into_iter().all(|it| process::children(it).is_empty()));
}
