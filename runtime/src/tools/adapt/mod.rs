//! Fits tools to what a model's provider takes, since one tool that it refuses fails the whole request.
//! No I/O.
//!
//! Only what the model is shown changes. A call is still checked against the tool's own schema, so
//! whatever is left out here is still enforced.

mod arguments;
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

pub(super) use self::arguments::Translation;
use self::arguments::WRAPPER;
pub(super) use self::count::{MAX_OF_ONE_SERVER, keep_within, notice};
use self::names::Respelling;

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

    /// The operator's number replaces the usual one.
    pub(crate) fn with_max_tools(self, max: Option<u32>) -> Self {
        Self { max_tools: max.map_or(self.max_tools, |it| it as usize), ..self }
    }

    /// What the model is shown in place of `schema`. `None` if the provider takes it as it is.
    pub(super) fn adapt(self, schema: &Value) -> Option<Value> {
        let Some(object) = top::as_object(schema) else {
            let wrapped =
                json!({"type": "object", "properties": {WRAPPER: schema}, "required": [WRAPPER]});
            return Some(repair::rewrite(&wrapped, schema, self));
        };
        let respelling = self.respelling(&object);
        let has_plain_top = matches!(object, Cow::Borrowed(_)) && respelling.is_none();
        if has_plain_top && repair::is_accepted(schema, self) {
            return None;
        }
        let mut adapted = repair::rewrite(&object, schema, self);
        if let Some(respelling) = respelling {
            respelling.apply_to_schema(&mut adapted);
        }
        Some(adapted)
    }

    /// `None` if the model writes arguments just as `schema` declares them.
    pub(super) fn translation(self, schema: &Value) -> Option<Translation> {
        match top::as_object(schema) {
            Some(object) => self.respelling(&object).map(Translation::Respelled),
            None => Some(Translation::Wrapped),
        }
    }

    fn respelling(self, object: &Value) -> Option<Respelling> {
        self.has_plain_names.then(|| Respelling::of(object)).flatten()
    }
}
