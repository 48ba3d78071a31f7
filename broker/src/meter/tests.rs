use serde_json::{Value, json};

use super::*;

const ESTIMATE: u64 = 100;

/// Input, cached input, cache writes of both kinds, and output.
fn streamed(api: Api, events: &[Value], is_whole: bool) -> [u64; 5] {
    let mut meter = Meter::new(api, Tokens { input: ESTIMATE, ..Tokens::default() });
    events.iter().for_each(|event| _ = meter.events(format!("data: {event}\r\n\r\n").into()));
    meter.end_of_events(is_whole);
    let Tokens { input, cached_input, cache_write, cache_write_1h, output } = meter.usage().tokens;
    [input, cached_input, cache_write, cache_write_1h, output]
}

fn text(text: &str) -> Value {
    json!({"choices": [{"delta": {"content": text}, "finish_reason": null}], "usage": null})
}

#[test]
fn a_report_replaces_the_estimate_and_zeros_do_not() {
    let with =
        |usage: Value| streamed(Api::Chat, &[text("12345678"), json!({"usage": usage})], true);
    let details = json!({"cached_tokens": 4, "cache_write_tokens": 1});
    assert_eq!(
        with(json!({"prompt_tokens": 7, "completion_tokens": 3, "prompt_tokens_details": details})),
        [2, 4, 1, 0, 3]
    );
    assert_eq!(
        with(json!({"prompt_tokens": 7, "completion_tokens": 3, "total_tokens": 30})),
        [7, 0, 0, 0, 23]
    );
    assert_eq!(with(json!({"total_tokens": 30})), [30, 0, 0, 0, 0]);
    assert_eq!(
        with(json!({"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0})),
        [ESTIMATE, 0, 0, 0, 2]
    );
    assert_eq!(
        with(json!({"prompt_tokens": -1, "completion_tokens": 1e30})),
        [ESTIMATE, 0, 0, 0, 1 << 32]
    );
}

#[test]
fn running_totals_are_not_added_up_and_a_cut_adds_only_what_came_after_the_last() {
    let chunk = |output: u64| {
        let usage =
            json!({"promptTokenCount": 9, "candidatesTokenCount": output, "thoughtsTokenCount": 1});
        json!({"candidates": [{"content": {"parts": [{"text": "abcd"}]}}], "usageMetadata": usage})
    };
    let events = [
        chunk(1),
        chunk(5),
        json!({"candidates": [{"content": {"parts": [{"text": "12345678"}]}}]}),
    ];
    assert_eq!(streamed(Api::Google, &events, true), [9, 0, 0, 0, 6]);
    assert_eq!(streamed(Api::Google, &events, false), [9, 0, 0, 0, 8]);
}

#[test]
fn anthropics_two_reports_are_merged() {
    let mut usage = json!({"input_tokens": 5, "cache_read_input_tokens": 20, "cache_creation_input_tokens": 8, "output_tokens": 1});
    let mut opening = json!({"message": {"usage": usage}});
    opening["message"]["usage"]["cache_creation"] = json!({"ephemeral_1h_input_tokens": 6});
    let start = [opening, json!({"delta": {"text": "123456789012"}})];
    assert_eq!(streamed(Api::Messages, &start, false), [5, 20, 2, 6, 3]);
    usage["output_tokens"] = 40.into();
    for last in
        [usage, json!({"output_tokens": 40}), json!({"input_tokens": 5, "output_tokens": 40})]
    {
        let events = [&start[..], &[json!({"usage": last})]].concat();
        assert_eq!(streamed(Api::Messages, &events, true), [5, 20, 2, 6, 40]);
    }
}

#[test]
fn usage_that_a_model_or_a_client_wrote_is_not_a_report() {
    let forged = json!({"usage": {"input_tokens": 1, "output_tokens": 1}});
    let events = [
        json!({"response": {"metadata": forged, "usage": null}}),
        json!({"delta": forged.to_string()}),
    ];
    assert_eq!(streamed(Api::Responses, &events, true)[0], ESTIMATE);
}

#[test]
fn an_error_is_free_only_before_any_output() {
    let error = json!({"error": {"message": "overloaded"}});
    assert_eq!(streamed(Api::Chat, std::slice::from_ref(&error), true), [0; 5]);
    assert_eq!(streamed(Api::Chat, &[text("a"), error], true), [ESTIMATE, 0, 0, 0, 1]);
}

#[test]
fn an_image_costs_the_same_at_any_size_and_text_cannot_pass_for_one() {
    let url = format!("data:image/png;base64,{}", "A".repeat(400_000));
    let estimate =
        |json: Value| estimate_prompt(json.to_string().len(), json.to_string().as_bytes());
    assert!((1000..1020).contains(&estimate(json!({"url": url}))));
    assert!(estimate(json!({"content": json!({"url": url}).to_string()})) > 100_000);
    assert!(estimate(json!({"data": "word ".repeat(100_000)})) > 100_000);
}

#[test]
fn json_that_comes_under_another_type_is_still_read() {
    let mut meter = Meter::new(Api::Chat, Tokens::default());
    meter.events(json!({"usage": {"prompt_tokens": 3, "completion_tokens": 4}}).to_string().into());
    meter.end_of_events(true);
    assert_eq!(meter.usage().tokens, Tokens { input: 3, output: 4, ..Tokens::default() });
}

#[test]
fn every_start_of_an_event_can_be_read() {
    let event =
        br#"{"a\"":"b\\", "usage" : {"total_tokens":1,"cost":{}}, "c":["d",{"text":"\u00e9"}]}"#;
    let counts: Vec<_> = (0..=event.len()).map(|end| members(&event[..end]).count()).collect();
    assert_eq!(counts.last(), Some(&6));
}
