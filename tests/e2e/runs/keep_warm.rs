//! `keep_warm`: a run's child, with its MCP servers, serves the same caller's next run.

use std::fs;
use std::time::Duration;

use rustix::process::Signal;

use crate::support::*;

const KEEP: &str = "profiles.default.keep_warm = '5m'";

/// Runs one input to its end, and returns the answer and the child that gave it.
async fn run_on(gateway: &Gateway, token: &str, mut body: Value) -> (String, i32) {
    let leases = gateway.log().matches("lease started").count();
    (body["stream"], body["approve"]) = (json!(false), json!(true));
    let (status, result) = gateway.runs_with(token).post(body).await;
    assert_eq!((status, &result["is_error"]), (200, &json!(false)), "{result}");
    (result["result"].as_str().unwrap().into(), gateway.child(leases + 1).await)
}

async fn child_of_run(gateway: &Gateway, token: &str) -> i32 {
    run_on(gateway, token, json!({"input": "hi"})).await.1
}

async fn ends(child: i32) {
    eventually("the kept child to end", || !process::is_running(child)).await;
}

#[tokio::test]
#[ignore = "needs Node 22 and `npm install`"]
async fn a_server_on_stdio_starts_once_for_a_users_runs_and_no_approval_outlasts_its_run() {
    let script = in_repository("tests/node/mcp-server.mjs");
    let setup = Setup::with_builtins().with_admin();
    let starts = setup.home.path().join("starts");
    let command = json!(["sh", "-c", r#"echo $$ >>"$0"; exec node "$1""#, starts, script]);
    let config = format!("[profiles.default.mcp.calc]\ncommand = {command}\nwait = '60s'");
    let gateway = setup.config(&config).start().await;
    let servers = || {
        let pids = fs::read_to_string(&starts).unwrap();
        pids.lines().map(|pid| pid.parse().unwrap()).collect::<Vec<i32>>()
    };
    let add = json!({"input": r#"/call mcp__calc__add {"a": 2, "b": 3}"#, "approve": "ask"});
    for _ in 0..3 {
        let run = gateway.runs().start(add.clone()).await;
        run.decide(&run.pending().await, "allow_always").await;
        assert_eq!(run.result().await, "5");
    }
    assert_eq!(servers().len(), 1);

    let bob = gateway.token_for("bob", &[]).await;
    assert_eq!(run_on(&gateway, &bob, add.clone()).await.0, "5");
    assert_eq!(servers().len(), 2);

    // A server that died while its child was kept is started again.
    run_on(&gateway, &gateway.token, json!({"input": "/call mcp__calc__crash"})).await;
    assert_eq!(run_on(&gateway, &gateway.token, add).await.0, "5");
    assert_eq!(servers().len(), 3);

    gateway.admin(&["reload"]).await;
    for server in servers() {
        ends(server).await;
    }
}

#[tokio::test]
async fn a_kept_child_serves_only_runs_of_the_same_user_scopes_and_back_end() {
    let config = format!("{KEEP}\nauth.act_as = true\nlimits.leases_per_user = 1");
    let gateway = Setup::new().config(&config).start().await;
    let app = gateway.token_for("app", &["--scope", "act-as"]).await;
    let issued = gateway.request("POST", "/v1/tokens", &app, json!({"subject": "alice"})).await.1;
    let tokens = [
        gateway.token.clone(),
        gateway.token_for("alice", &["--scope", "a", "--scope", "b"]).await,
        gateway.token_for("bob", &[]).await,
        issued["token"].as_str().unwrap().into(),
    ];
    let mut kept = Vec::new();
    for token in &tokens {
        let child = child_of_run(&gateway, token).await;
        assert!(!kept.contains(&child));
        kept.push(child);
    }
    let usage = gateway.me(&gateway.token).await["usage"].take();
    assert_includes(&usage, &json!({"leases": 0, "sessions": 0}));

    gateway.read("/v1/threads").await;
    gateway.connect().await.close_normally().await;
    let is_free = async || gateway.me(&gateway.token).await["usage"]["leases"] == 0;
    until_it_says("the socket's lease to end", is_free).await;
    for nth in [5, 6] {
        assert!(!kept.contains(&gateway.child(nth).await));
    }
    for (token, child) in tokens.iter().zip(&kept) {
        assert_eq!(child_of_run(&gateway, token).await, *child);
    }
    let reordered = gateway.token_for("alice", &["--scope", "b", "--scope", "a"]).await;
    assert_eq!(child_of_run(&gateway, &reordered).await, kept[1]);
}

#[tokio::test]
async fn no_history_tool_or_scratch_file_of_a_run_reaches_the_next() {
    let mut provider = Provider::start().await;
    let setup = Setup::with_builtins().set("profiles.default.keep_warm", "5m");
    let gateway = setup.provider(&provider).start().await;
    let mut shell = async |command: &str| {
        let call = json!({"command": command}).to_string();
        let first = provider.next().await.call(&[("shell", &call)]).to_string();
        let last = provider.next().await;
        let output = last.conversation()[2].to_string();
        last.say("done");
        (first, output)
    };
    let secret = json!({"input": "4711", "systemPrompt": "4711", "tools": [read_tool("t4711")]});
    let write = shell("echo x >$HOME/left; sleep 4711 >/dev/null 2>&1 & ls $HOME");
    let ((_, first), (_, listed)) = tokio::join!(run_on(&gateway, &gateway.token, secret), write);
    assert_has(listed, "left");
    assert_eq!(process::children(first), [0; 0]);

    let next = run_on(&gateway, &gateway.token, json!({"input": "hi"}));
    let ((_, second), (request, listed)) = tokio::join!(next, shell("ls $HOME; echo end"));
    assert_eq!(first, second);
    assert!(!request.contains("4711") && !listed.contains("left"), "{request} {listed}");
}

#[tokio::test]
async fn a_kept_child_ends_at_a_revocation_a_reload_or_a_drain_and_when_room_is_needed() {
    let config = format!("{KEEP}\nauth.act_as = true\npool = {{ max = 4, wait_timeout = '1ms' }}");
    let mut gateway = Setup::new().with_admin().config(&config).start().await;
    let app = gateway.token_for("app", &["--scope", "act-as"]).await;
    let issued = gateway.request("POST", "/v1/tokens", &app, json!({"subject": "eve"})).await.1;
    let bob = gateway.token_for("bob", &[]).await;
    for (token, command) in [
        (&*bob, &["revoke", "--subject", "bob"][..]),
        (issued["token"].as_str().unwrap(), &["revoke", "--subject", "app"]),
        (&gateway.token, &["reload"]),
    ] {
        let child = child_of_run(&gateway, token).await;
        assert_eq!(child_of_run(&gateway, token).await, child);
        gateway.admin(command).await;
        ends(child).await;
    }

    let died = child_of_run(&gateway, &gateway.token).await;
    process::signal(died, Signal::KILL);
    gateway.logged(1, "a child failed").await;
    let evicted = child_of_run(&gateway, &gateway.token).await;
    // Only one child can be kept here, and one for threads does not displace one for runs.
    gateway.read("/v1/threads").await;
    assert_eq!(child_of_run(&gateway, &gateway.token).await, evicted);
    let only = async |kept: u64| {
        let spares = gateway.gauge(r#"pool_warm{profile="default"}"#).await;
        gateway.gauge("pool_children").await == spares + kept
    };
    until_it_says("the other children to end", async || only(1).await).await;
    let mut sockets = Vec::new();
    for _ in 0..4 {
        assert!(process::is_running(evicted));
        sockets.push(gateway.connect().await);
    }
    ends(evicted).await;
    drop(sockets);

    until_it_says("the sockets' children to end", async || only(0).await).await;
    let last = child_of_run(&gateway, &gateway.token).await;
    let stopped = tokio::time::timeout(Duration::from_secs(20), gateway.stop()).await;
    assert!(stopped.expect("a kept child not to hold up a drain").success());
    ends(last).await;
}

#[tokio::test]
async fn a_child_ends_when_its_time_is_up_and_by_default_with_its_run() {
    for config in ["", "profiles.default.keep_warm = '0'", "profiles.default.keep_warm = '50ms'"] {
        let gateway = Setup::new().config(config).start().await;
        ends(child_of_run(&gateway, &gateway.token).await).await;
    }
}
