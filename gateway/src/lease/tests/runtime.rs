//! A model of a runtime that follows the protocol, and asserts what it must never be sent.

use std::collections::{HashSet, VecDeque};

use jangate_protocol::jsonrpc::{self, RpcError};
use serde_json::{Value, json};

#[derive(Default)]
pub(super) struct Runtime {
    pub(super) output: VecDeque<String>,
    pub(super) asked: u32,
    turns: u32,
    running: bool,
    open: Vec<String>,
    answered: HashSet<String>,
}

impl Runtime {
    pub(super) fn read(&mut self, request: &Value) {
        let (id, params) = (&request["id"], &request["params"]);
        let refused = || Err(RpcError::invalid_params("refused"));
        let outcome = match request["method"].as_str().unwrap() {
            "initialize" | "turn/start" if self.running => panic!("{request} came during a turn"),
            "turn/start" if params["valid"] == true => {
                (self.running, self.turns) = (true, self.turns + 1);
                Ok(json!({"turnId": self.turn_id()}))
            }
            "turn/interrupt" if self.running => {
                self.complete("interrupted");
                Ok(json!({}))
            }
            "turn/start" | "turn/interrupt" => refused(),
            "tool/respond" | "permission/respond" => {
                let question = params["requestId"].as_str().unwrap();
                let number: u32 = question[5..].parse().unwrap();
                assert!((1..=self.asked).contains(&number), "{question} was never asked");
                assert!(!self.answered.contains(question), "{question} was answered twice");
                match self.open.iter().position(|open| open == question) {
                    None => Err(RpcError::not_pending(question)),
                    Some(_) if params["valid"] == false => refused(),
                    Some(position) => Ok(json!(self.answered.insert(self.open.remove(position)))),
                }
            }
            _ => Ok(json!({})),
        };
        self.output.push_back(jsonrpc::response(id, outcome));
    }

    pub(super) fn ask(&mut self, tool: bool, nested: bool) {
        if self.running {
            self.asked += 1;
            let (tag, prefix) =
                if tool { ("tool_request", "host") } else { ("permission_request", "perm") };
            let request_id = format!("{prefix}-{}", self.asked);
            let event = json!({"type": tag, "request_id": request_id});
            self.open.push(request_id);
            self.emit(if nested && !tool {
                json!({"type": "subagent", "event": event})
            } else {
                event
            });
        }
    }

    pub(super) fn emit(&mut self, event: Value) {
        if self.running {
            let method = format!("item/{}", event["type"].as_str().unwrap());
            let params = json!({"sessionId": "S", "turnId": self.turn_id(), "event": event});
            self.output.push_back(jsonrpc::notification(&method, params));
        }
    }

    pub(super) fn complete(&mut self, stop_reason: &str) {
        for request_id in std::mem::take(&mut self.open) {
            if stop_reason == "interrupted" && request_id.starts_with("host") {
                let tag = "tool_request_cancelled";
                self.emit(json!({"type": tag, "request_id": request_id, "reason": stop_reason}));
            }
        }
        if std::mem::take(&mut self.running) {
            let params =
                json!({"sessionId": "S", "turnId": self.turn_id(), "stopReason": stop_reason});
            self.output.push_back(jsonrpc::notification("turn/completed", params));
        }
    }

    fn turn_id(&self) -> String {
        format!("T{}", self.turns)
    }
}
