//! Through real nginx, with its default settings plus the upgrade headers.

use std::time::Duration;

use futures_util::StreamExt;

use crate::support::*;

#[tokio::test]
#[ignore = "needs nginx"]
async fn a_token_arrives_as_an_event_before_its_turn_ends() {
    let mut provider = Provider::start().await;
    let mut gateway = Setup::new().provider(&provider).start().await;
    let _nginx = put_nginx_in_front(&mut gateway).await;
    let lease = HttpLease::create(&gateway.url(""), &gateway.token).await;
    let mut stream = lease.events(None).await;
    lease.start_turn(json!({}), "hi").await;
    let mut reply = provider.next().await;
    reply.token("first");
    assert_eq!(text(&stream.until("item/token").await), "first");
    reply.say(" and last");
    assert_eq!(text(&stream.until("turn/completed").await), " and last");
}

#[tokio::test]
#[ignore = "needs nginx, and takes over a minute"]
async fn silent_turns_outlast_nginxs_idle_timeout_with_default_settings() {
    let mut gateway = Setup::new().start().await;
    let _nginx = put_nginx_in_front(&mut gateway).await;
    let options = json!({"tools": [read_tool("t")]});
    let (mut socket, session) = gateway.client_in_session(options.clone()).await;
    socket.start_turn(&session, "/call host__t").await;
    let request = socket.event("tool_request").await;
    let lease = HttpLease::create(&gateway.url(""), &gateway.token).await;
    lease.start_turn(options, "/call host__t").await;
    let mut stream = lease.events(None).await;
    stream.until("item/tool_request").await;

    // nginx gives up after 60 s of silence. Reading is what answers the socket's pings.
    let pings = async { while socket.socket().next().await.unwrap().unwrap().is_ping() {} };
    tokio::time::timeout(Duration::from_secs(65), pings).await.unwrap_err();

    socket.respond(&request, "still here").await;
    assert_eq!(text(&socket.finish_turn().await), "still here");
    lease.ok("tool/respond", json!({"requestId": "host-1", "content": "so am I"})).await;
    assert_eq!(text(&stream.until("turn/completed").await), "so am I");
}
