//! The stream-json envelope: one process per run, and one record per line, tagged by `type`.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::content::{Content, ContentCaps, Part};
use crate::event::{Event, Provenance, Usage};
use crate::json::Unparsed;
use crate::rpc::Decision;
use crate::tools::ToolSpec;

pub const INPUT_KINDS: [&str; 4] = ["user", "abort", "permission", "tool_result"];

/// Unknown keys are ignored.
#[derive(Debug, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Input {
    /// Joins the run before its next provider request. Give exactly one of the two.
    User {
        text: Option<String>,
        content: Option<Vec<Part>>,
    },
    Abort,
    Permission {
        request_id: String,
        decision: Decision,
    },
    ToolResult {
        request_id: String,
        content: Content,
        #[serde(default)]
        is_error: bool,
        details: Option<Map<String, Value>>,
    },
}

#[derive(Debug, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(untagged)]
pub enum Output {
    Record(Record),
    Event(Event),
}

/// The output records that are not events.
#[derive(Debug, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Record {
    Init {
        protocol_version: u32,
        session_id: String,
        model: String,
        cwd: Option<String>,
        tools: Vec<String>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        tool_specs: Vec<ToolSpec>,
        input_kinds: Vec<String>,
        input_content_parts: Option<ContentCaps>,
    },
    PermissionDecision {
        request_id: String,
        decision: Decision,
    },
    InputError {
        message: String,
        line: String,
        line_truncated: bool,
    },
    Result(RunResult),
}

#[derive(Debug, Clone, Default, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct RunResult {
    pub protocol_version: u32,
    pub is_error: bool,
    /// The final answer, or the last step's partial text.
    pub result: String,
    /// The answer of a finished run that had an output schema. It can be any JSON, null included.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(test, schemars(with = "Option<Value>"))]
    pub output: Option<Unparsed>,
    /// The provider's finish reason, `aborted` or `error`.
    pub stop_reason: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<RunError>,
    /// Null if no thread was saved.
    pub session_id: Option<String>,
    /// The run's model, or the fallback that answered in its place.
    pub model: String,
    /// Replaces `model` at the end. A continued run can go back to its own model, so both are kept.
    #[serde(skip)]
    pub fallback: Option<String>,
    /// The main run's steps.
    pub num_turns: u32,
    pub duration_ms: u64,
    /// Totals, subagents included.
    pub usage: Usage,
}

#[derive(Debug, Clone, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct RunError {
    /// `setup_error`, `context_overflow`, `invalid_output`, `upstream_error` or `error`.
    pub code: String,
    /// The cause, more exactly: a `kind` of `turn/completed`, or of the gateway's notice.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<String>,
    pub message: String,
}

impl RunResult {
    /// Before any event.
    pub fn new() -> Self {
        let zero = Some(0);
        let usage = Usage {
            prompt_tokens: zero,
            completion_tokens: zero,
            total_tokens: zero,
            ..Usage::default()
        };
        Self { protocol_version: crate::PROTOCOL_VERSION, usage, ..Self::default() }
    }

    pub fn count(&mut self, event: &Event) {
        match event {
            Event::Step { index, .. } => (self.num_turns, self.result) = (*index, String::new()),
            Event::StepRestarted { .. } => self.result.clear(),
            Event::Token { text } => self.result += text,
            Event::TurnUsage { usage, model } => {
                self.usage.add(usage);
                self.fallback.clone_from(model);
            }
            // The run's own model sends no `turn_usage` if its provider reports none.
            Event::RequestProvenance(Provenance { provider: Some(provider), model, .. }) => {
                self.fallback.take_if(|it| *it != format!("{provider}/{model}"));
            }
            other => other.usage().into_iter().for_each(|usage| self.usage.add(usage)),
        }
    }

    pub fn finish(self, stop_reason: &str, error: Option<RunError>, took: Duration) -> Record {
        Record::Result(Self {
            result: without_reasoning(&self.result).to_owned(),
            model: self.fallback.clone().unwrap_or(self.model),
            is_error: error.is_some(),
            stop_reason: stop_reason.into(),
            error,
            duration_ms: took.as_millis() as u64,
            ..self
        })
    }
}

/// Some servers leave a model's reasoning at the start of its text.
pub fn without_reasoning(text: &str) -> &str {
    match text.trim_start().strip_prefix("<think>") {
        Some(thought) => {
            thought.split_once("</think>").map_or("", |(_, answer)| answer.trim_start())
        }
        None => text,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn model_after(events: &[&Value]) -> Value {
        let mut result = RunResult { model: "m".into(), ..RunResult::new() };
        events.iter().for_each(|it| result.count(&Event::deserialize(*it).unwrap()));
        json!(result.finish("stop", None, Duration::ZERO))["model"].take()
    }

    #[test]
    fn a_result_names_a_fallback_from_its_answer_until_another_model_is_asked() {
        let asking = |provider, model| {
            json!({
                "type": "request_provenance", "provider": provider, "model": model,
                "request_sha256": "", "body_bytes": 0,
            })
        };
        let (own, spare) = (&asking("p", "m"), &asking("q", "n"));
        let answer = &json!({"type": "turn_usage", "usage": {}, "model": "q/n"});
        let nested = |it| json!({"type": "subagent", "run_id": "r", "name": "n", "event": it});
        assert_eq!(model_after(&[own, spare]), "m");
        assert_eq!(model_after(&[own, spare, answer, spare, &nested(own)]), "q/n");
        assert_eq!(model_after(&[own, spare, answer, own]), "m");
        assert_eq!(model_after(&[own, &nested(answer)]), "m");
    }
}
