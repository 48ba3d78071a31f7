//! Tokens that expire, are refreshed or are revoked while their connections are open.

use rustix::process::Signal;

use crate::support::*;

const BRIEF: [&str; 4] = ["--ttl", "4s", "--scope", "tools:crm"];

fn impatient() -> Setup {
    Setup::with_crm().with_admin().set("auth.expiry_grace", "100ms")
}

async fn assert_warned(peer: &mut Peer) {
    assert_eq!(
        peer.until("gateway/notice").await.pop().unwrap()["params"]["kind"],
        "token_expiring"
    );
}

#[tokio::test]
async fn an_unrefreshed_socket_stream_and_tool_host_are_warned_and_then_closed() {
    let gateway = impatient().start().await;
    let token = gateway.token_for("alice", &BRIEF).await;
    let mut socket = gateway.try_connect("/v1/rpc", &token).await.unwrap();
    let lease = socket.resumable().await;
    let mut host = gateway.try_connect("/v1/tools", &token).await.unwrap();
    let mut stream = HttpLease::create(&gateway.url(""), &token).await.events(None).await;
    for peer in [&mut socket, &mut host] {
        assert_warned(peer).await;
        assert_eq!(peer.closed().await, (4401, "the token has expired".into()));
    }
    assert_eq!(stream.until("gateway/notice").await[0]["params"]["kind"], "token_expiring");
    assert_eq!(stream.closed().await, 4401);
    gateway.resume(json!({"leaseId": lease})).await.0.assert_echoes().await;
}

#[tokio::test]
async fn a_refresh_mid_turn_keeps_all_three_past_the_old_expiry() {
    let gateway = impatient().start().await;
    let (brief, fresh) =
        (gateway.token_for("alice", &BRIEF).await, gateway.token_for("alice", &BRIEF[2..]).await);
    let connect = async |route| gateway.try_connect(route, &brief).await.unwrap();
    let (mut socket, mut host, mut witness) =
        (connect("/v1/rpc").await, connect("/v1/tools").await, connect("/v1/rpc").await);
    host.ok("gateway/tools/register", json!({"toolset": "crm", "tools": [read_tool("lookup")]}))
        .await;
    let mut lease = HttpLease::create(&gateway.url(""), &brief).await;
    let mut stream = lease.events(None).await;
    socket.handshake().await;
    let session = socket.session(json!({})).await;
    socket.start_turn(&session, "/call host__lookup").await;
    let call = host.event("tool_request").await;
    assert_eq!(
        kind(&host.err("gateway/auth", json!({"token": gateway.token})).await).1,
        "forbidden"
    );
    for peer in [&mut socket, &mut host] {
        peer.ok("gateway/auth", json!({"token": fresh})).await;
    }
    lease.token.clone_from(&fresh);
    lease.ok("gateway/auth", json!({"token": fresh})).await;

    assert_eq!(witness.closed().await.0, 4401);
    host.respond(&call, "late").await;
    assert_eq!(text(&socket.finish_turn().await), "late");
    lease.start_turn(json!({}), "hi").await;
    assert_eq!(text(&stream.until("turn/completed").await), "hi");
}

#[tokio::test]
async fn a_revoked_token_loses_its_connections_and_nothing_else() {
    let gateway = impatient().start().await;
    let stolen = gateway.token_for("alice", &BRIEF[2..]).await;
    let mut socket = gateway.try_connect("/v1/rpc", &stolen).await.unwrap();
    let lease = socket.resumable().await;
    let mut host = gateway.try_connect("/v1/tools", &stolen).await.unwrap();
    let http_lease = HttpLease::create(&gateway.url(""), &stolen).await;
    let mut stream = http_lease.events(None).await;
    HttpLease { token: gateway.token.clone(), ..http_lease }
        .ok("gateway/auth", json!({"token": gateway.token}))
        .await;
    let mut other = gateway.connect().await;
    let (others_lease, mut lurker) =
        (other.resumable().await, gateway.try_connect("/v1/rpc?resume=1", &stolen).await.unwrap());

    gateway
        .admin(&["revoke", "--token-id", gateway.me(&stolen).await["tokenId"].as_str().unwrap()])
        .await;
    for peer in [&mut socket, &mut host] {
        assert_eq!(peer.closed().await, (4401, "the token has been revoked".into()));
    }
    assert_eq!(stream.closed().await, 4401);
    assert_eq!(gateway.try_connect("/v1/rpc?resume=1", &stolen).await.err().unwrap().0, 401);
    assert_eq!(
        kind(&other.err("gateway/auth", json!({"token": stolen})).await).1,
        "unauthenticated"
    );
    lurker.send("gateway/resume", json!({"leaseId": others_lease})).await;
    assert_eq!(lurker.closed().await.0, 4401);
    other.assert_echoes().await;
    gateway.resume(json!({"leaseId": lease})).await;
}

#[tokio::test]
async fn a_revoked_user_loses_their_leases_until_it_is_lifted_restart_or_not() {
    let gateway = impatient().start().await;
    let (mut alice, mut bob) = (gateway.connect().await, gateway.connect_as("bob").await);
    alice.resumable().await;
    gateway.admin(&["revoke", "--subject", "bob", "--issuer", "https://elsewhere"]).await;
    gateway.admin(&["revoke", "--subject", "alice"]).await;
    assert_eq!(alice.closed().await.0, 4401);
    let child = gateway.child(1).await;
    eventually("the child's end", || !process::is_running(child)).await;
    bob.assert_echoes().await;

    process::signal(gateway.pid, Signal::KILL);
    let gateway = gateway.restart().await;
    assert_has(gateway.me(&gateway.token).await, "revoked");
    assert_has(gateway.admin(&["revocations"]).await, "alice");
    gateway.admin(&["unrevoke", "--subject", "alice"]).await;
    process::signal(gateway.pid, Signal::KILL);
    gateway.restart().await.connect().await.assert_echoes().await;
}

#[tokio::test]
async fn a_damaged_record_file_stops_the_start_and_is_kept() {
    let setup = Setup::new();
    let file = setup.home.path().join(".local/share/jangate/records.sqlite");
    std::fs::create_dir_all(file.parent().unwrap()).unwrap();
    std::fs::write(&file, "not a database").unwrap();
    assert_has(outcome(&mut setup.command()).await.2, "records.sqlite: file is not a database");
    assert_eq!(std::fs::read_to_string(file).unwrap(), "not a database");
}

#[tokio::test]
async fn sockets_that_never_sign_in_make_way_for_those_that_do() {
    use tokio::io::AsyncReadExt;
    let gateway =
        Setup::new().set("auth.max_pending", "3").set("auth.timeout", "10m").start().await;
    let mut signed_in = gateway.connect().await;
    let mut oldest = gateway.connect_as_browser().await;
    let mut silent = tokio::net::TcpStream::connect(gateway.address).await.unwrap();
    let _later = [gateway.connect_as_browser().await, gateway.connect_as_browser().await];
    assert_eq!(oldest.closed().await.0, 1013);
    gateway.connect().await.assert_echoes().await;
    assert_eq!(soon("the close", silent.read(&mut [0])).await.unwrap(), 0);
    signed_in.assert_echoes().await;
}
