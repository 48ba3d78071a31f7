//! What a response keeps of its request.

use std::num::NonZeroU32;

use jangate_protocol::json::{Object, Unparsed};
use jangate_protocol::settings::{ReasoningEffort, SessionSettings};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::openai::ask::object;
use crate::openai::functions::Function;

/// It is in the run's first record.
#[derive(Default, Serialize, Deserialize)]
pub(in crate::openai) struct Kept {
    pub(in crate::openai) echo: Echo,
    /// The conversation's system messages. Unlike `instructions`, they hold for later responses too.
    pub(in crate::openai) system: Vec<String>,
}

/// The parameters that a response repeats.
#[derive(Serialize, Deserialize)]
pub(in crate::openai) struct Echo {
    pub(in crate::openai) background: bool,
    pub(in crate::openai) store: bool,
    pub(in crate::openai) instructions: Option<String>,
    pub(super) previous_response_id: Option<String>,
    pub(super) tools: Vec<Function>,
    pub(super) tool_choice: Unparsed,
    pub(super) parallel_tool_calls: bool,
    pub(super) text: Object,
    pub(super) temperature: Option<f64>,
    pub(super) top_p: Option<f64>,
    pub(super) max_output_tokens: Option<NonZeroU32>,
    pub(super) reasoning: Reasoning,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Reasoning {
    pub(super) effort: Option<ReasoningEffort>,
}

/// For a run that has no first record, since it has only ever been in the queue.
impl Default for Echo {
    fn default() -> Self {
        Self {
            background: true,
            store: true,
            instructions: None,
            previous_response_id: None,
            tools: Vec::new(),
            tool_choice: object(&"auto"),
            parallel_tool_calls: true,
            text: object(&json!({"format": {"type": "text"}})),
            temperature: None,
            top_p: None,
            max_output_tokens: None,
            reasoning: Reasoning::default(),
        }
    }
}

impl Echo {
    /// Only those that are applied are shown.
    pub(in crate::openai) fn show_settings(&mut self, settings: SessionSettings) {
        (self.temperature, self.top_p) = (settings.temperature, settings.top_p);
        (self.max_output_tokens, self.reasoning.effort) =
            (settings.max_tokens, settings.reasoning_effort);
    }
}

impl Kept {
    pub(super) fn read(request: &Object) -> Option<Self> {
        serde_json::from_str(request.get()).ok()
    }
}
