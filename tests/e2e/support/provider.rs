//! A model provider whose every reply the test writes.

use std::io;

use axum::body::{Body, Bytes};
use axum::http::{HeaderMap, Uri};
use axum::response::Response;
use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot};

use super::{Value, json, soon};

pub struct Provider {
    pub base_url: String,
    requests: mpsc::UnboundedReceiver<Exchange>,
}

pub struct Exchange {
    pub path: String,
    pub headers: HeaderMap,
    pub body: Value,
    head: Option<oneshot::Sender<(u16, (&'static str, &'static str))>>,
    chunks: mpsc::UnboundedSender<io::Result<String>>,
}

impl Provider {
    pub const KEY: &str = "sk-scripted-4821";

    pub async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let base_url = format!("http://{}/v1", listener.local_addr().unwrap());
        let (exchanges, requests) = mpsc::unbounded_channel();
        let handler = async move |uri: Uri, headers: HeaderMap, body: Bytes| {
            let (head, decided) = oneshot::channel();
            let (chunks, mut written) = mpsc::unbounded_channel();
            let body = serde_json::from_slice(&body).unwrap();
            let _ = exchanges.send(Exchange {
                path: uri.path().into(),
                headers,
                body,
                head: Some(head),
                chunks,
            });
            let (status, (name, value)) = decided.await.unwrap_or((500, ("retry-after", "3600")));
            let body =
                Body::from_stream(futures_util::stream::poll_fn(move |cx| written.poll_recv(cx)));
            Response::builder().status(status).header(name, value).body(body).unwrap()
        };
        let app =
            axum::Router::new().fallback(handler).layer(axum::extract::DefaultBodyLimit::disable());
        tokio::spawn(axum::serve(listener, app).into_future());
        Self { base_url, requests }
    }

    /// Its table for a config file, as the provider `p` with the model `m`.
    pub fn table(&self) -> String {
        let Self { base_url, .. } = self;
        format!(
            "[providers.p]\nbase_url = '{base_url}'\napi_key = '{}'\nmodels = ['m']\n",
            Self::KEY
        )
    }

    pub async fn next(&mut self) -> Exchange {
        soon("a provider request", self.requests.recv()).await.unwrap()
    }
}

impl Exchange {
    pub fn raw(&mut self, bytes: &str) -> &mut Self {
        if let Some(head) = self.head.take() {
            let _ = head.send((200, ("content-type", "text/event-stream")));
        }
        let _ = self.chunks.send(Ok(bytes.into()));
        self
    }

    pub fn chunk(&mut self, chunk: Value) -> &mut Self {
        self.raw(&format!("data: {chunk}\n\n"))
    }

    pub fn delta(&mut self, delta: Value) -> &mut Self {
        self.chunk(json!({"choices": [{"index": 0, "delta": delta, "finish_reason": null}]}))
    }

    pub fn token(&mut self, text: &str) -> &mut Self {
        self.delta(json!({"content": text}))
    }

    /// Ends the reply, and returns the request's body.
    pub fn finish(mut self, reason: &str) -> Value {
        self.chunk(json!({"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]}));
        let usage = json!({"prompt_tokens": 7, "completion_tokens": 2, "total_tokens": 9});
        self.chunk(json!({"choices": [], "usage": usage})).raw("data: [DONE]\n\n");
        self.body
    }

    pub fn say(mut self, text: &str) -> Value {
        self.token(text);
        self.finish("stop")
    }

    /// Calls each `(name, arguments)`, under the ids `c1`, `c2` and so on.
    pub fn call(mut self, calls: &[(&str, &str)]) -> Value {
        for (index, (name, arguments)) in calls.iter().enumerate() {
            let id = format!("c{}", index + 1);
            let start =
                json!({"index": index, "id": id, "type": "function", "function": {"name": name}});
            let more = json!({"index": index, "function": {"arguments": arguments}});
            self.delta(json!({"tool_calls": [start]})).delta(json!({"tool_calls": [more]}));
        }
        self.finish("tool_calls")
    }

    pub fn refuse(mut self, status: u16, content_type: &'static str, body: &str) {
        let _ = self.head.take().unwrap().send((status, ("content-type", content_type)));
        self.raw(body);
    }

    pub fn ask_to_wait(mut self, retry_after: &'static str) {
        let _ = self.head.take().unwrap().send((429, ("retry-after", retry_after)));
        self.raw("slow down");
    }

    /// Drops the connection in the middle of the body.
    pub fn cut(self) {
        let _ = self.chunks.send(Err(io::Error::other("cut")));
    }

    /// Waits until the runtime has hung up on this request.
    pub async fn abandoned(&self) {
        soon("the request to be abandoned", self.chunks.closed()).await;
    }

    /// Each message's role and content, without the system prompt.
    pub fn conversation(&self) -> Value {
        let messages = self.body["messages"].as_array().unwrap().iter().skip(1);
        messages.map(|message| json!([message["role"], message["content"]])).collect()
    }
}
