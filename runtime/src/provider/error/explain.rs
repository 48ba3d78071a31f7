//! Words a provider's refusal: what happened, for a user, and what to change, for an operator.

use std::time::Duration;

use super::ErrorKind;

/// `said` is the provider's own status and message, with its keys masked.
pub(in crate::provider) fn explain(
    kind: ErrorKind,
    provider: &str,
    model: &str,
    said: &str,
    wait: Option<Duration>,
) -> String {
    let text = match kind {
        ErrorKind::KeyRefused => {
            // OpenAI quotes both ends of a wrong key, with stars between them.
            let words =
                said.split(' ').map(|word| if word.contains("***") { "[secret]" } else { word });
            format!(
                "it refused the API key ({}). The operator has to correct providers.{provider}.api_key, or the \
                 variable or file that holds the key",
                words.collect::<Vec<_>>().join(" ")
            )
        }
        ErrorKind::OutOfCredit => format!(
            "the account's credit or quota is spent ({said}). The operator has to add credit or raise the limit there"
        ),
        ErrorKind::Account => {
            format!(
                "the account may not make this request ({said}). The operator has to check its permissions there"
            )
        }
        ErrorKind::UnknownModel => format!(
            "the model `{model}` is unknown, retired or closed to this account ({said}). Choose another, or have \
             the operator change the profile's `model`"
        ),
        ErrorKind::NeedsResponses => format!(
            "the model `{model}` needs the Responses API ({said}). The operator has to set \
             providers.{provider}.api_type = \"openai-responses\""
        ),
        ErrorKind::SettingRefused(_) => format!(
            "it refused a setting ({said}). Change that in the request's `settings`, or have the operator change \
             [models.\"{provider}/{model}\"]"
        ),
        ErrorKind::ToolsRefused => format!(
            "it refused the tools ({said}). Offer fewer or simpler tools, or choose a model that takes them"
        ),
        ErrorKind::RateLimited => {
            let when = wait.map_or_else(
                || "later".into(),
                |wait| {
                    let seconds = wait.as_secs_f64().ceil().max(1.0) as u64;
                    format!("in {}", humantime::format_duration(Duration::from_secs(seconds)))
                },
            );
            format!("its rate limit was reached ({said}). Try again {when}")
        }
        ErrorKind::Unusable => {
            format!(
                "{said}. The operator has to check base_url and api_type under [providers.{provider}]"
            )
        }
        _ => said.into(),
    };
    format!("provider `{provider}`: {text}")
}
