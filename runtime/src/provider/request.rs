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
    /// What chat completions calls `settings.max_tokens` for this model.
    pub(super) max_tokens_field: &'static str,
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
        let mut settings = model.settings.clone();
        // Many servers refuse every request whose `max_tokens` leaves no room for its prompt.
        settings.max_tokens = settings.max_tokens.map(|it| settings.room_for_reply().unwrap_or(it));
        Self {
            model: model.id.clone(),
            prompt,
            tools,
            settings,
            output: None,
            max_tokens_field: "max_tokens",
        }
    }

    /// The request as chat completions has it.
    pub(crate) fn body(&self) -> Value {
        let mut body = json!({"model": self.model, "messages": self.prompt.messages});
        if !self.tools.is_empty() {
            body["tools"] = json!(self.tools);
        }
        let ModelSettings { temperature, top_p, max_tokens, reasoning_effort, .. } = &self.settings;
        let format = self.output.as_ref().map(|OutputFormat { schema, is_strict, .. }| {
            let schema = json!({"name": "output", "schema": schema, "strict": is_strict});
            json!({"type": "json_schema", "json_schema": schema})
        });
        let fields = [
            ("temperature", json!(temperature)),
            ("top_p", json!(top_p)),
            (self.max_tokens_field, json!(max_tokens)),
            ("reasoning_effort", json!(reasoning_effort)),
            ("response_format", json!(format)),
        ];
        for (name, value) in fields.into_iter().filter(|(_, value)| !value.is_null()) {
            body[name] = value;
        }
        body
    }
}
