use jangate_config::ReasoningEffort;
use serde_json::{Value, json};

use super::Blamed::*;
use super::ErrorKind::*;
use super::*;

fn kind(status: u16, body: &str) -> ErrorKind {
    let settings = ModelSettings {
        temperature: Some(0.5),
        reasoning_effort: Some(ReasoningEffort::Low),
        extra: [("top_k".to_owned(), json!(5))].into_iter().collect(),
        ..ModelSettings::default()
    };
    Report::read(body.as_bytes()).kind(Some(status), &settings)
}

fn google(code: u16, status: &str, message: &str, detail: Value) -> Value {
    json!({"error": {"code": code, "status": status, "message": message, "details": [detail]}})
}

#[test]
fn the_message_decides_where_the_status_does_not() {
    for (status, message, expected) in [
        (500, "Context size has been exceeded.", ContextOverflow),
        (400, "prompt is too long: 210000 tokens > 200000 maximum", ContextOverflow),
        (413, "", ContextOverflow),
        (400, "Invalid 'tools': array too long", ToolsRefused),
        (400, "tools.3.input_schema: an image is no type", ToolsRefused),
        (404, "No endpoints found that support tool use", ToolsRefused),
        (400, "max_tokens is too large", SettingRefused(MaxTokens)),
        (400, "`temperature` is deprecated for this model.", SettingRefused(Temperature)),
        (400, "\"llama3\" does not support thinking", SettingRefused(Effort)),
        (400, "output_config.format.schema: too complex", SettingRefused(Other)),
        (400, "Unrecognized request argument supplied: top_k", SettingRefused(Other)),
        (400, "messages.1.content.0: Invalid `signature` in `thinking` block", ContentRefused),
        (400, "The reasoning_content in the thinking mode must be passed back", ContentRefused),
        (400, "image exceeds 5 MB maximum", ImagesRefused),
        (400, "Your credit balance is too low", OutOfCredit),
        (429, "Your team has either used all available credits or…", OutOfCredit),
        (400, "messages.1.content.0.tool_use.id: billing:0 is no id", ContentRefused),
        (400, "{'loc': ('messages', 2), 'input': 'insufficient balance'}", ContentRefused),
        (400, "Invalid content: 'my API key is…'", ContentRefused),
        (400, "\"auto\" tool choice requires --enable-auto-tool-choice", ToolsRefused),
        (500, "tools param requires --jinja flag", ToolsRefused),
        (404, "model \"qwen-image\" not found, try pulling it first", UnknownModel),
        (404, "The model `phi-4-multimodal` does not exist.", UnknownModel),
        (404, "No endpoints found that support image input", ImagesRefused),
        (401, "", KeyRefused),
        (402, "", OutOfCredit),
        (403, "Your input was flagged", ContentRefused),
        (403, "Forbidden", Account),
        (404, "model: claude-sonnet-4-5", UnknownModel),
        (404, "This model is only supported in v1/responses", NeedsResponses),
        (404, "404 page not found", Unusable),
        (200, "<html>", Unusable),
        (429, "prompt is too long for your rate", RateLimited),
        (429, "You exceeded your current quota, check your billing", RateLimited),
        (500, "", ServerError),
        (500, "try again in 2s", Unavailable),
        (501, "", Unusable),
        (503, "image service is down", Unavailable),
    ] {
        assert_eq!(kind(status, message), expected, "{status} {message}");
    }
}

#[test]
fn a_web_page_is_judged_by_its_status_and_shown_by_its_title() {
    let page = "\n<!DOCTYPE html><title> Load balancer </title><link type=\"image/png\">";
    for (status, expected) in [(403, Account), (404, Unusable), (500, ServerError)] {
        assert_eq!(kind(status, page), expected, "{status}");
    }
    assert_eq!(Report::read(page.as_bytes()).message, "Load balancer");
}

#[test]
fn an_everyday_word_blames_only_a_setting_that_is_in_use() {
    for message in ["cannot discuss the temperature", "bad thinking", "top_k"] {
        let report = Report::read(message.as_bytes());
        assert_eq!(report.kind(Some(400), &ModelSettings::default()), ContentRefused, "{message}");
    }
}

#[test]
fn codes_and_params_decide_in_each_apis_shape() {
    let openai = |key: &str, value: &str| json!({"error": {"message": "no", key: value}});
    let quota = |id, value| json!({"violations": [{"quotaId": id, "quotaValue": value}]});
    let field = |path| json!({"fieldViolations": [{"field": path}]});
    let mistral = |path: Value| json!({"message": {"detail": [{"loc": path, "msg": "Extra", "input": "my image"}]}});
    for (status, body, expected) in [
        (400, openai("code", "context_length_exceeded"), ContextOverflow),
        (429, openai("code", "insufficient_quota"), OutOfCredit),
        (403, openai("code", "model_not_found"), UnknownModel),
        (400, openai("code", "model_decommissioned"), UnknownModel),
        (400, openai("param", "tools[0].function.parameters"), ToolsRefused),
        (400, openai("param", "reasoning.effort"), SettingRefused(Effort)),
        (400, openai("param", "text.format.schema"), SettingRefused(Other)),
        (400, openai("param", "top_k"), SettingRefused(Other)),
        (400, openai("param", "input[3].temperature"), ContentRefused),
        (422, mistral(json!(["body", "top_p"])), SettingRefused(TopP)),
        (422, mistral(json!(["body", "messages", 2, "reasoning_content"])), ContentRefused),
        (
            400,
            google(400, "INVALID_ARGUMENT", "no", json!({"reason": "API_KEY_INVALID"})),
            KeyRefused,
        ),
        (400, google(400, "FAILED_PRECONDITION", "not in your country", json!({})), Account),
        (
            400,
            google(400, "INVALID_ARGUMENT", "no", field("generation_config.thinking_config")),
            SettingRefused(Effort),
        ),
        (
            429,
            google(429, "RESOURCE_EXHAUSTED", "quota", quota("RequestsPerMinute", "5")),
            RateLimited,
        ),
        (
            429,
            google(429, "RESOURCE_EXHAUSTED", "quota", quota("RequestsPerMinute", "0")),
            OutOfCredit,
        ),
        (
            429,
            json!([google(429, "RESOURCE_EXHAUSTED", "quota", quota("RequestsPerDay", "20"))]),
            OutOfCredit,
        ),
        (200, json!({"error": {"code": 401, "message": "no"}}), KeyRefused),
    ] {
        assert_eq!(kind(status, &body.to_string()), expected, "{status} {body}");
    }
}

#[test]
fn an_error_within_a_stream_is_judged_by_its_codes() {
    let anthropic = |kind| json!({"type": "error", "error": {"type": kind, "message": "no"}});
    let failed = |code| json!({"type": "response.failed", "response": {"error": {"code": code, "message": "no"}}});
    for (event, expected) in [
        (anthropic("overloaded_error"), Unavailable),
        (anthropic("rate_limit_error"), RateLimited),
        (anthropic("billing_error"), OutOfCredit),
        (anthropic("api_error"), ServerError),
        (failed("server_error"), ServerError),
        (failed("rate_limit_exceeded"), RateLimited),
        (failed("context_length_exceeded"), ContextOverflow),
        (failed("insufficient_quota"), OutOfCredit),
        (failed("invalid_image"), ImagesRefused),
        (failed("bio_policy"), ContentRefused),
        (
            json!({"type": "error", "code": "rate_limit_exceeded", "message": "Request too large for m"}),
            ContextOverflow,
        ),
        (google(503, "UNAVAILABLE", "no", json!({})), Unavailable),
        (json!({"error": {"message": "prompt is too long"}}), ContextOverflow),
        (json!({"error": "no image support"}), ImagesRefused),
        (json!({"error": {"message": "oops", "param": "image"}}), ServerError),
    ] {
        assert_eq!(StreamError::reported(event.to_string().as_bytes()).kind(), expected, "{event}");
    }
}

#[test]
fn a_wait_is_read_from_googles_details_and_openais_words() {
    for (body, millis) in [
        (google(429, "", "", json!({"retryDelay": "36.5s"})), Some(36_500)),
        (json!({"message": "Please try again in 1m2.5s. Visit us."}), Some(62_500)),
        (json!({"message": "Please try again in 20ms."}), Some(20)),
        (json!({"message": "Please try again in a moment."}), None),
        (json!({"message": format!("try again in {}s1000ms", u64::MAX)}), None),
    ] {
        let wait = Report::read(body.to_string().as_bytes()).retry_after;
        assert_eq!(wait.map(|it| it.as_millis()), millis, "{body}");
    }
}

#[test]
fn only_a_providers_own_message_is_classified() {
    // The parser's message quotes the event, which can say anything.
    let unreadable = StreamError::from(serde_json::from_str::<u8>("\"image\"").unwrap_err());
    assert!(unreadable.to_string().contains("image"));
    assert_eq!(unreadable.kind(), BrokenStream);
}
