//! What a provider says of a failure, read from any API's error body or error event.

use std::time::Duration;

use jangate_protocol::json;
use serde_json::Value;

/// No real wait is written longer, and `humantime` panics on some longer texts.
const MAX_WAIT_BYTES: usize = 20;

#[derive(Debug, Clone, Default, PartialEq)]
pub(in crate::provider) struct Report {
    pub(in crate::provider) message: String,
    /// A `code` that is an HTTP status, as Google, OpenRouter and llama-server give it.
    pub(super) status: Option<u16>,
    /// Every name that it has for the error, in lower case: `code`, `type`, and Google's `status` and `reason`.
    pub(super) codes: Vec<String>,
    /// The path of the request's field that it refuses.
    pub(super) param: Option<String>,
    pub(in crate::provider) retry_after: Option<Duration>,
    /// Google's quota is for a whole day, or is zero. It suggests a short wait all the same.
    pub(super) is_quota_spent: bool,
    /// A proxy or a web site answered. Its words, such as `image/png`, are not about the request.
    is_web_page: bool,
}

impl Report {
    /// A body with no message that can be found is itself the message.
    pub(in crate::provider) fn read(body: &[u8]) -> Self {
        let body = String::from_utf8_lossy(body);
        if let Some(title) = page_title(&body) {
            return Self { message: title.into(), is_web_page: true, ..Self::default() };
        }
        let (outer, raw) = Self::read_one(&body);
        // OpenRouter's own message says nothing, and the error of the provider behind it is a string.
        let Some((inner, _)) = raw.map(|raw| Self::read_one(&raw)) else { return outer };
        Self {
            message: format!("{}: {}", outer.message, inner.message),
            status: outer.status.or(inner.status),
            codes: [outer.codes, inner.codes].concat(),
            ..inner
        }
    }

    /// Also returns OpenRouter's `metadata.raw`.
    fn read_one(body: &str) -> (Self, Option<String>) {
        let text = json::repaired(body.into());
        let root = json::tree(&text).unwrap_or_default();
        let mut places = ["/error", "/0/error", "/response/error"].into_iter();
        let error =
            places.find_map(|it| root.pointer(it).filter(|it| it.is_object())).unwrap_or(&root);
        let details = || items(&error["details"]);

        let invalid = invalid_field(error);
        let said = [&error["message"], &error["error"], &error["detail"]]
            .into_iter()
            .find_map(Value::as_str);
        let message = match (&invalid, said) {
            (Some((path, why)), _) => format!("{path}: {why}"),
            (None, said) => said.unwrap_or(text.trim()).to_owned(),
        };
        let codes = [&error["code"], &error["type"], &error["status"]].into_iter();
        let codes = codes.chain(details().map(|it| &it["reason"])).filter_map(Value::as_str);
        let violated = details().find_map(|it| it["fieldViolations"][0]["field"].as_str());
        let delay = details().find_map(|it| duration(it["retryDelay"].as_str()?));
        let status = error["code"].as_u64().filter(|code| (400..600).contains(code));
        let report = Self {
            status: status.map(|status| status as u16),
            codes: codes.map(str::to_lowercase).collect(),
            param: error["param"]
                .as_str()
                .or(violated)
                .map(String::from)
                .or(invalid.map(|it| it.0)),
            retry_after: delay.or_else(|| wait_in(&message)),
            is_quota_spent: details().flat_map(|it| items(&it["violations"])).any(|quota| {
                quota["quotaId"].as_str().is_some_and(|id| id.contains("PerDay"))
                    || quota["quotaValue"] == "0"
            }),
            is_web_page: false,
            message,
        };
        (report, error["metadata"]["raw"].as_str().map(String::from))
    }

    /// Whether its message or one of its codes holds any of these phrases, which are in lower case.
    pub(in crate::provider) fn mentions(&self, phrases: &[&str]) -> bool {
        let message = self.message.to_lowercase();
        let mut texts = self.codes.iter().chain([&message]);
        !self.is_web_page && texts.any(|text| phrases.iter().any(|phrase| text.contains(phrase)))
    }

    /// Whether its message has this whole word.
    pub(in crate::provider) fn names(&self, word: &str) -> bool {
        !self.is_web_page && words(&self.message).any(|it| it.eq_ignore_ascii_case(word))
    }
}

/// Splits a sentence or a field's path.
pub(super) fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|it: char| !it.is_ascii_alphanumeric() && it != '_').filter(|it| !it.is_empty())
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// The path and the reason of the first of Pydantic's errors, which Mistral sends in place of a message.
fn invalid_field(error: &Value) -> Option<(String, &str)> {
    let first = ["/message/detail/0", "/detail/0"].into_iter().find_map(|it| error.pointer(it))?;
    let steps = first["loc"].as_array()?.iter().skip_while(|step| *step == "body");
    let steps = steps.map(|step| step.as_str().map_or_else(|| step.to_string(), String::from));
    Some((steps.collect::<Vec<_>>().join("."), first["msg"].as_str()?))
}

/// An error within a stream has no headers, so OpenAI gives its wait only as "try again in 1.5s".
fn wait_in(message: &str) -> Option<Duration> {
    let wait = message.split_once("try again in ")?.1.split_whitespace().next()?;
    duration(wait.trim_end_matches('.'))
}

fn duration(text: &str) -> Option<Duration> {
    (text.len() <= MAX_WAIT_BYTES).then(|| humantime::parse_duration(text).ok())?
}

/// `None` if the body is not markup. A page without a title is given whole.
fn page_title(body: &str) -> Option<&str> {
    let page = Some(body.trim()).filter(|it| it.starts_with('<'))?;
    let title = page.split_once("<title>").and_then(|it| it.1.split_once('<'));
    Some(title.map_or(page, |it| it.0.trim()))
}
