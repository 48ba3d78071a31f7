//! The flags with which `chat` and `agent run` give a session's `settings`.

use jangate_protocol::settings::SessionSettings;
use serde_json::{Value, json};

// Each field holds only its own setting. It is read as the wire reads it, so the rules are the same.
#[derive(clap::Args)]
pub(crate) struct SettingFlags {
    /// How random the replies are, from 0 to 2
    #[arg(long, value_name = "T", value_parser = |text: &str| read("temperature", text))]
    temperature: Option<SessionSettings>,
    /// The share of probability that is sampled from, from 0 to 1
    #[arg(long, value_name = "P", value_parser = |text: &str| read("topP", text))]
    top_p: Option<SessionSettings>,
    /// The most model tokens in one reply, if that is below the config's limit
    #[arg(long, value_name = "N", value_parser = |text: &str| read("maxTokens", text))]
    max_tokens: Option<SessionSettings>,
    /// none, minimal, low, medium, high, xhigh or max
    #[arg(long, value_name = "EFFORT", value_parser = |text: &str| read("reasoningEffort", text))]
    reasoning_effort: Option<SessionSettings>,
}

impl SettingFlags {
    /// `None` if no flag was given.
    pub(crate) fn into_settings(self) -> Option<SessionSettings> {
        let settings = SessionSettings {
            temperature: self.temperature.and_then(|it| it.temperature),
            top_p: self.top_p.and_then(|it| it.top_p),
            max_tokens: self.max_tokens.and_then(|it| it.max_tokens),
            reasoning_effort: self.reasoning_effort.and_then(|it| it.reasoning_effort),
        };
        (!settings.is_empty()).then_some(settings)
    }
}

fn read(key: &str, text: &str) -> serde_json::Result<SessionSettings> {
    // Tried in this order, since JSON has no `.5`, and `5.0` is no whole number.
    let number = text.parse::<u64>().ok().map(Value::from);
    let number =
        number.or_else(|| serde_json::Number::from_f64(text.parse().ok()?).map(Value::from));
    serde_json::from_value(json!({key: number.unwrap_or_else(|| text.into())}))
}
