//! The `settings` with which a client has its session's model asked.

use std::fmt;
use std::num::NonZeroU32;

use serde::de::{self, Deserializer, MapAccess};
use serde::{Deserialize, Serialize};

/// One that is left out has the operator's value, or else the provider's.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct SessionSettings {
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(test, schemars(range(min = 0, max = 2)))]
    pub temperature: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(test, schemars(range(min = 0, max = 1)))]
    pub top_p: Option<f64>,
    /// The most model tokens in one reply, if that is below the operator's limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_tokens: Option<NonZeroU32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reasoning_effort: Option<ReasoningEffort>,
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

impl SessionSettings {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

// Not derived, since serde would also read a list, by position.
impl<'de> Deserialize<'de> for SessionSettings {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(SettingsVisitor)
    }
}

struct SettingsVisitor;

impl<'de> de::Visitor<'de> for SettingsVisitor {
    type Value = SessionSettings;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<SessionSettings, A::Error> {
        #[derive(Deserialize)]
        #[serde(field_identifier, rename_all = "camelCase")]
        enum Key {
            Temperature,
            TopP,
            MaxTokens,
            ReasoningEffort,
        }
        let mut settings = SessionSettings::default();
        while let Some(key) = map.next_key()? {
            match key {
                Key::Temperature => settings.temperature = map.next_value::<UpTo<2>>()?.0,
                Key::TopP => settings.top_p = map.next_value::<UpTo<1>>()?.0,
                Key::MaxTokens => settings.max_tokens = map.next_value::<TokenCount>()?.0,
                Key::ReasoningEffort => settings.reasoning_effort = map.next_value()?,
            }
        }
        Ok(settings)
    }
}

/// A number from 0 to `MAX`, or null.
struct UpTo<const MAX: u8>(Option<f64>);

impl<'de, const MAX: u8> Deserialize<'de> for UpTo<MAX> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Option::<f64>::deserialize(deserializer) {
            Ok(it) if it.is_none_or(|number| (0.0..=MAX.into()).contains(&number)) => Ok(Self(it)),
            _ => Err(de::Error::custom(format_args!("expected a number from 0 to {MAX}"))),
        }
    }
}

struct TokenCount(Option<NonZeroU32>);

impl<'de> Deserialize<'de> for TokenCount {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Option::deserialize(deserializer).map(Self).map_err(|_| {
            de::Error::custom(format_args!("expected a whole number from 1 to {}", u32::MAX))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::json;

    #[test]
    fn what_is_written_is_read_back_and_a_null_is_left_out() {
        let all = r#"{"temperature":2.0,"topP":0.0,"maxTokens":1,"reasoningEffort":"xhigh"}"#;
        let nulls = r#"{"temperature":null,"topP":null,"maxTokens":null,"reasoningEffort":null}"#;
        for (given, written) in [(all, all), (nulls, "{}"), (r#"{"topP":1}"#, r#"{"topP":1.0}"#)] {
            let settings: SessionSettings = json::read(given, 9).unwrap();
            assert_eq!(serde_json::to_string(&settings).unwrap(), written);
        }
    }

    #[test]
    fn an_error_names_the_setting_and_what_it_takes() {
        for (given, error) in [
            (r#"{"temperature":2.01}"#, "temperature: expected a number from 0 to 2"),
            (r#"{"temperature":"1"}"#, "temperature: expected a number from 0 to 2"),
            (r#"{"topP":-0.1}"#, "topP: expected a number from 0 to 1"),
            (r#"{"maxTokens":0}"#, "maxTokens: expected a whole number"),
            (r#"{"maxTokens":1.5}"#, "maxTokens: expected a whole number"),
            (r#"{"reasoningEffort":"huge"}"#, "reasoningEffort: unknown variant `huge`"),
            (r#"{"top_p":1}"#, "unknown field `top_p`, expected one of `temperature`, `topP`"),
            ("[1,1,1,null]", "expected an object"),
        ] {
            let got = json::read::<SessionSettings>(given, 9).unwrap_err();
            assert!(got.contains(error), "{got}");
        }
    }
}
