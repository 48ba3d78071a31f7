//! How much a model thinks. Gemini 2.5 takes a number of model tokens, and later ones a level.

use jangate_config::ReasoningEffort;
use serde_json::{Value, json};

use crate::provider::quirks::{Family, Version};

/// A name without a version, such as `gemini-flash-latest`, is taken to be a new model.
pub(super) fn is_before_3(model: &str) -> bool {
    matches!(Family::of(model), Family::Gemini(version) if version < Version(3, 0))
}

/// A model that does not think refuses any `thinkingConfig`, even one that only asks for its thoughts.
pub(super) fn config(model: &str, effort: Option<ReasoningEffort>) -> Option<Value> {
    let Some(effort) = effort else {
        return thinks_unasked(model).then(|| json!({"includeThoughts": true}));
    };
    let (key, amount) = if is_before_3(model) {
        ("thinkingBudget", json!(most_tokens(model, effort)))
    } else {
        ("thinkingLevel", json!(level(model, effort)))
    };
    Some(json!({key: amount, "includeThoughts": effort != ReasoningEffort::None}))
}

fn thinks_unasked(model: &str) -> bool {
    let writes_text = !model.contains("-image") && !model.contains("-tts");
    writes_text
        && match Family::of(model) {
            Family::Gemini(Version(2, 5)) => !model.contains("-lite"),
            Family::Gemini(version) => version > Version(2, 5),
            _ => model.contains("gemini-") && model.ends_with("-latest"),
        }
}

fn most_tokens(model: &str, effort: ReasoningEffort) -> u32 {
    let is_pro = model.contains("-pro");
    match effort {
        ReasoningEffort::None => 0,
        // The least that Flash-Lite takes.
        ReasoningEffort::Minimal => 512,
        ReasoningEffort::Low => 1024,
        ReasoningEffort::Medium => 8192,
        ReasoningEffort::Xhigh | ReasoningEffort::Max if is_pro => 32_768,
        ReasoningEffort::High | ReasoningEffort::Xhigh | ReasoningEffort::Max => 24_576,
    }
}

fn level(model: &str, effort: ReasoningEffort) -> &'static str {
    // `quirks` has replaced this effort for the versions that lack it, but cannot judge an alias.
    let has_minimal = matches!(Family::of(model), Family::Gemini(_));
    let has_xhigh = ["gemini-4-hydrogen", "gemini-4-neon"].iter().any(|it| model.contains(it));
    match effort {
        ReasoningEffort::None | ReasoningEffort::Minimal if has_minimal => "MINIMAL",
        ReasoningEffort::None | ReasoningEffort::Minimal | ReasoningEffort::Low => "LOW",
        ReasoningEffort::Medium => "MEDIUM",
        ReasoningEffort::Xhigh | ReasoningEffort::Max if has_xhigh => "XHIGH",
        ReasoningEffort::High | ReasoningEffort::Xhigh | ReasoningEffort::Max => "HIGH",
    }
}

#[cfg(test)]
mod tests {
    use super::ReasoningEffort as Effort;
    use super::*;

    #[test]
    fn an_effort_becomes_the_nearest_that_the_model_takes() {
        for (model, effort, key, amount) in [
            ("gemini-2.5-flash", Effort::None, "thinkingBudget", json!(0)),
            ("gemini-2.5-flash", Effort::Max, "thinkingBudget", json!(24_576)),
            ("models/gemini-2.5-pro", Effort::Max, "thinkingBudget", json!(32_768)),
            ("gemini-3-flash-preview", Effort::None, "thinkingLevel", json!("MINIMAL")),
            ("gemini-pro-latest", Effort::Minimal, "thinkingLevel", json!("LOW")),
            ("gemini-flash-latest", Effort::Medium, "thinkingLevel", json!("MEDIUM")),
            ("gemini-4-carbon", Effort::Max, "thinkingLevel", json!("HIGH")),
            ("gemini-4-neon", Effort::Max, "thinkingLevel", json!("XHIGH")),
        ] {
            let expected = json!({key: amount, "includeThoughts": effort != Effort::None});
            assert_eq!(config(model, Some(effort)), Some(expected), "{model}");
        }
    }

    #[test]
    fn only_a_model_that_thinks_is_asked_for_its_thoughts() {
        for model in ["gemini-2.5-pro", "gemini-3.5-flash-lite", "gemini-pro-latest"] {
            assert_eq!(config(model, None), Some(json!({"includeThoughts": true})), "{model}");
        }
        for model in ["gemini-2.0-flash", "gemini-2.5-flash-lite", "gemma-3-27b-it", "m"] {
            assert_eq!(config(model, None), None, "{model}");
        }
    }
}
