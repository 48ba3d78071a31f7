//! An agent that misbehaves ends only its own turn, and leaves no process behind.

use super::stage::*;
use crate::support::*;

/// `code` runs beside a daemon that ignores polite signals.
async fn assert_ends_its_turn(setup: Setup, cases: &[(&str, &str)]) {
    let gateway = setup.start().await;
    let (mut client, mut bystander) =
        (Client::new(&gateway).await, Client::of(&gateway, "bob", json!({})).await);
    let others = bystander.value("STARTED").await;
    for (code, cause) in cases {
        let daemon = Sleeper::new();
        client.sh(&daemon.as_daemon()).await;
        daemon.running().await;
        client.start(code).await;
        if cause.contains("cancel") {
            client.peer.event("token").await;
            client.interrupt().await;
        }
        let failure = client.failure().await;
        assert!(
            failure.starts_with("agent_failed: ") && failure.contains(cause),
            "{code}: {failure}"
        );
        assert_eq!(daemon.pid(), None, "{code}");
    }
    assert_eq!(client.value("requests[1:3]").await, "['session/resume', 'session/prompt']");
    assert_eq!(bystander.value("STARTED").await, others);
}

#[tokio::test]
#[ignore = "needs python3 in /usr/bin, and bubblewrap"]
async fn one_that_crashes_or_prints_something_else() {
    let cases = [
        ("os._exit(0)", "exited with code 0"),
        (
            "held = open('/proc/self/fd/0', 'w') if Path('/proc/self/fd/0').is_fifo() else None; print('?', flush=True); time.sleep(60)",
            "not JSON-RPC",
        ),
        ("os.abort()", "exited with code 134"),
        (
            "print('Update available!', flush=True); time.sleep(60)",
            "not JSON-RPC: \"Update available!\"",
        ),
        ("print('[1]', flush=True); time.sleep(60)", "not JSON-RPC"),
        ("held = b'x' * (300 << 20); time.sleep(60)", "resources.memory"),
    ];
    let script = Script::new();
    assert_ends_its_turn(script.setup().profile("resources.memory", "200MiB"), &cases).await;
}

#[tokio::test]
#[ignore = "needs python3 in /usr/bin, and bubblewrap"]
async fn one_that_floods() {
    let cases = [
        ("while True: sys.stdout.write('x' * 65536)", "a line of over 16 MiB"),
        ("while True: say('x' * 500000)", "32 MiB of text"),
        ("while True: update('noise', text='x' * 4000000)", "over 256 MiB"),
        ("while True: begin(uuid.uuid4().hex, 'a', 'read')", "256 calls at once"),
        (
            "while True: begin(uuid.uuid4().hex, 'a', 'read', rawInput='x' * 3000000)",
            "in its open calls",
        ),
        ("while True: send(id=1, method='x' * 1000)", "does not read its input"),
        (
            "for n in range(99): send(id=n, method='session/request_permission', \
             params={'sessionId': 's', 'toolCall': {'toolCallId': 'c'}, 'options': []})\ntime.sleep(60)",
            "64 requests at once",
        ),
    ];
    let script = Script::new();
    assert_ends_its_turn(script.setup(), &cases).await;
}

#[tokio::test]
#[ignore = "needs python3 in /usr/bin, and bubblewrap"]
async fn one_that_hangs_or_ignores_a_cancel() {
    let cases = [
        ("time.sleep(60)", "silent for 4s (agent_timeout)"),
        ("while True: say('a'); time.sleep(0.1)", "ignored a cancel"),
    ];
    let script = Script::new();
    assert_ends_its_turn(script.setup().profile("agent_timeout", "4s"), &cases).await;
}

#[tokio::test]
#[ignore = "needs python3 in /usr/bin, and bubblewrap"]
async fn waiting_for_a_model_or_a_client_is_no_silence() {
    let (script, mut provider) = (Script::new(), Provider::start().await);
    let gateway = script.setup().provider(&provider).profile("agent_timeout", "3s").start().await;
    let mut clients =
        [Client::new(&gateway).await, Client::new(&gateway).await, Client::new(&gateway).await];
    let [asks_model, asks_client, hangs] = &mut clients;
    asks_model.start("say(model())").await;
    let request = provider.next().await;
    asks_client.start("shell('true')").await;
    let prompt = asks_client.peer.event("permission_request").await;
    hangs.start("time.sleep(60)").await;
    assert_has(hangs.failure().await, "silent");
    request.say("Late");
    asks_client.peer.decide(&prompt, "allow_once").await;
    for client in [asks_model, asks_client] {
        assert_eq!(ending(&client.peer.finish_turn().await)["stopReason"], "completed");
    }
}

#[tokio::test]
#[ignore = "needs python3 in /usr/bin, and bubblewrap"]
async fn one_that_does_not_start_fails_each_turn_with_the_cause() {
    let script = Script::new();
    for (code, cause) in [
        ("sys.exit('no licence')", "exited with code 1"),
        ("time.sleep(60)", "silent for 2s"),
        ("send(id=receive()['id'], result={'protocolVersion': 2})", "version 1"),
        (
            "send(id=receive()['id'], error={'code': -32000, 'message': 'Log in first'})",
            "initialize with an error: Log in first",
        ),
    ] {
        let gateway = script.with("AT_START", code).profile("agent_timeout", "2s").start().await;
        let mut client = Client::new(&gateway).await;
        for _ in 0..2 {
            client.start("say(1)").await;
            assert_has(client.failure().await, cause);
        }
        if code.contains("licence") {
            gateway.logged(1, "no licence").await;
        }
    }
}

#[tokio::test]
#[ignore = "needs python3 in /usr/bin, and bubblewrap"]
async fn an_error_of_its_own_fails_the_turn_and_one_that_died_between_turns_is_started_again() {
    let script = Script::new();
    let gateway = script.setup().start().await;
    let mut client = Client::new(&gateway).await;
    let first = client.value("STARTED").await;
    client.start("1 / 0").await;
    assert_has(client.failure().await, "Internal error: ZeroDivisionError");
    assert_eq!(client.value("STARTED").await, first);

    let daemon = Sleeper::new();
    client.sh(&daemon.as_daemon()).await;
    let (bridge, mut sandbox) = (gateway.child(1).await, vec![daemon.running().await]);
    let [supervisor] = process::children(bridge)[..] else { panic!("not one supervisor") };
    let mut generation = vec![supervisor];
    while !generation.is_empty() {
        sandbox.extend(&generation);
        generation = generation.into_iter().flat_map(process::children).collect();
    }
    process::signal(supervisor, rustix::process::Signal::KILL);
    eventually("the sandbox's end", || !sandbox.iter().any(|pid| process::is_running(*pid))).await;
    assert_ne!(client.value("STARTED").await, first);
}

#[tokio::test]
#[ignore = "needs python3 in /usr/bin, and bubblewrap"]
async fn no_process_outlives_a_bridge_or_a_gateway_that_is_killed() {
    let script = Script::new();
    for kills_gateway in [false, true] {
        let mut gateway = script.setup().start().await;
        let (mut client, daemon) = (Client::new(&gateway).await, Sleeper::new());
        client.start(&format!("sh({}); time.sleep(60)", json!(daemon.as_daemon()))).await;
        let pid = daemon.running().await;
        if kills_gateway {
            gateway.kill().await;
        } else {
            process::signal(gateway.child(1).await, rustix::process::Signal::KILL);
        }
        eventually("the daemon's end", || !process::is_running(pid)).await;
    }
}
