//! Decides the kind of a provider's report. Providers share few codes, so its words count too.

use jangate_config::ModelSettings;

use super::report::words;
use super::{ErrorKind, Report};

// These are phrases from messages and codes, in lower case.
const OVERFLOW: [&str; 9] = [
    "context size",
    "context length",
    "context window",
    "context_length",
    "context limit",
    "maximum number of tokens",
    "reduce the length of the messages",
    "maximum prompt length",
    "input_too_large",
];
const SIZE: [&str; 2] = ["too large", "too long"];
const MODERATION: [&str; 8] = [
    "flagged",
    "moderation",
    "content filter",
    "content_filter",
    "content policy",
    "management policy",
    "_policy",
    "invalid_prompt",
];
/// A refused PDF is left out as an image is.
const IMAGES: [&str; 10] = [
    "image",
    "multimodal",
    "multi-modal",
    "mmproj",
    "pdf",
    "input_file",
    "file_data",
    "content[].type",
    "part type: file",
    "variant `file`",
];
/// A remedy in the history answers these, though they name a field.
const REMEDIED: [&str; 2] = ["cache_control", "must be passed back"];
const KEY: [&str; 4] = ["api key", "api_key_invalid", "invalid_api_key", "authentication_error"];
/// Anthropic and Google report these with status 400, though nothing is wrong with the request.
const CREDIT: [&str; 5] = ["credit", "balance", "billing", "quota", "usage limit"];
/// Ordinary rate limits speak of quotas and billing too, so with status 429 only these count.
const SPENT: [&str; 6] = [
    "insufficient_quota",
    "billing_error",
    "billing_hard_limit",
    "insufficient balance",
    "credits are depleted",
    "used all available credits",
];
const UNKNOWN_MODEL: [&str; 9] = [
    "model_not_found",
    "model not found",
    "model not exist",
    "invalid model",
    "not a valid model",
    "unknown model",
    "decommissioned",
    "deploymentnotfound",
    "no endpoints found for",
];
/// From OpenRouter, and from vLLM and llama-server when they were started without tools.
const NO_TOOLS: [&str; 3] =
    ["support tool use", "--enable-auto-tool-choice", "tools param requires"];
const ONLY_RESPONSES: [&str; 2] = ["only supported in v1/responses", "use the v1/responses"];

/// The status that an error within a stream would have had as a response.
const STATUS_OF_CODE: [(u16, &[&str]); 7] = [
    (429, &["rate_limit_error", "rate_limit_exceeded", "resource_exhausted"]),
    (503, &["overloaded_error", "server_is_overloaded", "timeout_error", "unavailable"]),
    (401, &["authentication_error", "invalid_api_key", "unauthenticated"]),
    (403, &["permission_error", "permission_denied"]),
    (404, &["not_found_error", "model_not_found", "not_found"]),
    (413, &["request_too_large"]),
    (400, &["invalid_request_error", "invalid_argument", "invalid_prompt"]),
];

/// The setting that a provider refuses.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Blamed {
    Temperature,
    TopP,
    MaxTokens,
    Effort,
    /// A key of `extra`, or a field that is always sent.
    Other,
}

/// Words that show that a message is about the conversation, whatever else it names.
const CONVERSATION: [&str; 15] = [
    "messages",
    "contents",
    "content",
    "conversation",
    "role",
    "roles",
    "assistant",
    "item",
    "block",
    "blocks",
    "signature",
    "thought_signature",
    "redacted_thinking",
    "reasoning_content",
    "reasoning_details",
];

/// What a refusal of the field with this name means, in any API. Earlier rows win.
const FIELDS: [(ErrorKind, &[&str]); 6] = {
    use Blamed::*;
    use ErrorKind::{SettingRefused, ToolsRefused};
    [
        (SettingRefused(Temperature), &["temperature"]),
        (SettingRefused(TopP), &["top_p", "topp"]),
        (
            SettingRefused(MaxTokens),
            &["max_tokens", "max_completion_tokens", "max_output_tokens", "maxoutputtokens"],
        ),
        (
            SettingRefused(Effort),
            &[
                "reasoning_effort",
                "reasoningeffort",
                "thinking_config",
                "thinkingconfig",
                "thinking_level",
                "thinking_budget",
            ],
        ),
        (ToolsRefused, &["tools", "functions", "function_declarations"]),
        (
            SettingRefused(Other),
            &[
                "stream_options",
                "service_tier",
                "response_format",
                "generation_config",
                "output_config",
            ],
        ),
    ]
};

impl Report {
    /// `status` is the response's, and `None` within a stream. `settings` are those of the model.
    pub(in crate::provider) fn kind(
        &self,
        status: Option<u16>,
        settings: &ModelSettings,
    ) -> ErrorKind {
        // Some routers answer 200 with an error's body.
        let is_success = status.is_some_and(|it| it < 300);
        match status
            .filter(|_| !is_success)
            .or(self.status)
            .or_else(|| self.status_of_codes())
            .or(status)
        {
            Some(status) => self.kind_at(status, settings),
            // With no status at all, it is judged as a 500 that may be about size.
            None => match (self.kind_at(500, settings), self.kind_at(400, settings)) {
                (ErrorKind::ServerError, ErrorKind::ContextOverflow) => ErrorKind::ContextOverflow,
                (kind, _) => kind,
            },
        }
    }

    fn status_of_codes(&self) -> Option<u16> {
        let is_given = |code: &&str| self.codes.iter().any(|it| it == code);
        STATUS_OF_CODE.iter().find(|(_, codes)| codes.iter().any(is_given)).map(|it| it.0)
    }

    fn kind_at(&self, status: u16, settings: &ModelSettings) -> ErrorKind {
        use ErrorKind::*;
        let mentions = |phrases: &[&str]| self.mentions(phrases);
        match status {
            _ if status == 402 || self.is_quota_spent => OutOfCredit,
            _ if mentions(&SPENT) && !self.is_about_conversation(status) => OutOfCredit,
            401 => KeyRefused,
            413 => ContextOverflow,
            // One request is over the quota for a whole minute, so no wait would help.
            429 if mentions(&["request too large"]) => ContextOverflow,
            429 => RateLimited,
            400 | 422 | 500 if mentions(&OVERFLOW) => ContextOverflow,
            400 | 404 if mentions(&ONLY_RESPONSES) => NeedsResponses,
            400 | 403 | 404 | 422 if mentions(&UNKNOWN_MODEL) => UnknownModel,
            // Judged before images, since the model's name may be one like `qwen-image`.
            404 if self.names("model") && mentions(&["not found", "does not exist"]) => {
                UnknownModel
            }
            400 | 404 | 500 if mentions(&NO_TOOLS) => ToolsRefused,
            // Groq's model wrote a call that cannot be read. The next attempt may do better.
            400 if mentions(&["tool_use_failed"]) => ServerError,
            400 | 422 if mentions(&REMEDIED) => ContentRefused,
            400 | 422 => {
                self.refused_field(settings).unwrap_or_else(|| self.by_words(status, settings))
            }
            _ => self.by_words(status, settings),
        }
    }

    fn by_words(&self, status: u16, settings: &ModelSettings) -> ErrorKind {
        use ErrorKind::*;
        let mentions = |phrases: &[&str]| self.mentions(phrases);
        let of_conversation = if mentions(&SIZE) { ContextOverflow } else { ContentRefused };
        match status {
            // llama-server refuses an image with 500, and OpenRouter with 404.
            400 | 404 | 415 | 422 | 500 if mentions(&IMAGES) => ImagesRefused,
            400 | 403 | 422 | 451 | 500 if mentions(&MODERATION) => ContentRefused,
            // It may quote a message or a tool's name, so `balance` says nothing of the account.
            _ if self.is_about_conversation(status) => of_conversation,
            400 | 403 | 422 if mentions(&KEY) => KeyRefused,
            400 | 403 | 422 if mentions(&CREDIT) => OutOfCredit,
            400 if mentions(&["failed_precondition"]) => Account,
            400 | 422 => self.mentioned_field(settings).unwrap_or(of_conversation),
            403 => Account,
            404 | 410 if mentions(&["model"]) => UnknownModel,
            500 if self.retry_after.is_none() => ServerError,
            408 | 500 | 502.. => Unavailable,
            _ => Unusable,
        }
    }

    fn is_about_conversation(&self, status: u16) -> bool {
        let param = self.param.as_deref().unwrap_or_default();
        matches!(status, 400 | 422)
            && (param.starts_with("messages")
                || param.starts_with("input")
                || CONVERSATION.iter().any(|word| self.names(word)))
    }

    /// Judges the field that `param` names, or that the message begins with, as Anthropic's do.
    fn refused_field(&self, settings: &ModelSettings) -> Option<ErrorKind> {
        let leading = self.message.split_once(": ").map(|it| it.0).filter(|it| !it.contains(' '));
        let path = self.param.as_deref().or(leading)?.to_lowercase();
        let setting = |blamed| Some(ErrorKind::SettingRefused(blamed));
        match words(&path).take(2).collect::<Vec<_>>()[..] {
            ["reasoning" | "output_config", "effort"] | ["reasoning"] | ["thinking", ..] => {
                setting(Blamed::Effort)
            }
            ["generation_config", field] => {
                kind_of_field(|name| name == field).or(setting(Blamed::Other))
            }
            // Google names the field itself only in its message.
            ["generation_config"] | [] => None,
            ["stream" | "store" | "include" | "reasoning", ..] | ["text", "format"] => {
                setting(Blamed::Other)
            }
            [root, ..] => kind_of_field(|name| name == root).or_else(|| {
                setting(Blamed::Other)
                    .filter(|_| settings.extra.keys().any(|key| key.eq_ignore_ascii_case(root)))
            }),
        }
    }

    /// Judges a field that the message only speaks of. Everyday words count only if that setting is in use.
    fn mentioned_field(&self, settings: &ModelSettings) -> Option<ErrorKind> {
        let setting =
            |blamed, is_named: bool| is_named.then_some(ErrorKind::SettingRefused(blamed));
        let names_effort = ["effort", "thinking", "reasoning"].iter().any(|word| self.names(word));
        kind_of_field(|name| {
            self.names(name) && (name != "temperature" || settings.temperature.is_some())
        })
        .or(setting(Blamed::Effort, names_effort && settings.reasoning_effort.is_some()))
        .or(setting(Blamed::Other, settings.extra.keys().any(|key| self.names(key))))
    }
}

fn kind_of_field(is_named: impl Fn(&str) -> bool) -> Option<ErrorKind> {
    FIELDS.iter().find(|(_, names)| names.iter().any(|name| is_named(name))).map(|it| it.0)
}
