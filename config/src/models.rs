//! How a model is asked: sampling, reasoning, and the sizes that it takes.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// The settings of one model. One that is `None` is left to the provider.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct ModelSettings {
    pub temperature: Option<f64>,
    pub top_p: Option<f64>,
    /// The most model tokens in one reply, its reasoning included.
    pub max_tokens: Option<u32>,
    pub reasoning_effort: Option<ReasoningEffort>,
    pub context_window: Option<u32>,
    /// Merged into each request as it is.
    pub extra: Map<String, Value>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum ReasoningEffort {
    None,
    Minimal,
    Low,
    Medium,
    High,
    Xhigh,
    Max,
}
