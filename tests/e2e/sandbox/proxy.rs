//! What the proxy passes on, answers and records. `cannot/network.rs` has whom it refuses.

use super::internet::*;
use super::stage::*;
use crate::support::*;

under_each_mechanism! {
    requests_and_tunnels_carry_their_bodies if "needs ip, curl, and the right to make a network namespace",
    each_hop_of_a_redirect_is_checked if "needs ip, curl, and the right to make a network namespace",
    a_listed_port_of_the_nodes_loopback_is_reached if "needs ip, curl, and the right to make a network namespace",
    addresses_can_be_listed if "needs ip, and the right to make a network namespace",
    each_host_and_outcome_is_audited_once_for_a_lease if "needs ip, and the right to make a network namespace",
}

async fn requests_and_tunnels_carry_their_bodies(mechanism: Mechanism) {
    let Some(_internet) = Internet::start().await else { return };
    // The gateway's own proxy is for its providers. Nothing listens there, so its use would show.
    let setup = mechanism.setup().env("HTTP_PROXY", "http://127.0.0.1:9");
    let gateway = setup.profile("network", "packages.test").start().await;
    let mut bench = gateway.workbench("alice").await;
    let echo = "seq 200000 > sent; for tunnel in '' -p; do \
                curl -sS $tunnel --data-binary @sent http://packages.test/echo | cmp - sent; done; echo same";
    let variables =
        "printenv HTTP_PROXY HTTPS_PROXY http_proxy https_proxy | uniq -c | awk '{print $1}'";
    let direct =
        if mechanism == Mechanism::Bubblewrap { "localhost,127.0.0.1,::1\n" } else { "unset\n" };
    bench
        .assert_prints(&[(echo, "same\n"), (variables, "4\n"), ("echo ${NO_PROXY-unset}", direct)])
        .await;

    let headers =
        bench.shell("curl -sS -H 'X-Mine: 1' -U me:secret http://packages.test/echo").await;
    assert!(headers.contains("x-mine") && !headers.contains("proxy-"), "{headers}");
    let refusal = bench.shell("curl -sS http://other.test/").await;
    assert!(refusal.contains("other.test") && refusal.contains("`network`"), "{refusal}");
    // One connection to the proxy, on which the second request must be judged afresh.
    let both = "curl -sS -w '%{http_code} ' -o /dev/null -o /dev/null http://packages.test/ http://other.test/";
    bench.assert_prints(&[(both, "200 403 ")]).await;

    let nonsense = r#"p=${HTTP_PROXY##*:}; exec 3<>/dev/tcp/127.0.0.1/${p%/}; printf 'nonsense\r\n\r\n' >&3; head -1 <&3"#;
    assert_has(bench.shell(nonsense).await, " 400 ");
}

async fn each_hop_of_a_redirect_is_checked(mechanism: Mechanism) {
    let Some(internet) = Internet::start().await else { return };
    let (_gateway, mut bench) =
        online(mechanism, "['packages.test', '*.cdn.test', 'intranet.test']").await;
    for (target, is_allowed) in
        [("a.cdn.test", true), ("other.test", false), ("intranet.test", false), (PRIVATE, false)]
    {
        for tunnel in ["", "-p"] {
            let follow =
                format!("curl -fsL {tunnel} 'http://packages.test/first?http://{target}/second'");
            assert_eq!(bench.can(&follow).await, is_allowed, "{follow}");
            let hops = ["packages.test/first".into(), format!("{target}/second")];
            assert_eq!(internet.take_requests(), hops[..1 + usize::from(is_allowed)]);
        }
    }
}

async fn a_listed_port_of_the_nodes_loopback_is_reached(mechanism: Mechanism) {
    let Some(_internet) = Internet::start().await else { return };
    let (_gateway, mut bench) = online(mechanism, "['127.0.0.1:8080']").await;
    bench.assert_prints(&[("curl -sS http://127.0.0.1:8080/", "hello")]).await;
    assert!(!bench.can("curl -f http://127.0.0.1:80/").await);
}

async fn addresses_can_be_listed(mechanism: Mechanism) {
    let Some(_internet) = Internet::start().await else { return };
    let list = "['203.0.113.7', '[2001:db8::7]:8080', '10.0.0.5:80', 'intranet.test']";
    let (_gateway, mut bench) = online(mechanism, list).await;
    let expected = [
        ("203.0.113.7:80", 200),
        ("203.0.113.7:8080", 200),
        ("[2001:db8::7]:8080", 200),
        ("[2001:DB8:0:0:0:0:0:7]:8080", 200),
        ("[2001:db8::7]:80", 403),
        ("10.0.0.5:80", 200),
        ("intranet.test:80", 200),
        ("intranet.test:8080", 403),
        ("other.test:80", 403),
    ];
    assert_statuses(&mut bench, &expected).await;
}

async fn each_host_and_outcome_is_audited_once_for_a_lease(mechanism: Mechanism) {
    let Some(_internet) = Internet::start().await else { return };
    let (mut gateway, mut alice) =
        online(mechanism, "['packages.test', 'intranet.test', 'unknown.test']").await;
    let requests = [
        ("packages.test:80", 200),
        ("packages.test:8080", 200),
        ("packages.test:81", 502),
        ("unknown.test:80", 502),
        ("other.test:80", 403),
        ("intranet.test:80", 403),
    ];
    assert_statuses(&mut alice, &requests).await;
    assert_statuses(&mut alice, &requests).await;
    let mut bob = gateway.workbench("bob").await;
    assert_statuses(&mut bob, &requests[..1]).await;
    drop((alice, bob));
    gateway.stop().await;

    let log = std::fs::read_to_string(gateway.data_dir().join("audit.jsonl")).unwrap();
    let lines = log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let records: Vec<Value> = lines.filter(|line| line["event"] == "egress").collect();
    let facts =
        records.iter().map(|it| json!([it["subject"], it["host"], it["port"], it["outcome"]]));
    let expected = json!([
        ["alice", "packages.test", 80, "allowed"],
        ["alice", "packages.test", 8080, "allowed"],
        ["alice", "packages.test", 81, "unreachable"],
        ["alice", "unknown.test", 80, "unreachable"],
        ["alice", "other.test", 80, "refused"],
        ["alice", "intranet.test", 80, "refused"],
        ["bob", "packages.test", 80, "allowed"],
    ]);
    assert_eq!(facts.collect::<Value>(), expected);
    assert!(records[0]["lease"].is_string() && records[0]["lease"] != records[6]["lease"]);
}
