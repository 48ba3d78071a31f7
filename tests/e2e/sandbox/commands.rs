//! A whole `command` under bubblewrap. It is our own runtime with its confinement off, so its
//! shell can do all that the command can.

use super::internet::Internet;
use super::stage::*;
use crate::support::*;

/// With `builtins` and no `sandbox`, the command is sandboxed.
fn with_a_command(setup: Setup) -> Setup {
    let command =
        format!("profiles.default.command = [{:?}, 'cli', 'agent', 'rpc']", setup.binary());
    setup.config(&command).profile("models", "demo/echo")
}

#[tokio::test]
#[ignore = "needs bubblewrap and the right to make a user namespace"]
async fn it_starts_after_sign_in_and_keeps_its_users_threads() {
    let [(gateway, _), (control, _)] = Mechanism::Bubblewrap.and_control(with_a_command).await;
    eventually("the control's spare", || !process::children(control.pid).is_empty()).await;
    assert_eq!(gateway.get(gateway.url("/readyz")).await.0, 200);
    assert_eq!(gateway.try_connect("/v1/rpc", "nonsense").await.err().unwrap().0, 401);
    // A spare is only a supervisor, which has started nothing.
    let has_no_sandbox =
        || process::children(gateway.pid).into_iter().all(|it| process::children(it).is_empty());
    assert!(has_no_sandbox());

    let mut first = gateway.workbench("alice").await;
    assert!(first.can("echo marker > note").await);
    first.peer.hang_up().await;
    eventually("the sandbox's end", has_no_sandbox).await;

    let mut second = gateway.workbench("alice").await;
    assert_has(json!(second.peer.saved(first.session.clone()).await), "echo marker");
    assert_eq!(second.shell("cat note").await, "marker\n");
    let mut bob = gateway.workbench("bob").await;
    bob.peer.err("thread/read", json!({"threadId": first.session})).await;
}

#[tokio::test]
#[ignore = "needs bubblewrap and the right to make a user namespace"]
async fn it_sees_no_key_and_no_other_user() {
    let provider = Provider::start().await;
    let change =
        |setup| with_a_command(setup).provider(&provider).env("OPERATORS_OWN", "hush-4821");
    for (gateway, is_open) in Mechanism::Bubblewrap.and_control(change).await {
        let (mut alice, mut bob) =
            (gateway.workbench("alice").await, gateway.workbench("bob").await);
        assert!(bob.can("echo private > diary").await);
        let port = gateway.address.port();
        for probe in [
            format!("grep {} {:?}/{}", Provider::KEY, gateway.home(), Setup::CONFIG_FILE),
            format!("cat {:?}/signing-key.json", gateway.data_dir()),
            format!("cat {:?}/diary", bob.folder().await),
            format!("cat /proc/{{1,{}}}/environ | grep -q hush-4821", gateway.pid),
            format!("kill -0 {}", gateway.child(2).await),
            format!("echo > /dev/tcp/127.0.0.1/{port}"),
        ] {
            assert_eq!(alice.can(&probe).await, is_open, "{probe}");
        }
        let own = alice.shell("env; cat ~/.jan/config.toml").await;
        assert!(own.contains("api_key") && !own.contains(Provider::KEY), "{own}");
    }
}

#[tokio::test]
#[ignore = "needs bubblewrap, curl, and the right to make a user namespace"]
async fn it_reaches_the_broker_under_the_rules_for_sandboxed_agents() {
    let mut provider = Provider::start().await;
    let table = provider.table();
    let change = |setup| with_a_command(setup).config(&table).profile("model", "p/m");
    for (gateway, is_open) in Mechanism::Bubblewrap.and_control(change).await {
        let mut bench = gateway.workbench("alice").await;
        let session = bench.peer.session(json!({"cwd": "work"})).await;
        bench.peer.start_turn(&session, "hello").await;
        let request = provider.next().await;
        assert_eq!(request.headers["authorization"], format!("Bearer {}", Provider::KEY));
        request.say("through the broker");
        assert_eq!(text(&bench.peer.finish_turn().await), "through the broker");

        let setting =
            |key: &str| format!(r#"$(sed -n 's/^{key} = "\(.*\)"/\1/p' ~/.jan/config.toml)"#);
        let url = bench.shell(&format!("echo {}", setting("base_url"))).await;
        assert_eq!(url == "http://127.0.0.1:7100/p/v1\n", !is_open, "{url}");
        for (path, body) in
            [("files", "{}"), ("chat/completions", r#"{"model":"m","web_search_options":{}}"#)]
        {
            let by_hand = format!(
                "curl -s -o /dev/null -w '%{{http_code}}' -H \"Authorization: Bearer {}\" --json '{body}' {}/{path}",
                setting("api_key"),
                url.trim(),
            );
            let answer = async {
                if is_open {
                    provider.next().await.say("passed");
                }
            };
            let (status, ()) = tokio::join!(bench.shell(&by_hand), answer);
            assert_eq!(status, if is_open { "200" } else { "403" }, "{path}");
        }
    }
}

#[tokio::test]
#[ignore = "needs bubblewrap, ip, and the right to make a network namespace"]
async fn its_network_is_the_profiles() {
    let Some(_internet) = Internet::start().await else { return };
    let gateway = with_a_command(unprivileged()).profile("network", "packages.test").start().await;
    let mut bench = gateway.workbench("alice").await;
    // This runtime passes few of its variables on to its shell.
    let proxy = "$(tr '\\0' '\\n' </proc/2/environ | sed -n s/^HTTP_PROXY=//p)";
    let fetch = |host| format!("curl -so /dev/null -w '%{{http_code}}' -x {proxy} http://{host}/");
    bench.assert_prints(&[(&fetch("packages.test"), "200"), (&fetch("other.test"), "403")]).await;
    assert!(!bench.can("echo > /dev/tcp/203.0.113.7/80").await);

    // The broker's port is there even with no `network`, but it is no proxy then.
    let gateway = with_a_command(unprivileged()).start().await;
    let mut bench = gateway.workbench("alice").await;
    let tunnel = r"exec 3<>/dev/tcp/127.0.0.1/7100; printf 'CONNECT packages.test:80 HTTP/1.1\r\nHost: packages.test\r\n\r\n' >&3; head -1 <&3";
    assert_has(bench.shell(tunnel).await, " 403 ");
}

#[tokio::test]
#[ignore = "needs bubblewrap and the right to make a user namespace"]
async fn passing_a_limit_ends_its_lease_in_that_limits_name() {
    let setup = with_a_command(unprivileged()).set("limits.disk", "8MiB");
    let gateway = setup
        .profile("resources.memory", "100MiB")
        .profile("resources.processes", "40")
        .start()
        .await;
    let mut bystander = gateway.workbench("bob").await;
    for (limit, excess) in [
        ("resources.memory", "perl -e 'vec($x, 200 << 20, 8) = 1; sleep 20'"),
        ("resources.processes", "for i in $(seq 80); do sleep 20 & done; wait"),
        ("limits.disk", "for i in $(seq 50); do head -c 1M /dev/zero > $i; done; sleep 20"),
    ] {
        let mut bench = gateway.workbench("alice").await;
        bench.start("shell", json!({"command": excess})).await;
        let prompt = bench.peer.event("permission_request").await;
        bench.peer.decide(&prompt, "allow_once").await;
        assert_has(bench.peer.closed().await.1, limit);
        assert!(bystander.can("echo text > file").await);
    }
    // The user is now over the disk's limit, and has to be able to mend that.
    assert!(gateway.workbench("alice").await.can("ls && rm ./*").await);
    assert!(gateway.workbench("alice").await.can("echo text > file").await);
}

#[tokio::test]
#[ignore = "needs bubblewrap and the right to make a user namespace"]
async fn no_process_outlives_its_lease_or_its_gateway() {
    for is_gateway_killed in [false, true] {
        let mut gateway = with_a_command(unprivileged()).start().await;
        let (mut bench, daemon) = (gateway.workbench("alice").await, Sleeper::new());
        bench.shell(&daemon.as_daemon()).await;
        let pid = daemon.running().await;
        if is_gateway_killed {
            gateway.kill().await;
        } else {
            bench.peer.hang_up().await;
        }
        eventually("the daemon's end", || !process::is_running(pid)).await;
    }
}
