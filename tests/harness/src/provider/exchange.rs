//! One request to the scripted provider, and the reply that the test writes to it.

use std::io;

use axum::body::Body;
use axum::http::{HeaderMap, Uri};
use axum::response::Response;
use tokio::sync::{mpsc, oneshot, watch};

use super::{Api, Encoder, Usage, chat_completions};
use crate::{Value, json, soon};

/// A response's status, and the name and value of its one header.
type Head = (u16, &'static str, String);

/// Dropping it ends the reply's body. If nothing was written, the request fails with 500.
pub struct Exchange {
    pub api: Api,
    pub path: String,
    pub query: String,
    pub headers: HeaderMap,
    pub body: Value,
    /// All that has been written in reply, once a test has set this to `Some`.
    pub recording: Option<String>,
    number: u64,
    /// Made at the reply's first step, when the body has been parsed.
    encoder: Option<Box<dyn Encoder>>,
    head: Option<oneshot::Sender<Head>>,
    chunks: mpsc::UnboundedSender<io::Result<String>>,
    /// Its sender is dropped with the response.
    response_exists: watch::Receiver<()>,
}

impl Exchange {
    /// Also returns the HTTP response, which is ready once the test has begun to reply.
    pub(super) fn open(
        number: u64,
        uri: &Uri,
        headers: HeaderMap,
    ) -> (Self, impl Future<Output = Response>) {
        let (head, chosen_head) = oneshot::channel::<Head>();
        let (chunks, mut written) = mpsc::unbounded_channel();
        let (exists, response_exists) = watch::channel(());
        let response = async move {
            // The long wait tells the runtime not to retry a request that the test has dropped.
            let (status, name, value) =
                chosen_head.await.unwrap_or((500, "retry-after", "3600".into()));
            let body = Body::from_stream(futures_util::stream::poll_fn(move |context| {
                let _held = &exists;
                written.poll_recv(context)
            }));
            Response::builder().status(status).header(name, value).body(body).unwrap()
        };
        let exchange = Self {
            api: Api::of_path(uri.path()),
            path: uri.path().into(),
            query: uri.query().unwrap_or_default().into(),
            headers,
            body: Value::Null,
            recording: None,
            number,
            encoder: None,
            head: Some(head),
            chunks,
            response_exists,
        };
        (exchange, response)
    }

    /// Each message's role and content, without the system prompt.
    pub fn conversation(&self) -> Value {
        let messages = self.body["messages"].as_array().unwrap().iter().skip(1);
        messages.map(|message| json!([message["role"], message["content"]])).collect()
    }

    /// Waits until the runtime has hung up on this request.
    pub async fn abandoned(&self) {
        soon("the request to be abandoned", self.closed()).await;
    }

    /// Resolves once the reply has been sent in full, or the caller has hung up.
    pub fn closed(&self) -> impl Future<Output = ()> + use<> {
        let mut response_exists = self.response_exists.clone();
        async move { while response_exists.changed().await.is_ok() {} }
    }
}

/// Steps of a well-formed reply, in the API of the request.
impl Exchange {
    pub fn token(&mut self, text: &str) -> &mut Self {
        self.encode(|encoder| encoder.text(text))
    }

    pub fn think(&mut self, text: &str) -> &mut Self {
        self.encode(|encoder| encoder.reasoning(text, None))
    }

    /// `signature` becomes Anthropic's `signature`, OpenAI's `encrypted_content` or Gemini's
    /// `thoughtSignature`. Chat completions have none.
    pub fn think_signed(&mut self, text: &str, signature: &str) -> &mut Self {
        self.encode(|encoder| encoder.reasoning(text, Some(signature)))
    }

    pub fn tool_call(&mut self, id: &str, name: &str, arguments: &str) -> &mut Self {
        self.encode(|encoder| encoder.tool_call(id, name, arguments))
    }

    /// Writes the reply's last events. `reason` is `stop`, `tool_calls`, `length` or the like.
    pub fn finish_with(&mut self, reason: &str, usage: Option<Usage>) {
        self.encode(|encoder| encoder.finish(reason, usage));
    }

    /// Ends the reply with a usage of 7 and 2 model tokens, and returns the request's body.
    pub fn finish(mut self, reason: &str) -> Value {
        self.finish_with(reason, Some(Usage { input: 7, output: 2 }));
        self.body
    }

    /// A whole reply of text. Returns the request's body.
    pub fn say(mut self, text: &str) -> Value {
        self.token(text);
        self.finish("stop")
    }

    /// A whole reply that calls each `(name, arguments)`, under the ids `c1`, `c2` and so on.
    /// Returns the request's body.
    pub fn call(mut self, calls: &[(&str, &str)]) -> Value {
        for (index, (name, arguments)) in calls.iter().enumerate() {
            self.tool_call(&format!("c{}", index + 1), name, arguments);
        }
        self.finish("tool_calls")
    }

    fn encode(&mut self, step: impl FnOnce(&mut dyn Encoder) -> Vec<String>) -> &mut Self {
        let new = || self.api.encoder(self.number, self.body["model"].clone());
        for event in step(&mut **self.encoder.get_or_insert_with(new)) {
            self.raw(&event);
        }
        self
    }
}

/// Exact bytes and failures, for tests of a provider's quirks.
impl Exchange {
    pub fn raw(&mut self, bytes: &str) -> &mut Self {
        if self.head.is_some() {
            self.send_head(200, "content-type", "text/event-stream");
        }
        if let Some(recording) = &mut self.recording {
            recording.push_str(bytes);
        }
        let _ = self.chunks.send(Ok(bytes.into()));
        self
    }

    /// One server-sent event with this data.
    pub fn chunk(&mut self, data: Value) -> &mut Self {
        self.raw(&format!("data: {data}\n\n"))
    }

    /// One chunk of a chat completion.
    pub fn delta(&mut self, delta: Value) -> &mut Self {
        self.raw(
            &chat_completions::ChatCompletions::new(self.number, self.body["model"].clone())
                .delta(delta),
        )
    }

    pub fn refuse(mut self, status: u16, content_type: &str, body: &str) {
        self.send_head(status, "content-type", content_type);
        self.raw(body);
    }

    pub fn ask_to_wait(mut self, retry_after: &str) {
        self.send_head(429, "retry-after", retry_after);
        self.raw("slow down");
    }

    /// Drops the connection in the middle of the body.
    pub fn cut(self) {
        let _ = self.chunks.send(Err(io::Error::other("cut")));
    }

    fn send_head(&mut self, status: u16, name: &'static str, value: &str) {
        let head = self.head.take().expect("the reply has already begun");
        let _ = head.send((status, name, value.into()));
    }
}
