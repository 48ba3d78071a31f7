//! Resume, proven through a proxy that cuts every connection at a seeded random byte.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures_util::{SinkExt, StreamExt};
use tokio::io::{AsyncReadExt, copy};
use tokio::net::{TcpListener, TcpStream};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;

use crate::support::*;

const TURNS: usize = 220;

/// Returns its address, and a count of its cuts.
async fn cutting_proxy(gateway: SocketAddr, mut seed: u64) -> (SocketAddr, Arc<AtomicUsize>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (address, cuts) = (listener.local_addr().unwrap(), Arc::new(AtomicUsize::new(0)));
    let counter = cuts.clone();
    let mut random = move |below: u64| {
        seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (seed >> 33) % below
    };
    tokio::spawn(async move {
        let mut _left_open = None;
        loop {
            let (mut client, _) = listener.accept().await.unwrap();
            let mut server = TcpStream::connect(gateway).await.unwrap();
            client.set_nodelay(true).and(server.set_nodelay(true)).unwrap();
            let ((from_client, mut to_client), (from_server, mut to_server)) =
                (client.split(), server.split());
            let (mut up, mut down) =
                (from_client.take(random(2000)), from_server.take(random(4000)));
            tokio::select! {
                _ = copy(&mut up, &mut to_server) => {}
                _ = copy(&mut down, &mut to_client) => {}
            }
            counter.fetch_add(1, Ordering::Relaxed);
            // The gateway sees a close, a reset, or nothing at all.
            match random(3) {
                0 => server.set_zero_linger().unwrap(),
                1 => _left_open = Some(server),
                _ => {}
            }
        }
    });
    (address, cuts)
}

/// A client that does what the manual says, and so never notices a cut.
struct Resilient {
    address: SocketAddr,
    token: String,
    lease: Value,
    socket: Option<WebSocketStream<TcpStream>>,
    frames: Vec<Value>,
    last_id: u64,
    unanswered: BTreeMap<u64, String>,
}

impl Resilient {
    async fn reconnect(&mut self) -> Option<WebSocketStream<TcpStream>> {
        let mut request =
            format!("ws://{}/v1/rpc?resume=1", self.address).into_client_request().unwrap();
        request
            .headers_mut()
            .insert("authorization", format!("Bearer {}", self.token).parse().unwrap());
        let stream = TcpStream::connect(self.address).await.unwrap();
        stream.set_nodelay(true).unwrap();
        let (mut socket, _) = tokio_tungstenite::client_async(request, stream).await.ok()?;
        let params = json!({"leaseId": self.lease, "received": self.frames.len()});
        let resume = json!({"jsonrpc": "2.0", "id": "gateway", "method": "gateway/resume", "params": params});
        socket.send(Message::text(resume.to_string())).await.ok()?;
        let reply: Value =
            serde_json::from_str(socket.next().await?.ok()?.to_text().unwrap()).unwrap();
        let highest =
            reply["result"]["highestRequestId"].as_u64().unwrap_or_else(|| panic!("{reply}"));
        for (_, request) in self.unanswered.range(highest + 1..) {
            socket.send(Message::text(request)).await.ok()?;
        }
        Some(socket)
    }

    async fn write(&mut self, frame: &str) {
        if let Some(socket) = &mut self.socket {
            let _ = socket.send(Message::text(frame)).await;
        }
    }

    async fn send(&mut self, method: &str, params: Value) {
        self.last_id += 1;
        let request =
            json!({"jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params})
                .to_string();
        self.write(&request).await;
        self.unanswered.insert(self.last_id, request);
    }

    async fn next(&mut self) -> Value {
        loop {
            let Some(socket) = &mut self.socket else {
                self.socket = self.reconnect().await;
                continue;
            };
            match socket.next().await {
                Some(Ok(Message::Text(text))) => {
                    let frame: Value = serde_json::from_str(&text).unwrap();
                    if frame["id"] != "gateway" {
                        frame["id"].as_u64().map(|id| self.unanswered.remove(&id));
                        self.frames.push(frame.clone());
                        return frame;
                    }
                    assert_eq!(frame["result"], json!({}), "{frame}");
                }
                Some(Ok(_)) => {}
                _ => self.socket = None,
            }
        }
    }

    async fn take_turn(&mut self, session: &Value, number: usize) {
        self.send("session/reset", json!({"sessionId": session})).await;
        self.send("turn/start", json!({"sessionId": session, "input": format!("turn {number}")}))
            .await;
        loop {
            let frame = soon("a frame", self.next()).await;
            let id = &frame["params"]["event"]["request_id"];
            match frame["method"].as_str() {
                Some("item/permission_request") => {
                    self.send(
                        "permission/respond",
                        json!({"requestId": id, "decision": "allow_once"}),
                    )
                    .await
                }
                Some("item/tool_request") => {
                    self.send("tool/respond", json!({"requestId": id, "content": "own"})).await
                }
                Some("turn/completed") => break,
                _ => {}
            }
        }
        let params = json!({"received": self.frames.len()});
        self.write(
            &json!({"jsonrpc": "2.0", "id": "gateway", "method": "gateway/ack", "params": params})
                .to_string(),
        )
        .await;
    }
}

/// The client's frames without their random ids, and the number of cuts.
async fn run(seed: Option<u64>) -> (Vec<String>, usize) {
    let mut provider = Provider::start().await;
    let gateway =
        Setup::with_crm().without_rates().env("RUST_LOG", "warn").provider(&provider).start().await;
    let mut host = gateway.host(json!({})).await;
    let (mut first, session) = gateway.client_in_session(json!({"tools": [{"name": "act"}]})).await;
    let lease = first.resumable().await;
    let (address, cuts) = match seed {
        Some(seed) => cutting_proxy(gateway.address, seed).await,
        None => (gateway.address, Arc::default()),
    };
    let token = gateway.token.clone();
    let mut client = Resilient {
        address,
        token,
        lease,
        socket: None,
        frames: vec![],
        last_id: 10,
        unanswered: BTreeMap::new(),
    };

    for number in 0..TURNS {
        // Each asserts that it is asked for this turn, so a turn or a call that ran twice would fail.
        let backend = async {
            let request = provider.next().await;
            assert_eq!(request.conversation(), json!([["user", format!("turn {number}")]]));
            request.call(&[
                ("host__act", "{}"),
                ("host__lookup", &json!({"turn": number}).to_string()),
            ]);
            assert_eq!(answer_call(&mut host, "remote").await["args"]["turn"], number);
            let mut reply = provider.next().await;
            (0..10).for_each(|token| _ = reply.token(&format!("{number}.{token} ")));
            reply.finish("stop");
        };
        tokio::join!(backend, client.take_turn(&session, number));
    }
    let listed = json!({"sessionId": session});
    client.send("session/resume", listed).await;
    assert_eq!(soon("a frame", client.next()).await["result"]["turns"], TURNS);

    let without_ids = |frame: &Value| {
        let turn = frame["params"]["turnId"].as_str().or(frame["result"]["turnId"].as_str());
        frame.to_string().replace(session.as_str().unwrap(), "S").replace(turn.unwrap_or("T"), "T")
    };
    (client.frames.iter().map(without_ids).collect(), cuts.load(Ordering::Relaxed))
}

#[tokio::test]
async fn over_a_thousand_cuts_the_client_sees_exactly_the_frames_of_an_uncut_run() {
    let ((uncut, _), (cut, cuts)) = tokio::join!(run(None), run(Some(1)));
    assert!(cuts > 1000, "only {cuts} cuts");
    assert_eq!(cut.len(), uncut.len());
    for (cut, uncut) in cut.iter().zip(&uncut) {
        assert_eq!(cut, uncut);
    }
}
