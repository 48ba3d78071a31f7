//! Applies a model's quirks to a request.

use jangate_config::ReasoningEffort as Effort;
use jangate_protocol::event::Message;

use super::Quirk::{self, *};
use super::effort_name;
use crate::provider::error::explain;
use crate::provider::{ErrorKind, Model, ProviderError, Request};

/// The efforts at which a model reasons, from the least.
const EFFORTS: [Effort; 6] =
    [Effort::Minimal, Effort::Low, Effort::Medium, Effort::High, Effort::Xhigh, Effort::Max];

/// Returns a notice for each setting that was asked for and is not sent as it was.
pub(super) fn adapt(
    quirks: &[Quirk],
    model: &Model,
    is_chat: bool,
    request: &mut Request,
) -> Result<Vec<String>, ProviderError> {
    let has = |quirk| quirks.contains(&quirk);
    let mut notices = Vec::new();
    let mut notice = |text: &str| notices.push(format!("The model `{}` {text}.", model.id));
    if has(MaxCompletionTokens) {
        request.max_tokens_field = "max_completion_tokens";
    }
    if is_chat && has(NeedsReasoningContent) && !has(NoAddedReasoningContent) {
        for message in &mut request.prompt.messages {
            if let Message::Assistant { extra, .. } = message {
                extra.entry("reasoning_content").or_insert("".into());
            }
        }
    }

    let asked = request.settings.reasoning_effort;
    let mut effort =
        asked.filter(|_| !has(NoEffort)).and_then(|it| nearest(it, |it| !has(Lacks(it))));
    let has_chat_tools = is_chat && !request.tools.is_empty();
    let can_stop_reasoning = !has(NoEffort) && !has(Lacks(Effort::None));
    let refuses_tools = has_chat_tools
        && has(NoChatToolsWhileReasoning)
        && effort.map_or(has(ChatToolsNeedExplicitNone), |it| it != Effort::None);
    if refuses_tools && !can_stop_reasoning {
        let (kind, why) = (ErrorKind::NeedsResponses, "it takes no tools on chat completions");
        return Err(ProviderError::new(kind, explain(kind, &model.provider, &model.id, why, None)));
    }
    if refuses_tools && asked.is_some() {
        effort = Some(Effort::None);
        notice(&format!(
            "cannot reason with tools on chat completions, so its reasoning_effort is none. For both, \
             the operator can set providers.{}.api_type = \"openai-responses\"",
            model.provider
        ));
    } else if let Some(asked) = asked.filter(|_| effort != asked).map(effort_name) {
        let instead =
            effort.map_or("that is left out".into(), |it| format!("it gets {}", effort_name(it)));
        notice(&format!("does not take the reasoning_effort {asked}, so {instead}"));
    }
    if has_chat_tools && has(ChatToolsNeedExplicitNone) && can_stop_reasoning {
        effort.get_or_insert(Effort::None);
    }

    let settings = &mut request.settings;
    settings.reasoning_effort = effort;
    let is_reasoning = effort.map_or(has(ReasonsByDefault), |it| it != Effort::None);
    for (name, value, refused) in [
        ("temperature", &mut settings.temperature, NoTemperature),
        ("top_p", &mut settings.top_p, NoTopP),
    ] {
        if (has(refused) || is_reasoning && has(NoSamplingWhileReasoning)) && value.take().is_some()
        {
            let when = if has(refused) { "" } else { " while it reasons" };
            notice(&format!("does not take {name}{when}, so that is left out"));
        }
    }
    if has(NoTemperatureAboveOne) && settings.temperature.is_some_and(|it| it > 1.0) {
        settings.temperature = Some(1.0);
        notice("does not take a temperature above 1, so it gets 1");
    }
    if has(NoTopPWithTemperature)
        && settings.temperature.is_some()
        && settings.top_p.take().is_some()
    {
        notice("does not take top_p beside temperature, so top_p is left out");
    }
    Ok(notices)
}

/// The effort itself, or else the next one towards `medium`, or else any other that reasons.
fn nearest(asked: Effort, is_taken: impl Fn(Effort) -> bool) -> Option<Effort> {
    let (lower, higher) = EFFORTS.split_at(EFFORTS.iter().position(|it| *it == asked).unwrap_or(0));
    let down = lower.iter().rev().copied().find(|it| is_taken(*it));
    let up = higher.iter().copied().find(|it| is_taken(*it));
    match asked {
        _ if is_taken(asked) => Some(asked),
        Effort::High | Effort::Xhigh | Effort::Max => down.or(up),
        _ => up.or(down),
    }
}
