//! What a model takes, for every API. No I/O.
//!
//! Its name gives a first answer, and each refusal of a setting adds to that. A request is adapted
//! before an API writes it, so no API judges a setting.

mod adapt;
mod family;
mod lesson;

use std::collections::{HashMap, HashSet};
use std::sync::{Mutex, PoisonError};

use jangate_config::{ApiType, ReasoningEffort};

pub(super) use self::family::{Family, Version};
use self::lesson::Sent;
use super::{Model, ProviderError, Request};

/// Clients can name any model.
const MAX_MODELS: usize = 256;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Quirk {
    NoTemperature,
    NoTemperatureAboveOne,
    NoTopP,
    NoTopPWithTemperature,
    NoSamplingWhileReasoning,
    /// It reasons when no effort is set.
    ReasonsByDefault,
    NoEffort,
    Lacks(ReasoningEffort),
    /// On chat completions it takes tools only with the effort `none`, or with no effort set.
    NoChatToolsWhileReasoning,
    /// There it does not take tools with no effort set, either.
    ChatToolsNeedExplicitNone,
    /// On chat completions, that is its name for `max_tokens`.
    MaxCompletionTokens,
    /// On chat completions it wants `reasoning_content` on every answer, even before it has written one.
    NeedsReasoningContent,
    /// The server that runs such a model refuses that field.
    NoAddedReasoningContent,
}

/// What this process has found out about each model.
#[derive(Default)]
pub(crate) struct Quirks(Mutex<HashMap<String, Findings>>);

#[derive(Default)]
struct Findings {
    learned: Vec<Quirk>,
    notices_given: HashSet<String>,
}

/// What [`Quirks::adapt`] did to a request.
pub(crate) struct Adapted {
    /// Tells the user of each setting that was changed, unless they have been told before.
    pub(crate) notices: Vec<String>,
    applied: Vec<Quirk>,
    sent: Sent,
}

impl Quirks {
    /// Changes the request's settings to what the model takes. Fails if no settings would do.
    pub(crate) fn adapt(
        &self,
        model: &Model,
        request: &mut Request,
    ) -> Result<Adapted, ProviderError> {
        let mut applied = family::quirks_of(&model.id);
        self.with(model, |findings| applied.extend(&findings.learned));
        let is_chat = model.configured_api() == ApiType::Openai;
        let mut notices = adapt::adapt(&applied, model, is_chat, request)?;
        self.with(model, |it| notices.retain(|text| it.notices_given.insert(text.clone())));
        Ok(Adapted { notices, applied, sent: Sent::of(request, is_chat) })
    }

    /// Learns from the refusal of a request. Returns whether the next one will differ from it.
    pub(crate) fn learn(&self, model: &Model, adapted: &Adapted, error: &ProviderError) -> bool {
        let lessons = adapted.sent.lessons(&adapted.applied, error);
        let is_news = lessons.iter().any(|quirk| !adapted.applied.contains(quirk));
        self.with(model, |findings| {
            findings.learned.retain(|quirk| !lessons.contains(quirk));
            findings.learned.extend(lessons);
        });
        is_news
    }

    fn with(&self, model: &Model, work: impl FnOnce(&mut Findings)) {
        let mut by_model = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if by_model.len() > MAX_MODELS {
            by_model.clear();
        }
        work(by_model.entry(model.name()).or_default());
    }
}

fn effort_name(effort: ReasoningEffort) -> String {
    serde_json::json!(effort).as_str().unwrap_or_default().to_owned()
}
