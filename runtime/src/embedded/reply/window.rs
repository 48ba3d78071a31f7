//! Whether a request fits the model's context window, judged by what its provider last counted.

use jangate_config::ModelSettings;
use jangate_protocol::event::Message;

use super::request::Question;
use super::token_estimate;
use crate::history::{Entry, History, PromptSize};
use crate::provider::Model;

/// Added to both sides of the ratio of reported to estimated tokens. A short prompt is mostly the
/// provider's own template, and says little about its tokeniser.
const RATIO_DAMPING: usize = 1000;
/// One part in this many of the window is left for the estimate's errors.
const MARGIN: usize = 50;

#[derive(Clone, Copy)]
pub(super) struct Window {
    /// The most model tokens that a prompt should have.
    for_prompt: usize,
    /// The last request that this model counted.
    last: Option<PromptSize>,
    has_images: bool,
}

impl Window {
    /// `None` unless it is configured, or the server has shown it by cutting a prompt.
    pub(super) fn of(model: &Model, history: &History) -> Option<Self> {
        let name = Some(model.name());
        let answers = || history.entries.iter().rev().filter_map(Entry::answer);
        let newest = history.uncovered().iter().rev().find_map(Entry::answer);
        let observed = newest.filter(|it| it.author == name).and_then(|it| it.prompt_cut_to);
        let observed = observed.and_then(|tokens| u32::try_from(tokens).ok());
        let context_window = model.settings.context_window.into_iter().chain(observed).min();
        let max_tokens = model.settings.max_tokens;
        let reply = ModelSettings { context_window, max_tokens, ..ModelSettings::default() };
        let (all, reply) = (context_window? as usize, reply.room_for_reply()? as usize);
        Some(Self {
            for_prompt: all.saturating_sub(reply + all / MARGIN),
            last: answers().filter(|it| it.author == name).find_map(|it| it.prompt_size),
            has_images: model.settings.takes_images(),
        })
    }

    #[cfg(test)]
    pub(super) fn for_prompt(for_prompt: usize) -> Self {
        Self { for_prompt, last: None, has_images: true }
    }

    /// The request's size before any correction.
    pub(super) fn estimate(&self, question: &Question) -> usize {
        token_estimate::of_tools(&question.tools) + self.of_messages(&question.prompt.messages)
    }

    /// What the provider has counted already is taken at its count. Only the rest is estimated.
    pub(super) fn fits(&self, question: &Question) -> bool {
        let estimate = self.estimate(question);
        let Some(last) = self.last else { return estimate <= self.for_prompt };
        let messages = &question.prompt.messages;
        let answer = messages.iter().rposition(|it| matches!(it, Message::Assistant { .. }));
        let since_answer = self.of_messages(&messages[answer.unwrap_or(0)..]);
        let counted = last.estimated.min(estimate - since_answer);
        let known = counted.saturating_mul(last.reported) / last.estimated.max(1);
        let new = (estimate - counted) * self.percent() / 100;
        known.saturating_add(new) <= self.for_prompt
    }

    /// Whether the tools and the system prompt alone leave any room. No summary shortens those.
    pub(super) fn has_room_for_history(&self, question: &Question) -> bool {
        let system = question.prompt.messages.get(..1).unwrap_or_default();
        token_estimate::of_tools(&question.tools) + self.of_messages(system) < self.for_new_text()
    }

    /// `for_prompt`, in estimated tokens of text that the provider has not counted.
    pub(super) fn for_new_text(&self) -> usize {
        self.for_prompt * 100 / self.percent()
    }

    pub(super) fn of_entry(&self, entry: &Entry) -> usize {
        token_estimate::of_entry(entry, self.has_images)
    }

    /// New text's likely size, in percent of its estimate. It may be denser than all before it, so
    /// an estimate that was too high is not corrected downwards.
    fn percent(&self) -> usize {
        let Some(PromptSize { reported, estimated }) = self.last else { return 100 };
        let damped = |tokens: usize| tokens.saturating_add(RATIO_DAMPING);
        (damped(reported).saturating_mul(100) / damped(estimated)).clamp(100, 1000)
    }

    fn of_messages(&self, messages: &[Message]) -> usize {
        messages.iter().map(|it| token_estimate::of_message(it, self.has_images)).sum()
    }
}
