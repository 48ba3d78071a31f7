//! What the tests of OpenAI's API share.

use reqwest::{RequestBuilder, Response};

pub use crate::runs::common::with;
use crate::support::*;

pub const CHAT: &str = "chat/completions";
pub const RESPONSES: &str = "responses";

/// One user of one gateway.
#[derive(Clone)]
pub struct Caller {
    url: String,
    token: String,
    headers: Vec<(&'static str, String)>,
}

impl Caller {
    pub fn of(gateway: &Gateway) -> Self {
        Self::with_token(gateway, &gateway.token)
    }

    pub fn with_token(gateway: &Gateway, token: &str) -> Self {
        Self { url: gateway.url("/openai/v1"), token: token.into(), headers: Vec::new() }
    }

    pub fn header(&self, name: &'static str, value: impl ToString) -> Self {
        Self { headers: vec![(name, value.to_string())], ..self.clone() }
    }

    pub fn request(&self, method: &str, route: &str) -> RequestBuilder {
        let request = http().request(method.parse().unwrap(), format!("{}/{route}", self.url));
        self.headers
            .iter()
            .fold(request.bearer_auth(&self.token), |it, (name, value)| it.header(*name, value))
    }

    /// It is sent at once, so the test can play the provider before it waits for the reply.
    pub fn send(&self, route: &str, body: Value) -> tokio::task::JoinHandle<Response> {
        let request =
            self.request("POST", route).body(with(json!({"model": "default"}), body).to_string());
        tokio::spawn(async move { soon("the reply's head", request.send()).await.unwrap() })
    }

    pub async fn post(&self, route: &str, body: Value) -> Value {
        ok(self.send(route, body)).await
    }

    pub async fn call(&self, method: &str, route: &str) -> (u16, Value) {
        HttpLease::outcome(self.request(method, route)).await
    }

    pub async fn events_of(&self, route: &str) -> Vec<Value> {
        Stream::new(self.request("GET", route).send().await.unwrap()).rest().await
    }
}

pub async fn ok(reply: tokio::task::JoinHandle<Response>) -> Value {
    let reply = reply.await.unwrap();
    let (status, text) = (reply.status(), reply.text().await.unwrap());
    assert_eq!(status, 200, "{text}");
    serde_json::from_str(&text).unwrap()
}

/// Checks the status, the code and the advice on retrying, and returns the error.
pub async fn refused(
    reply: tokio::task::JoinHandle<Response>,
    status: u16,
    code: &str,
    may_retry: bool,
) -> Value {
    let reply = reply.await.unwrap();
    let (actual, headers) = (reply.status(), reply.headers().clone());
    let error =
        serde_json::from_str::<Value>(&reply.text().await.unwrap()).unwrap()["error"].take();
    assert_eq!(
        (actual.as_u16(), error["code"].as_str().unwrap_or_default()),
        (status, code),
        "{error}"
    );
    assert_eq!(headers["x-should-retry"], may_retry.to_string(), "{error}");
    assert_eq!(headers.contains_key("retry-after"), may_retry, "{error}");
    assert_eq!(headers["content-type"], "application/json");
    assert!(error["type"].is_string() && error.get("param").is_some(), "{error}");
    error
}

pub struct Stream(Response, Vec<u8>);

impl Stream {
    pub fn new(response: Response) -> Self {
        assert_eq!(response.headers()["content-type"], "text/event-stream");
        Self(response, Vec::new())
    }

    pub async fn of(reply: tokio::task::JoinHandle<Response>) -> Self {
        Self::new(reply.await.unwrap())
    }

    /// `[DONE]` is returned as a string.
    pub async fn next(&mut self) -> Option<Value> {
        loop {
            while let Some(end) = self.1.iter().position(|it| *it == b'\n') {
                let line = String::from_utf8(self.1.drain(..=end).collect()).unwrap();
                match line.trim().strip_prefix("data: ") {
                    Some("[DONE]") => return Some(json!("[DONE]")),
                    Some(data) => return Some(serde_json::from_str(data).unwrap()),
                    None => {}
                }
            }
            self.1.extend(soon("an event", self.0.chunk()).await.ok()??);
        }
    }

    pub async fn until(&mut self, kind: &str) -> Value {
        loop {
            let event =
                self.next().await.unwrap_or_else(|| panic!("the stream ended before {kind}"));
            if event["type"] == kind {
                return event;
            }
        }
    }

    pub async fn rest(mut self) -> Vec<Value> {
        let mut all = Vec::new();
        while let Some(event) = self.next().await {
            all.push(event);
        }
        all
    }
}

pub fn user(content: impl Into<Value>) -> Value {
    json!({"role": "user", "content": content.into()})
}

pub fn asking(text: &str) -> Value {
    json!({"messages": [user(text)]})
}

/// The same question for each API.
pub fn on_both(text: &str) -> [(&'static str, Value); 2] {
    [(CHAT, asking(text)), (RESPONSES, json!({"input": text}))]
}

/// In the form of Responses, which chat completions take too.
pub fn functions(names: &[&str]) -> Value {
    names
        .iter()
        .map(|name| json!({"type": "function", "name": name, "parameters": {"type": "object"}}))
        .collect()
}

pub fn message(completion: &Value) -> &Value {
    &completion["choices"][0]["message"]
}

/// A completion's reply, and a result for each of its calls.
pub fn answered(completion: &Value, results: &[&str]) -> Vec<Value> {
    let calls = message(completion)["tool_calls"].as_array().unwrap().iter().zip(results);
    let results = calls.map(
        |(call, result)| json!({"role": "tool", "tool_call_id": call["id"], "content": result}),
    );
    [message(completion).clone()].into_iter().chain(results).collect()
}

pub fn items<'a>(response: &'a Value, kind: &str) -> Vec<&'a Value> {
    response["output"].as_array().unwrap().iter().filter(|it| it["type"] == kind).collect()
}

pub fn output_text(response: &Value) -> String {
    items(response, "message").iter().map(|it| it["content"][0]["text"].as_str().unwrap()).collect()
}

/// A request that gives each of a response's calls its result.
pub fn results_for(response: &Value, results: &[&str]) -> Value {
    let calls = items(response, "function_call").into_iter().zip(results);
    let input = calls.map(|(call, it)| json!({"type": "function_call_output", "call_id": call["call_id"], "output": it}));
    json!({"previous_response_id": response["id"], "input": Value::from_iter(input)})
}

pub fn route_of(response: &Value) -> String {
    format!("responses/{}", response["id"].as_str().unwrap())
}

pub async fn scripted(setup: Setup) -> (Gateway, Provider, Caller) {
    let provider = Provider::start().await;
    let gateway = setup.provider(&provider).without_rates().start().await;
    let caller = Caller::of(&gateway);
    (gateway, provider, caller)
}
