//! A provider's own count of a request, in any API's words.

use jangate_config::Tokens;
use jangate_protocol::event::Cost;
use jangate_protocol::json;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::api::Api;

/// Far above any context, so that a provider's wild figure cannot overflow a total.
const MAX_TOKENS: u64 = 1 << 32;
const MAX_DOLLARS: f64 = 100_000.0;

/// A count that is missing is 0.
pub(super) struct Report {
    /// Its `output` is 0.
    pub(super) prompt: Tokens,
    pub(super) output: u64,
    pub(super) total: u64,
    pub(super) cost: Option<Cost>,
    /// It comes before any output.
    pub(super) is_opening: bool,
}

/// The places where usage can be. Anywhere else, a model or a client may have written it.
#[derive(Deserialize)]
struct Places<'a> {
    #[serde(borrow, alias = "usageMetadata")]
    usage: Option<&'a RawValue>,
    message: Option<&'a RawValue>,
    response: Option<&'a RawValue>,
    x_groq: Option<&'a RawValue>,
    /// Moonshot's is in the first of these.
    choices: Option<&'a RawValue>,
}

fn usage_in(object: &RawValue) -> Option<&RawValue> {
    serde_json::from_str::<Places>(object.get()).ok()?.usage
}

impl Report {
    pub(super) fn find(json: &[u8], api: Api) -> Option<Self> {
        let text = String::from_utf8_lossy(json);
        let Places { usage, message, response, x_groq, choices } =
            serde_json::from_str(&text).ok()?;
        let first_choice =
            || serde_json::from_str::<Vec<&RawValue>>(choices?.get()).ok()?.first().copied();
        let is_opening = usage.is_none() && message.is_some();
        let usage =
            usage.or_else(|| usage_in(message.or(response).or(x_groq).or_else(first_choice)?))?;
        Some(Self { is_opening, ..Self::read(&json::tree(usage.get()).ok()?, api) })
    }

    fn read(usage: &Value, api: Api) -> Self {
        let count = |pointers: &[&str]| {
            let counts = pointers.iter().filter_map(|it| usage.pointer(it)?.as_f64());
            counts.map(|count| (count as u64).min(MAX_TOKENS)).max().unwrap_or(0)
        };
        let input = count(&["/prompt_tokens", "/input_tokens", "/promptTokenCount"])
            + count(&["/toolUsePromptTokenCount"]);
        let cached = count(&[
            "/prompt_tokens_details/cached_tokens",
            "/input_tokens_details/cached_tokens",
            "/prompt_cache_hit_tokens",
            "/cache_read_input_tokens",
            "/cachedContentTokenCount",
        ]);
        let written = count(&[
            "/prompt_tokens_details/cache_write_tokens",
            "/input_tokens_details/cache_write_tokens",
            "/cache_creation_input_tokens",
        ]);
        // Only Anthropic leaves the cached tokens out of its count of the input.
        let all = if api == Api::Messages { input + cached + written } else { input };
        let (cached_input, written) = (cached.min(all), written.min(all.saturating_sub(cached)));
        let cache_write_1h = count(&["/cache_creation/ephemeral_1h_input_tokens"]).min(written);
        let dollars =
            ["/cost", "/cost/total_cost"].iter().find_map(|it| usage.pointer(it)?.as_f64());
        Self {
            prompt: Tokens {
                input: all - cached_input - written,
                cached_input,
                cache_write: written - cache_write_1h,
                cache_write_1h,
                output: 0,
            },
            output: count(&["/completion_tokens", "/output_tokens", "/candidatesTokenCount"])
                + count(&["/thoughtsTokenCount"]),
            total: count(&["/total_tokens", "/totalTokenCount"]),
            cost: dollars.filter(|it| *it >= 0.0).map(|it| it.min(MAX_DOLLARS).into()),
            is_opening: false,
        }
    }
}
