//! An MCP client on plain HTTP, for any revision.

use std::sync::atomic::{AtomicU64, Ordering};

use reqwest::RequestBuilder;

use crate::runs::common::{files_with, with};
use crate::support::*;

/// The newest revision that has sessions.
pub const OLD: &str = "2025-11-25";
pub const NEW: &str = "2026-07-28";

static LAST_ID: AtomicU64 = AtomicU64::new(0);

#[derive(Clone)]
pub struct Client {
    pub url: String,
    pub token: String,
    pub revision: &'static str,
    pub session: Option<String>,
    pub capabilities: Value,
}

/// A call whose response has begun.
pub struct Call {
    pub id: Value,
    pub params: Value,
    pub run_id: String,
    response: reqwest::Response,
    unread: Vec<u8>,
}

/// On the demo model, asks to write a file, whose text is nowhere in the input.
pub fn writing() -> Value {
    json!({"input": r#"/call shell {"command": "echo $((6 * 7))x | tee a.txt"}"#})
}

pub fn has_written(gateway: &Gateway) -> bool {
    files_with(gateway, "42x").iter().any(|file| file.ends_with("a.txt"))
}

pub fn form(decision: &str) -> Value {
    json!({"action": "accept", "content": {"decision": decision}})
}

#[track_caller]
pub fn answer(result: &Value) -> &str {
    assert_eq!(result["isError"], false, "{result}");
    result["structuredContent"]["answer"].as_str().unwrap()
}

/// The text of a tool's error of this kind.
#[track_caller]
pub fn tool_error<'a>(result: &'a Value, kind: &str) -> &'a str {
    assert_includes(result, &json!({"isError": true, "_meta": {"jangate": {"kind": kind}}}));
    assert_eq!(result.get("structuredContent"), None);
    result["content"][0]["text"].as_str().unwrap()
}

impl Client {
    /// Alice's, with elicitation.
    pub async fn new(gateway: &Gateway, revision: &'static str) -> Self {
        Self::with(gateway, revision, json!({"elicitation": {}})).await
    }

    pub async fn with(gateway: &Gateway, revision: &'static str, capabilities: Value) -> Self {
        let (url, token) = (gateway.url("/mcp"), gateway.token.clone());
        let mut client = Self { url, token, revision, session: None, capabilities };
        if revision != NEW {
            let params = json!({"protocolVersion": revision, "capabilities": client.capabilities});
            let response = client.post(&client.message("initialize", params)).send().await.unwrap();
            client.session = Some(response.headers()["mcp-session-id"].to_str().unwrap().into());
            assert_has(response.text().await.unwrap(), revision);
        }
        client
    }

    /// The same client, whose requests go to another node.
    pub fn at(&self, node: &Gateway) -> Self {
        Self { url: node.url("/mcp"), ..self.clone() }
    }

    pub fn message(&self, method: &str, mut params: Value) -> Value {
        if self.revision == NEW {
            params["_meta"]["io.modelcontextprotocol/protocolVersion"] = json!(NEW);
            params["_meta"]["io.modelcontextprotocol/clientCapabilities"] =
                self.capabilities.clone();
        }
        let id = LAST_ID.fetch_add(1, Ordering::Relaxed);
        json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params})
    }

    /// With no header but the token.
    pub fn bare(&self, body: impl ToString) -> RequestBuilder {
        http().post(&self.url).bearer_auth(&self.token).body(body.to_string())
    }

    pub fn post(&self, message: &Value) -> RequestBuilder {
        let in_body = |pointer| message.pointer(pointer)?.as_str().filter(|_| self.revision == NEW);
        let headers = [
            ("mcp-protocol-version", Some(self.revision)),
            ("mcp-session-id", self.session.as_deref()),
            ("mcp-method", in_body("/method")),
            ("mcp-name", in_body("/params/name")),
        ];
        let given = headers.into_iter().filter_map(|(name, value)| Some((name, value?)));
        given.fold(self.bare(message), |request, (name, value)| request.header(name, value))
    }

    pub async fn send(&self, message: &Value) -> (u16, Value) {
        HttpLease::outcome(self.post(message)).await
    }

    pub async fn request(&self, method: &str, params: Value) -> (u16, Value) {
        self.send(&self.message(method, params)).await
    }

    pub async fn begin_message(&self, message: &Value) -> Call {
        let response = soon("a response", self.post(message).send()).await.unwrap();
        assert_eq!(response.status(), 200, "{:?}", response.text().await);
        let run_id = response.headers().get("jangate-run-id").map(|it| it.to_str().unwrap().into());
        let (id, params) = (message["id"].clone(), message["params"].clone());
        Call { id, params, run_id: run_id.unwrap_or_default(), response, unread: Vec::new() }
    }

    /// Calls the tool `default`, unless `params` names another.
    pub async fn begin_with(&self, params: Value) -> Call {
        self.begin_message(&self.message("tools/call", with(json!({"name": "default"}), params)))
            .await
    }

    pub async fn begin(&self, arguments: Value) -> Call {
        self.begin_with(json!({"arguments": arguments})).await
    }

    pub async fn call(&self, arguments: Value) -> Value {
        self.begin(arguments).await.result().await
    }

    /// Answers a question by its revision's means. The call then has the response that follows.
    pub async fn reply(&self, call: &mut Call, question: &Value, result: Value) {
        if self.revision == NEW {
            *call = self.begin_with(call.again(question, result)).await;
        } else {
            let response = json!({"jsonrpc": "2.0", "id": question["id"], "result": result});
            assert_eq!(self.send(&response).await, (202, Value::Null));
        }
    }

    pub async fn cancel(&self, id: &Value) {
        let params = json!({"requestId": id, "reason": "enough"});
        let message =
            json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": params});
        assert_eq!(self.send(&message).await, (202, Value::Null));
    }
}

impl Call {
    pub fn run(&self, gateway: &Gateway) -> Run {
        gateway.runs().run(&self.run_id)
    }

    pub fn is_stream(&self) -> bool {
        self.response.headers()["content-type"] == "text/event-stream"
    }

    /// The next message, whether the body is events or plain JSON.
    pub async fn next(&mut self) -> Value {
        loop {
            let Some(end) = self.unread.iter().position(|it| *it == b'\n') else {
                let chunk = soon("a message", self.response.chunk()).await.unwrap();
                self.unread.extend(chunk.expect("the response has ended"));
                continue;
            };
            let line = String::from_utf8(self.unread.drain(..=end).collect()).unwrap();
            let data = if self.is_stream() { line.strip_prefix("data: ") } else { Some(&*line) };
            if let Some(data) = data {
                return serde_json::from_str(data).unwrap();
            }
        }
    }

    /// The notifications up to the response, and the response.
    pub async fn finish(&mut self) -> (Vec<Value>, Value) {
        let mut notifications = Vec::new();
        loop {
            let message = self.next().await;
            if message.get("id").is_some() {
                assert_eq!(message["id"], self.id, "{message}");
                assert_eq!(soon("the end", self.response.chunk()).await.unwrap(), None);
                return (notifications, message);
            }
            notifications.push(message);
        }
    }

    pub async fn result(&mut self) -> Value {
        let (_, mut response) = self.finish().await;
        assert!(response["result"].is_object(), "{response}");
        response["result"].take()
    }

    /// The next elicitation, with its `id`, and in 2026-07-28 the call's `requestState`.
    pub async fn question(&mut self) -> Value {
        let mut message = self.next().await;
        while message.get("id").is_none() {
            message = self.next().await;
        }
        if let Some(result) = message.get("result") {
            assert_eq!(result["resultType"], "input_required", "{result}");
            let (id, request) = result["inputRequests"].as_object().unwrap().iter().next().unwrap();
            message =
                with(request.clone(), json!({"id": id, "requestState": result["requestState"]}));
        }
        assert_eq!(message["method"], "elicitation/create");
        message
    }

    /// The params with which a client of 2026-07-28 answers.
    pub fn again(&self, question: &Value, result: Value) -> Value {
        let (id, state) = (question["id"].as_str().unwrap(), &question["requestState"]);
        with(self.params.clone(), json!({"requestState": state, "inputResponses": {id: result}}))
    }
}
