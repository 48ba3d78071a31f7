//! A chat goes on after a stop, a refused image and a restart, on a server that is strict about both
//! roles and images.

use rustix::process::Signal;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::process::Child;
use tokio::sync::watch;

use super::{APIS, KEY, gateway_on};
use crate::support::*;

const THREAD: &str = "chat";
const RED_SQUARE: &str = "data:image/png;base64,\
    iVBORw0KGgoAAAANSUhEUgAAAAIAAAACCAIAAAD91JpzAAAAEElEQVR4nGP4z8AARAwQCgAf7gP9i18U1AAAAABJRU5ErkJggg==";

fn picture() -> Value {
    json!({"type": "image_url", "image_url": {"url": RED_SQUARE}})
}

#[derive(Clone, Copy, PartialEq)]
enum Gate {
    Open,
    Shut,
    HoldsAReply,
}

/// Passes bytes to and from llama-server, and holds back its replies unless the gate is open.
/// Returns the base URL to use.
async fn relay(gate: watch::Sender<Gate>) -> String {
    let model = url::Url::parse(&needed("JANGATE_TEST_MODEL_URL")).unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}{}", listener.local_addr().unwrap(), model.path());
    tokio::spawn(async move {
        while let Ok((runtime, _)) = listener.accept().await {
            let server = TcpStream::connect(model.authority()).await.unwrap();
            let (mut requests, mut to_runtime) = runtime.into_split();
            let (mut replies, mut to_server) = server.into_split();
            let gate = gate.clone();
            tokio::spawn(async move { tokio::io::copy(&mut requests, &mut to_server).await });
            tokio::spawn(async move {
                let mut bytes = [0; 4096];
                while let Ok(count @ 1..) = replies.read(&mut bytes).await {
                    if *gate.borrow() == Gate::Shut {
                        gate.send_replace(Gate::HoldsAReply);
                    }
                    gate.subscribe().wait_for(|it| *it == Gate::Open).await.unwrap();
                    if to_runtime.write_all(&bytes[..count]).await.is_err() {
                        break;
                    }
                }
            });
        }
    });
    url
}

trait Front {
    async fn send(&mut self, gateway: &Gateway, question: &str, has_image: bool);
    /// Stops a turn that has shown nothing yet.
    async fn stop(&mut self);
    /// The answer, or the error that the user is shown.
    async fn answer(&mut self) -> Result<String, String>;
    async fn reconnect(&mut self, _gateway: &Gateway) {}

    async fn ask(&mut self, gateway: &Gateway, question: &str) -> String {
        self.send(gateway, question, false).await;
        self.answer().await.unwrap()
    }
}

struct Socket(Peer);

impl Front for Socket {
    async fn send(&mut self, _gateway: &Gateway, question: &str, has_image: bool) {
        let parts = json!([{"type": "text", "text": question}, picture()]);
        self.0.start_turn(&json!(THREAD), if has_image { parts } else { json!(question) }).await;
    }

    async fn stop(&mut self) {
        self.0.ok("turn/interrupt", json!({"sessionId": THREAD})).await;
        assert_eq!(text(&self.0.finish_turn().await), "");
    }

    async fn answer(&mut self) -> Result<String, String> {
        let frames = self.0.finish_turn().await;
        let error = frames.last().unwrap()["params"]["error"].as_str();
        error.map_or_else(|| Ok(text(&frames)), |error| Err(error.into()))
    }

    async fn reconnect(&mut self, gateway: &Gateway) {
        self.0 = gateway.connect().await;
        self.0.handshake().await;
        self.0.ok("session/resume", json!({"sessionId": THREAD})).await;
    }
}

/// It keeps its own history, and posts all of it with each question.
struct Page {
    peer: Peer,
    sending: u64,
    _node: Child,
}

impl Front for Page {
    async fn send(&mut self, gateway: &Gateway, question: &str, has_image: bool) {
        let file = json!({"type": "file", "mediaType": "image/png", "url": RED_SQUARE});
        let (api, files) =
            (gateway.url("/v1/ai-sdk/chat"), Vec::from_iter(has_image.then_some(file)));
        let params = json!({"api": api, "token": gateway.token, "text": question, "files": files});
        self.sending = self.peer.send("send", params).await;
    }

    async fn stop(&mut self) {
        assert_eq!(self.peer.ok("stop", json!({})).await["status"], 204);
        assert_eq!(self.answer().await, Ok(String::new()));
    }

    async fn answer(&mut self) -> Result<String, String> {
        let result = self.peer.response(self.sending).await["result"].take();
        let answer = result["answer"].as_str().unwrap();
        result["error"].as_str().map_or_else(|| Ok(answer.into()), |error| Err(error.into()))
    }
}

async fn survives(mut front: impl Front, mut gateway: Gateway, gate: watch::Sender<Gate>) {
    front.send(&gateway, "Hello.", false).await;
    soon("a reply", gate.subscribe().wait_for(|it| *it == Gate::HoldsAReply)).await.unwrap();
    front.stop().await;
    gate.send_replace(Gate::Open);
    assert_has(front.ask(&gateway, "What is the capital of France?").await, "Paris");

    front.send(&gateway, "What colour is this?", true).await;
    assert_has(front.answer().await.unwrap_err(), "image input is not supported");
    assert_has(front.ask(&gateway, "What is the capital of Italy?").await, "Rome");

    process::signal(gateway.pid, Signal::TERM);
    gateway = gateway.restart().await;
    front.reconnect(&gateway).await;
    assert_has(front.ask(&gateway, "What is the capital of Spain?").await, "Madrid");

    assert_eq!(gateway.read("/v1/threads").await["threads"].as_array().unwrap().len(), 1);
    let thread = gateway.read(&format!("/v1/threads/{THREAD}")).await;
    let messages = thread["messages"].as_array().unwrap();
    let roles: Vec<_> = messages.iter().map(|it| it["role"].as_str().unwrap()).collect();
    assert_eq!(
        roles.join(" "),
        "user user assistant user user assistant user assistant",
        "{thread}"
    );
    assert_eq!(messages[0]["stop_reason"], "interrupted");
    assert_eq!(messages[3]["stop_reason"], "error");
    assert!(messages[3]["content"].as_array().unwrap().contains(&picture()), "{thread}");
}

#[tokio::test]
#[ignore = "needs llama-server: run `tests/model/serve PORT` and set JANGATE_TEST_MODEL_URL"]
async fn a_socket_survives_a_stop_a_refused_image_and_a_restart_on_each_api() {
    for api in APIS {
        let gate = watch::Sender::new(Gate::Shut);
        let gateway = gateway_on(api, &relay(gate.clone()).await).await;
        let (peer, _) = gateway.client_in_session(json!({"threadId": THREAD})).await;
        survives(Socket(peer), gateway, gate).await;
    }
}

#[tokio::test]
#[ignore = "needs Node 22, `npm install`, and llama-server in JANGATE_TEST_MODEL_URL"]
async fn an_ai_sdk_chat_survives_a_stop_a_refused_image_and_a_restart() {
    let gate = watch::Sender::new(Gate::Shut);
    let gateway = gateway_on("openai", &relay(gate.clone()).await).await;
    let script = in_repository("tests/node/chat-page.mjs");
    let (peer, _node) = on_pipes(isolated("node", gateway.home()).arg(script));
    survives(Page { peer, sending: 0, _node }, gateway, gate).await;
}

/// The tests above would prove nothing on a server that took everything.
#[tokio::test]
#[ignore = "needs llama-server: run `tests/model/serve PORT` and set JANGATE_TEST_MODEL_URL"]
async fn the_server_refuses_two_questions_in_a_row_and_any_image() {
    let url = format!("{}/chat/completions", needed("JANGATE_TEST_MODEL_URL"));
    let question = |content: Value| json!({"role": "user", "content": content});
    for (messages, cause) in [
        (json!([question(json!("One")), question(json!("Two"))]), "roles must alternate"),
        (json!([question(json!([picture()]))]), "image input is not supported"),
    ] {
        let body = json!({"messages": messages}).to_string();
        let (status, refusal) =
            HttpLease::outcome(http().post(&url).bearer_auth(KEY).body(body)).await;
        assert!(status >= 400, "{refusal}");
        assert_has(refusal, cause);
    }
}
