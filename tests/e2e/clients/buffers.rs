//! What runs and chats hold, under `limits.total_buffer`.

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use super::chats::{ROUTES, chat, post, said};
use crate::support::*;

const MIB: usize = 1 << 20;

async fn start(provider: &Provider) -> Gateway {
    let setup = Setup::new().with_admin().without_rates().set("limits.total_buffer", "8MiB");
    setup.provider(provider).start().await
}

async fn until_buffered(gateway: &Gateway, bytes: std::ops::Range<usize>) {
    let holds = async || bytes.contains(&(gateway.gauge("buffered_bytes").await as usize));
    until_it_says(&format!("{bytes:?} buffered bytes"), holds).await;
}

/// Sends a post's head alone, since a refusal can cut off a client that is still writing.
async fn status_for_post_of(gateway: &Gateway, route: &str, bytes: usize) -> String {
    let mut socket = BufReader::new(TcpStream::connect(gateway.address).await.unwrap());
    let head = format!(
        "POST {route} HTTP/1.1\r\nHost: {}\r\nAuthorization: Bearer {}\r\nContent-Length: {bytes}\r\n\r\n",
        gateway.address, gateway.token
    );
    socket.write_all(head.as_bytes()).await.unwrap();
    let mut line = String::new();
    soon("the status", socket.read_line(&mut line)).await.unwrap();
    line
}

#[tokio::test]
async fn a_chat_whose_reader_has_left_is_counted_and_posts_without_room_are_refused() {
    let mut provider = Provider::start().await;
    let gateway = start(&provider).await;
    let large = chat("c", &[said("user", &"q".repeat(MIB))]).to_string();
    let request = http().post(gateway.url(ROUTES[0])).bearer_auth(&gateway.token).body(large);
    drop(request.send().await.unwrap().error_for_status().unwrap());
    let mut reply = provider.next().await;
    // The question is in the store by now, and only the answer is kept in memory.
    until_buffered(&gateway, 0..MIB / 2).await;
    reply.token(&"a".repeat(MIB));
    until_buffered(&gateway, MIB..MIB + MIB / 2).await;
    reply.token(&"a".repeat(MIB));
    until_buffered(&gateway, 2 * MIB..3 * MIB).await;

    for route in ["/v1/runs", ROUTES[0], ROUTES[1]] {
        assert_has(status_for_post_of(&gateway, route, 3 * MIB).await, " 503 ");
        assert_has(status_for_post_of(&gateway, route, 5 * MIB).await, " 413 ");
    }
    let small = post(&gateway, ROUTES[1], chat("small", &[said("user", "q")]));
    assert_has(tokio::join!(small, async { provider.next().await.say("fine") }).0, "fine");
    reply.say("end");
    until_buffered(&gateway, 0..1).await;
}

#[tokio::test]
async fn a_turn_whose_output_has_no_room_fails_and_is_saved() {
    let mut provider = Provider::start().await;
    let gateway = start(&provider).await;
    let run = json!({"input": "q", "threadId": "a"});
    let asked = |id| chat(id, &[said("user", "q")]);
    for (route, id, body) in
        [("/v1/runs", "a", run), (ROUTES[0], "b", asked("b")), (ROUTES[1], "c", asked("c"))]
    {
        let model = async {
            let mut reply = provider.next().await;
            for _ in 0..10 {
                reply.token(&"a".repeat(MIB / 2));
            }
            reply.abandoned().await;
        };
        let (text, ()) = tokio::join!(post(&gateway, route, body), model);
        assert_has(&text[text.len() - 1000..], r#""no_capacity""#);
        let thread = format!("/v1/threads/{id}?limit=1");
        until_it_says("the thread", async || gateway.read(&thread).await["turns"] == 1).await;
        until_buffered(&gateway, 0..1).await;
    }
}

#[tokio::test]
async fn a_waiting_turn_that_has_no_room_to_be_exported_can_still_be_resumed() {
    let mut provider = Provider::start().await;
    let gateway = start(&provider).await;
    let mut asked = chat("c", &[said("user", "q")]);
    asked["tools"] = json!({"pick": {}});
    let model = async {
        // A call of an unknown tool fails at once, and the next step begins.
        for tool in ["unknown", "unknown", "unknown", "unknown", "host__pick"] {
            let mut reply = provider.next().await;
            reply.token(&"a".repeat(MIB));
            reply.call(&[(tool, "{}")]);
        }
    };
    let streamed = tokio::join!(post(&gateway, ROUTES[0], &asked), model).0;
    assert_has(&streamed[streamed.len() - 100..], "tool-calls");

    let export = "/v1/threads/c?format=ai-sdk";
    let (status, problem) = gateway.request("GET", export, &gateway.token, Value::Null).await;
    assert_eq!((status, &problem["kind"]), (503, &json!("no_capacity")));
    let resume = http().get(gateway.url("/v1/ai-sdk/chat/c/stream")).bearer_auth(&gateway.token);
    let replayed = soon("the replay", resume.send().await.unwrap().text()).await.unwrap();
    assert!(replayed.len() > 5 * MIB && replayed.ends_with(&streamed[streamed.len() - 100..]));
    post(&gateway, "/v1/ai-sdk/chat/c/stop", "").await;
    until_buffered(&gateway, 0..1).await;
}
