//! A child that follows the protocol, and asserts what it must never be sent.

use std::collections::{HashSet, VecDeque};

use jangate_protocol::jsonrpc::{self, RpcError};
use serde_json::{Value, json};

#[derive(Debug, Clone, Copy)]
pub(super) enum Question {
    ClientTool,
    RemoteTool,
    Prompt,
    SubagentPrompt,
    /// A prompt for a trusted toolset's tool, which the gateway approves itself.
    TrustedPrompt,
}

/// The kind of each request's id, its tool, and whether the child sends it again.
pub(super) const OPEN_WHEN_CONTINUED: [(&str, &str, bool); 9] = [
    ("tool", "own", false),
    ("tool", "own", true),
    ("prompt", "own", true),
    ("trusted-earlier", "host__query", true),
    ("remote", "query", false),
    ("remote", "lookup", true),
    // These two have changed whether they are idempotent, and the last has gone.
    ("remote", "query", true),
    ("remote", "lookup", false),
    ("remote", "gone", true),
];

#[derive(Default)]
pub(super) struct Child {
    pub(super) output: VecDeque<String>,
    /// The id of every question so far. It begins with `tool`, `remote`, `prompt` or `trusted`.
    pub(super) asked: Vec<String>,
    pub(super) open: Vec<String>,
    to_ask_again: VecDeque<Value>,
    /// Every request that it has read.
    pub(super) requests: Vec<Value>,
    pub(super) steps: u32,
    answered: HashSet<String>,
    /// The serial numbers of the client's requests that have arrived.
    serials: HashSet<u64>,
    pub(super) turns: u32,
    pieces: u64,
    is_in_turn: bool,
    /// It agrees to the gateway's interrupts and refuses the client's, and its turn goes on.
    pub(super) ignores_interrupts: bool,
}

impl Child {
    pub(super) fn read(&mut self, request: &Value) {
        let (id, params, serial) = (&request["id"], &request["params"], request["serial"].as_u64());
        assert!(serial.is_none_or(|it| self.serials.insert(it)), "{request} was run twice");
        let same_id = format!(r#""id":{id},"#);
        assert!(!self.output.iter().any(|it| it.contains(&same_id)), "{id} is still in use");
        self.requests.push(request.clone());
        let refused = || Err(RpcError::invalid_params("refused"));
        let outcome = match request["method"].as_str().unwrap() {
            "initialize" | "turn/start" | "turn/continue" if self.is_in_turn => {
                panic!("{request} came in a turn")
            }
            "turn/continue" => Ok(self.continue_turn(&params["open"])),
            "turn/start" if params["valid"] == true => {
                (self.is_in_turn, self.turns) = (true, self.turns + 1);
                Ok(json!({"turnId": self.turn_id()}))
            }
            "turn/interrupt" if self.ignores_interrupts && serial.is_none() => Ok(json!({})),
            "turn/interrupt" if self.ignores_interrupts => refused(),
            "turn/interrupt" if self.is_in_turn => {
                self.complete("interrupted");
                Ok(json!({}))
            }
            "turn/start" | "turn/interrupt" => refused(),
            "initialize" => Ok(json!({"capabilities": {"checkpoints": true}})),
            "session/start" => Ok(json!({"sessionId": "S"})),
            "tool/respond" | "permission/respond" => {
                let question = params["requestId"].as_str().unwrap().to_owned();
                assert!(self.asked.contains(&question), "{question} was never asked");
                assert!(!self.answered.contains(&question), "{question} was answered twice");
                let is_clients = question.starts_with("tool")
                    || question.starts_with("prompt")
                    || question.starts_with("trusted-earlier");
                assert!(is_clients || serial.is_none(), "the client answered {question}");
                match self.open.iter().position(|open| *open == question) {
                    None => Err(RpcError::not_pending(&question)),
                    Some(_) if params["content"] == "invalid" => refused(),
                    Some(position) => Ok(json!(self.answered.insert(self.open.remove(position)))),
                }
            }
            _ => Ok(json!({})),
        };
        self.output.push_back(jsonrpc::response(id, outcome));
    }

    fn continue_turn(&mut self, is_open: &Value) -> Value {
        (self.is_in_turn, self.turns) = (true, self.turns + 1);
        let mut pending = Vec::new();
        for (place, (prefix, tool, is_sent_again)) in OPEN_WHEN_CONTINUED.into_iter().enumerate() {
            if is_open[place] == true {
                let event = self.open_request(prefix, tool);
                self.to_ask_again.extend(is_sent_again.then(|| event.clone()));
                pending.push(event);
            }
        }
        json!({"turnId": self.turn_id(), "ended": false, "pending": pending})
    }

    fn open_request(&mut self, prefix: &str, tool: &str) -> Value {
        let is_call = matches!(prefix, "tool" | "remote");
        let tag = if is_call { "tool_request" } else { "permission_request" };
        let id = format!("{prefix}-{}", self.asked.len());
        self.asked.push(id.clone());
        self.open.push(id.clone());
        json!({"type": tag, "request_id": id, "tool_name": tool})
    }

    pub(super) fn ask_again(&mut self) {
        if let Some(event) = self.to_ask_again.pop_front() {
            self.emit(event);
        }
    }

    pub(super) fn step(&mut self) {
        self.steps += 1;
        self.emit(json!({"type": "step", "index": self.steps}));
    }

    pub(super) fn checkpoint(&mut self) {
        self.emit(json!({"type": "checkpoint", "data": "1:digest:text;"}));
    }

    pub(super) fn ask(&mut self, question: Question) {
        if !self.is_in_turn {
            return;
        }
        let event = match question {
            Question::ClientTool => self.open_request("tool", "own"),
            Question::RemoteTool => self.open_request("remote", "query"),
            Question::Prompt | Question::SubagentPrompt => self.open_request("prompt", "own"),
            Question::TrustedPrompt => self.open_request("trusted", "host__query"),
        };
        self.emit(match question {
            Question::SubagentPrompt => json!({"type": "subagent", "event": event}),
            _ => event,
        });
    }

    pub(super) fn stream(&mut self) {
        self.pieces += u64::from(self.is_in_turn);
        self.emit(json!({"type": "token", "number": self.pieces}));
    }

    /// Cancels the oldest open tool call, and says whether there was one.
    pub(super) fn cancel_call(&mut self) -> bool {
        let is_call = |id: &mut String| id.starts_with("tool") || id.starts_with("remote");
        let Some(id) = self.open.extract_if(.., is_call).next() else { return false };
        self.emit(json!({"type": "tool_request_cancelled", "request_id": id, "reason": "other"}));
        true
    }

    pub(super) fn complete(&mut self, stop_reason: &str) {
        while stop_reason == "interrupted" && self.cancel_call() {}
        self.open.clear();
        self.to_ask_again.clear();
        if std::mem::take(&mut self.is_in_turn) {
            let params =
                json!({"sessionId": "S", "turnId": self.turn_id(), "stopReason": stop_reason});
            self.output.push_back(jsonrpc::notification("turn/completed", params));
        }
    }

    fn emit(&mut self, event: Value) {
        if self.is_in_turn {
            let method = format!("item/{}", event["type"].as_str().unwrap());
            let params = json!({"sessionId": "S", "turnId": self.turn_id(), "event": event});
            self.output.push_back(jsonrpc::notification(&method, params));
        }
    }

    fn turn_id(&self) -> String {
        format!("T{}", self.turns)
    }
}
