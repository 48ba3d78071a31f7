//! A lease over HTTP.

use reqwest::{Method, RequestBuilder, Response};

use crate::{Value, http, json, soon};

#[derive(Clone)]
pub struct HttpLease {
    pub url: String,
    pub token: String,
    pub id: Value,
}

impl HttpLease {
    /// `base` is the gateway's address, or a proxy's.
    pub async fn create(base: &str, token: &str) -> Self {
        let response =
            http().post(format!("{base}/v1/leases")).bearer_auth(token).send().await.unwrap();
        assert_eq!(response.status(), 201);
        let id = serde_json::from_str::<Value>(&response.text().await.unwrap()).unwrap()["leaseId"]
            .take();
        Self { url: format!("{base}/v1/leases/{}", id.as_str().unwrap()), token: token.into(), id }
    }

    pub fn request(&self, method: Method, route: &str) -> RequestBuilder {
        http().request(method, format!("{}{route}", self.url)).bearer_auth(&self.token)
    }

    /// Sends any request. Returns the status, and the body, which is null unless it is JSON.
    pub async fn outcome(request: RequestBuilder) -> (u16, Value) {
        let mut response = soon("a response", request.send()).await.unwrap();
        let mut body = Vec::new();
        // The limit is on a stall, since a debug build can take a minute to write a very long thread.
        while let Some(chunk) = soon("more of a body", response.chunk()).await.unwrap() {
            body.extend_from_slice(&chunk);
        }
        (response.status().as_u16(), serde_json::from_slice(&body).unwrap_or_default())
    }

    pub async fn post(&self, body: impl ToString) -> (u16, Value) {
        Self::outcome(self.request(Method::POST, "/rpc").body(body.to_string())).await
    }

    pub async fn call(&self, method: &str, params: Value) -> Value {
        let (status, response) =
            self.post(json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})).await;
        assert_eq!(status, 200, "{response}");
        response
    }

    pub async fn ok(&self, method: &str, params: Value) -> Value {
        let response = self.call(method, params).await;
        response.get("result").unwrap_or_else(|| panic!("{method}: {response}")).clone()
    }

    /// Does the handshake, and starts a session and a turn. Returns the session's id.
    pub async fn start_turn(&self, options: Value, input: &str) -> Value {
        self.ok(
            "initialize",
            json!({"protocolVersion": 1, "clientInfo": {"name": "t", "version": "1"}}),
        )
        .await;
        assert_eq!(self.post(json!({"jsonrpc": "2.0", "method": "initialized"})).await.0, 202);
        let session = self.ok("session/start", options).await["sessionId"].take();
        self.ok("turn/start", json!({"sessionId": session, "input": input})).await;
        session
    }

    pub async fn events(&self, last_event_id: Option<u64>) -> Events {
        Events::open(self.request(Method::GET, "/events"), last_event_id).await
    }
}

pub struct Events {
    pub response: Response,
    unread: Vec<u8>,
    pub last_id: u64,
    pub comments: usize,
}

impl Events {
    pub(crate) async fn open(request: RequestBuilder, last_event_id: Option<u64>) -> Self {
        let mut request = request.header("accept-encoding", "gzip");
        if let Some(id) = last_event_id {
            request = request.header("last-event-id", id);
        }
        let response = soon("the stream", request.send()).await.unwrap();
        assert_eq!(response.status(), 200, "{:?}", response.text().await);
        Self { response, unread: Vec::new(), last_id: last_event_id.unwrap_or(0), comments: 0 }
    }

    /// The next event's data, or null for a comment. `None` at the end of the stream.
    pub async fn next(&mut self) -> Option<Value> {
        let end = loop {
            match self.unread.windows(2).position(|pair| pair == b"\n\n") {
                Some(end) => break end,
                None => self.unread.extend(soon("an event", self.response.chunk()).await.ok()??),
            }
        };
        let event = String::from_utf8(self.unread.drain(..end + 2).collect()).unwrap();
        let field = |name| event.lines().find_map(|line| line.strip_prefix(name));
        self.comments += usize::from(event.starts_with(':'));
        self.last_id = field("id: ").map_or(self.last_id, |id| id.parse().unwrap());
        Some(field("data: ").map_or(Value::Null, |data| serde_json::from_str(data).unwrap()))
    }

    /// Every notification up to and including the first with `method`.
    pub async fn until(&mut self, method: &str) -> Vec<Value> {
        let mut frames: Vec<Value> = Vec::new();
        while frames.last().is_none_or(|frame| frame["method"] != method) {
            frames.extend(
                Some(self.next().await.expect("the stream ended")).filter(|it| !it.is_null()),
            );
        }
        frames
    }

    /// Reads to the end, and returns the close code.
    pub async fn closed(&mut self) -> Value {
        let mut last = Value::Null;
        while let Some(event) = self.next().await {
            last = event;
        }
        last["code"].take()
    }
}
