//! Lays a client's `settings` over the operator's.

use std::num::NonZeroU32;

use jangate_config::{ModelSettings, ReasoningEffort};
use jangate_protocol::settings::{self, SessionSettings};

/// `max_tokens` is the operator's limit on spending, so a client can only lower it.
pub(super) fn apply(client: SessionSettings, model: &mut ModelSettings) {
    let SessionSettings { temperature, top_p, max_tokens, reasoning_effort } = client;
    model.overlay(ModelSettings {
        temperature,
        top_p,
        max_tokens: max_tokens.map(NonZeroU32::get).into_iter().chain(model.max_tokens).min(),
        reasoning_effort: reasoning_effort.map(configured_effort),
        ..ModelSettings::default()
    });
}

/// The wire and the config each have this type, since neither crate imports the other.
fn configured_effort(effort: settings::ReasoningEffort) -> ReasoningEffort {
    match effort {
        settings::ReasoningEffort::None => ReasoningEffort::None,
        settings::ReasoningEffort::Minimal => ReasoningEffort::Minimal,
        settings::ReasoningEffort::Low => ReasoningEffort::Low,
        settings::ReasoningEffort::Medium => ReasoningEffort::Medium,
        settings::ReasoningEffort::High => ReasoningEffort::High,
        settings::ReasoningEffort::Xhigh => ReasoningEffort::Xhigh,
        settings::ReasoningEffort::Max => ReasoningEffort::Max,
    }
}
