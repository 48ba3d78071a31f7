//! What differs between Claude's generations in how a request is written.

use jangate_config::ReasoningEffort;
use serde_json::{Value, json};

use crate::provider::quirks::{Family, Version};

const SMALLEST_BUDGET: u32 = 1024;

#[derive(Clone, Copy)]
pub(super) enum Generation {
    Claude(Version),
    DeepSeek,
    /// Another maker's model, or a proxy's own name for one of Claude's.
    Unknown,
}

/// The `thinking` and `output_config.effort` of a request.
#[derive(Default)]
pub(super) struct Reasoning {
    pub(super) thinking: Option<Value>,
    pub(super) effort: Option<ReasoningEffort>,
}

impl Generation {
    pub(super) fn of(model: &str) -> Self {
        match Family::of(model) {
            Family::Claude(version) => Self::Claude(version),
            _ if model.to_lowercase().contains("deepseek") => Self::DeepSeek,
            _ => Self::Unknown,
        }
    }

    fn is_claude_since(self, first: Version) -> bool {
        matches!(self, Self::Claude(version) if version >= first)
    }

    /// Thinking spends `max_tokens` too. Each value is within the ceiling of every model that gets it.
    pub(super) fn default_max_tokens(self) -> u32 {
        match self {
            _ if self.is_claude_since(Version(4, 6)) => 64_000,
            _ if self.is_claude_since(Version(3, 7)) => 32_000,
            Self::Claude(version) if version < Version(3, 5) => 4096,
            _ => 8192,
        }
    }

    /// Whether it may refuse thinking after a change to what came before.
    pub(super) fn binds_thinking(self) -> bool {
        self.is_claude_since(Version(5, 1)) || matches!(self, Self::Unknown)
    }

    /// Models with a context of a million tokens take more.
    pub(super) fn max_images(self) -> usize {
        if self.is_claude_since(Version(4, 6)) { 600 } else { 100 }
    }

    /// `may_start_thinking` is false within a tool loop that began without thinking. A model that thinks
    /// by a budget cannot start there.
    pub(super) fn reasoning(
        self,
        effort: ReasoningEffort,
        max_tokens: u32,
        may_start_thinking: bool,
    ) -> Reasoning {
        let budget = match effort {
            ReasoningEffort::None => {
                return Reasoning { thinking: Some(json!({"type": "disabled"})), effort: None };
            }
            ReasoningEffort::Minimal => SMALLEST_BUDGET,
            ReasoningEffort::Low => 2048,
            ReasoningEffort::Medium => 8192,
            ReasoningEffort::High => 16_384,
            ReasoningEffort::Xhigh | ReasoningEffort::Max => 24_000,
        };
        // A quarter of the reply is kept for the answer.
        let budget = budget.min(max_tokens / 4 * 3).max(SMALLEST_BUDGET);
        let by_budget = (may_start_thinking && budget < max_tokens)
            .then(|| json!({"type": "enabled", "budget_tokens": budget}));
        let effort = Some(effort);
        match self {
            // Without `display`, newer models send their thinking with no text to show.
            _ if self.is_claude_since(Version(4, 6)) => Reasoning {
                thinking: Some(json!({"type": "adaptive", "display": "summarized"})),
                effort,
            },
            // It ignores the budget, and reads the effort.
            Self::DeepSeek => Reasoning { thinking: by_budget, effort },
            Self::Claude(_) | Self::Unknown => Reasoning { thinking: by_budget, effort: None },
        }
    }
}
