//! The one form of a request, from which each API writes its own.

use jangate_config::ModelSettings;
use jangate_protocol::tools::ToolSpec;
use serde_json::{Value, json};

use super::Model;
use crate::history::Prompt;

pub(crate) struct Request {
    pub(super) model: String,
    pub(crate) prompt: Prompt,
    pub(super) tools: Vec<ToolSpec>,
    /// An API sends each setting that is set. It does not judge whether the model takes it.
    pub(super) settings: ModelSettings,
    pub(crate) output: Option<OutputFormat>,
}

/// A JSON Schema for the reply, in a form that the model's API accepts.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct OutputFormat {
    pub(crate) schema: Value,
    /// Whether the schema keeps to the subset that OpenAI's APIs enforce.
    pub(crate) is_strict: bool,
}

impl Request {
    pub(crate) fn new(model: &Model, mut prompt: Prompt, tools: Vec<ToolSpec>) -> Self {
        if !model.settings.takes_images() {
            prompt.withhold_images();
        }
        // Done before the request is hashed for its provenance, so that the hash covers it.
        if model.endpoint.is_some() {
            prompt.alternate_roles();
        }
        Self {
            model: model.id.clone(),
            prompt,
            tools,
            settings: model.settings.clone(),
            output: None,
        }
    }

    /// The model, messages and tools, as chat completions has them.
    pub(crate) fn body(&self) -> Value {
        let mut body = json!({"model": self.model, "messages": self.prompt.messages});
        if !self.tools.is_empty() {
            body["tools"] = json!(self.tools);
        }
        body
    }
}
