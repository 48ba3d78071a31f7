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

#[derive(Default)]
pub(super) struct Child {
    pub(super) output: VecDeque<String>,
    /// The id of every question so far. It begins with `tool`, `remote`, `prompt` or `trusted`.
    pub(super) asked: Vec<String>,
    open: Vec<String>,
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
        let refused = || Err(RpcError::invalid_params("refused"));
        let outcome = match request["method"].as_str().unwrap() {
            "initialize" | "turn/start" if self.is_in_turn => panic!("{request} came in a turn"),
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
            "session/start" => Ok(json!({"sessionId": "S"})),
            "tool/respond" | "permission/respond" => {
                let question = params["requestId"].as_str().unwrap().to_owned();
                assert!(self.asked.contains(&question), "{question} was never asked");
                assert!(!self.answered.contains(&question), "{question} was answered twice");
                let is_clients = question.starts_with("tool") || question.starts_with("prompt");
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

    pub(super) fn ask(&mut self, question: Question) {
        if !self.is_in_turn {
            return;
        }
        let (tag, prefix, tool) = match question {
            Question::ClientTool => ("tool_request", "tool", "own"),
            Question::RemoteTool => ("tool_request", "remote", "query"),
            Question::Prompt | Question::SubagentPrompt => ("permission_request", "prompt", "own"),
            Question::TrustedPrompt => ("permission_request", "trusted", "host__query"),
        };
        let id = format!("{prefix}-{}", self.asked.len());
        let event = json!({"type": tag, "request_id": id, "tool_name": tool});
        self.asked.push(id.clone());
        self.open.push(id);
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
