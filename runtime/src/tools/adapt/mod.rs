//! Fits tools to what a model's provider takes, since one tool that it refuses fails the whole request.
//! No I/O.
//!
//! Only what the model is shown changes. A call is still checked against the tool's own schema, so
//! whatever is left out here is still enforced.

mod count;
mod names;
mod references;
mod repair;
#[cfg(test)]
mod tests;
mod top;

use std::borrow::Cow;

use jangate_config::ApiType;
use serde_json::{Value, json};

pub(super) use self::count::{MAX_OF_ONE_SERVER, keep_within, notice};
pub(super) use self::names::Respelling;

/// The one argument of a tool whose own schema takes no object.
const WRAPPER: &str = "value";

/// What one provider refuses, beyond what all of them do.
#[derive(Debug, Clone, Copy)]
pub(crate) struct ToolRules {
    pub(super) max_tools: usize,
    /// OpenAI refuses some regular expressions.
    has_plain_patterns: bool,
    /// Anthropic refuses some names of arguments.
    has_plain_names: bool,
    /// Google refuses some uses of `$ref` and `required`.
    has_gemini_limits: bool,
}

impl ToolRules {
    /// A router passes tools on to the model's maker, so the model's name counts as well as the API.
    pub(crate) fn of(api: ApiType, model: &str) -> Self {
        let max_tools = match api {
            ApiType::Anthropic => usize::MAX,
            ApiType::Google => 512,
            _ if model.contains("grok") => 200,
            ApiType::Openai | ApiType::OpenaiResponses => 128,
        };
        Self {
            max_tools,
            has_plain_patterns: matches!(api, ApiType::Openai | ApiType::OpenaiResponses),
            has_plain_names: api == ApiType::Anthropic || model.contains("claude"),
            has_gemini_limits: api == ApiType::Google || model.contains("gemini"),
        }
    }

    /// What the model is shown in place of `schema`. `None` if the provider takes it as it is.
    pub(super) fn adapt(self, schema: &Value) -> Option<Value> {
        let mut adapted = match top::as_object(schema) {
            Some(Cow::Borrowed(_))
                if self.respelling(schema).is_none() && repair::is_accepted(schema, self) =>
            {
                return None;
            }
            Some(object) => repair::rewrite(&object, schema, self),
            None => {
                let wrapped = json!({"type": "object", "properties": {WRAPPER: schema}, "required": [WRAPPER]});
                repair::rewrite(&wrapped, schema, self)
            }
        };
        if let Some(respelling) = self.respelling(schema) {
            respelling.apply_to_schema(&mut adapted);
        }
        Some(adapted)
    }

    /// `None` if the model sees each of the schema's arguments under its own name.
    pub(super) fn respelling(self, schema: &Value) -> Option<Respelling> {
        self.has_plain_names.then(|| Respelling::of(&*top::as_object(schema)?)).flatten()
    }
}

/// The arguments for a tool with this `schema`, from those that a model wrote for the adapted one.
pub(super) fn unwrapped(schema: &Value, mut args: Value) -> Value {
    match args.get_mut(WRAPPER) {
        Some(value) if top::as_object(schema).is_none() => value.take(),
        _ => args,
    }
}
