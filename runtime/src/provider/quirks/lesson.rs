//! What a refused setting shows about a model.

use jangate_config::ReasoningEffort as Effort;

use super::Quirk::{self, *};
use super::effort_name;
use crate::provider::error::Blamed;
use crate::provider::{ErrorKind, ProviderError, Request};

/// Phrases which say that a model takes no such setting, and not that one value is out of range.
const NOT_TAKEN: [&str; 8] = [
    "unsupported",
    "not support",
    "deprecated",
    "not permitted",
    "not allowed",
    "unrecognized",
    "unknown",
    "only be set to 1",
];

/// The little of a request that is needed to understand its refusal.
pub(super) struct Sent {
    has_temperature: bool,
    has_top_p: bool,
    has_chat_max_tokens: bool,
    has_chat_tools: bool,
    effort: Option<Effort>,
}

impl Sent {
    pub(super) fn of(request: &Request, is_chat: bool) -> Self {
        let settings = &request.settings;
        Self {
            has_temperature: settings.temperature.is_some(),
            has_top_p: settings.top_p.is_some(),
            has_chat_max_tokens: is_chat && settings.max_tokens.is_some(),
            has_chat_tools: is_chat && !request.tools.is_empty(),
            effort: settings.reasoning_effort,
        }
    }

    /// A limit on a reply's length is never dropped, since it bounds what the reply can cost.
    pub(super) fn lessons(&self, applied: &[Quirk], error: &ProviderError) -> Vec<Quirk> {
        let Some(report) = &error.report else { return Vec::new() };
        let is_not_taken = report.mentions(&NOT_TAKEN);
        if applied.contains(&NeedsReasoningContent)
            && is_not_taken
            && report.names("reasoning_content")
        {
            return vec![NoAddedReasoningContent];
        }
        let ErrorKind::SettingRefused(blamed) = error.kind else { return Vec::new() };
        let has_both = self.has_temperature && self.has_top_p;
        match (blamed, self.effort) {
            (Blamed::Temperature | Blamed::TopP, _) if has_both && report.names("both") => {
                vec![NoTopPWithTemperature]
            }
            (Blamed::Temperature, _) if self.has_temperature && is_not_taken => vec![NoTemperature],
            (Blamed::TopP, _) if self.has_top_p && is_not_taken => vec![NoTopP],
            (Blamed::MaxTokens, _)
                if self.has_chat_max_tokens
                    && is_not_taken
                    && report.names("max_completion_tokens") =>
            {
                vec![MaxCompletionTokens]
            }
            (Blamed::Effort, effort) if self.has_chat_tools && report.names("tools") => {
                match effort {
                    None => vec![NoChatToolsWhileReasoning, ChatToolsNeedExplicitNone],
                    Some(Effort::None) => vec![
                        NoChatToolsWhileReasoning,
                        ChatToolsNeedExplicitNone,
                        Lacks(Effort::None),
                    ],
                    Some(_) => vec![NoChatToolsWhileReasoning],
                }
            }
            (Blamed::Effort, Some(effort))
                if effort == Effort::None
                    || report.mentions(&["unsupported_value"])
                    || report.names(&effort_name(effort)) =>
            {
                vec![Lacks(effort)]
            }
            (Blamed::Effort, Some(_)) => vec![NoEffort],
            _ => Vec::new(),
        }
    }
}
