//! The runtime's requests and the harness's replies, checked against the types in the vendors' own
//! Python packages.

use std::process::Stdio;

use tokio::io::AsyncWriteExt;

use super::{any_history, every_model};
use crate::support::*;

/// What the requests on each API must hold somewhere, or else the check would prove too little.
const FEATURES: [(&str, &str); 4] = [
    (
        "ChatCompletions",
        "tool_calls image_url file_data json_schema reasoning_effort temperature top_p max_completion_tokens",
    ),
    (
        "Responses",
        "function_call_output encrypted_content phase input_image input_file json_schema effort temperature top_p max_output_tokens",
    ),
    (
        "Messages",
        "tool_result signature image document json_schema effort budget_tokens cache_control temperature",
    ),
    (
        "Gemini",
        "functionResponse thoughtSignature image/png application/pdf responseJsonSchema thinkingLevel thinkingBudget temperature topP maxOutputTokens",
    ),
];

/// Returns what is wrong with each exchange, or `ok`.
async fn check(exchanges: &[Value]) -> Vec<String> {
    let mut python = isolated(needed("JANGATE_TEST_PYTHON"), &in_repository("tests/vendors"));
    python.args(["-B", "check.py"]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut python = python.spawn().unwrap();
    let (mut stdin, input) = (python.stdin.take().unwrap(), json!(exchanges).to_string());
    stdin.write_all(input.as_bytes()).await.unwrap();
    drop(stdin);
    let verdicts: Vec<String> =
        serde_json::from_slice(&python.wait_with_output().await.unwrap().stdout).unwrap();
    assert_eq!(verdicts.len(), exchanges.len());
    verdicts
}

/// Real exchanges with one thing wrong deep inside, each with a word that its verdict must have.
fn spoilt(exchanges: &[Value]) -> Vec<(Value, &'static str)> {
    let changes = [
        ("ChatCompletions", "body", r#""tool_call_id":"#, r#""call":"#, "call"),
        ("ChatCompletions", "body", r#""file_data":"#, r#""data":"#, "data"),
        ("ChatCompletions", "reply", r#""created":1"#, r#""created":"1""#, "created"),
        ("Responses", "body", r#""encrypted_content":"#, r#""encrypted":"#, "encrypted"),
        ("Responses", "body", r#""commentary""#, r#""aside""#, "phase"),
        ("Responses", "reply", r#""sequence_number":"#, r#""sequence":"#, "sequence"),
        (
            "Messages",
            "body",
            r#""media_type":"image/png""#,
            r#""media_type":"image/svg""#,
            "media_type",
        ),
        ("Messages", "body", r#""stream":true"#, r#""stream":true,"n":1"#, "'n'"),
        ("Messages", "reply", r#""end_turn""#, r#""stop""#, "stop_reason"),
        ("Gemini", "body", r#""mimeType":"#, r#""mediaType":"#, "mediaType"),
        (
            "Gemini",
            "body",
            r#""thoughtSignature":""#,
            r#""thoughtSignature":"?"#,
            "thoughtSignature",
        ),
        ("Gemini", "reply", r#""STOP""#, r#""DONE""#, "finishReason"),
    ];
    let spoil = |(api, side, right, wrong, word): (&str, &str, &str, &str, &'static str)| {
        let text =
            |it: &Value| it[side].as_str().map_or_else(|| it[side].to_string(), String::from);
        let found = exchanges.iter().find(|it| it["api"] == api && text(it).contains(right));
        let mut exchange = found.unwrap_or_else(|| panic!("no {api} {side} has {right}")).clone();
        let changed = text(&exchange).replace(right, wrong);
        exchange[side] = if side == "body" { changed.parse().unwrap() } else { json!(changed) };
        (exchange, word)
    };
    changes.map(spoil).into()
}

#[tokio::test]
#[ignore = "needs Python with tests/vendors/requirements.txt: set JANGATE_TEST_PYTHON"]
async fn requests_and_scripted_replies_have_the_types_of_the_vendors_own_packages() {
    let mut exchanges = Vec::new();
    exchanges.extend(every_model::play_tour().await.exchanges);
    exchanges.extend(every_model::play_settings().await.exchanges);
    exchanges.extend(every_model::play_tools().await.exchanges);
    exchanges.extend(every_model::play_outputs().await.exchanges);
    for seed in 0..any_history::seeds() {
        exchanges.extend(any_history::play(seed).await.stage.exchanges);
    }
    for (api, features) in FEATURES {
        let bodies = exchanges.iter().filter(|it| it["api"] == api);
        let text: String = bodies.map(|it| it["body"].to_string()).collect();
        for feature in features.split(' ') {
            assert!(text.contains(&format!("\"{feature}\"")), "no {api} request has {feature}");
        }
    }

    let (wrong, words): (Vec<_>, Vec<_>) = spoilt(&exchanges).into_iter().unzip();
    let mut verdicts = check(&[wrong, exchanges].concat()).await;
    let mut faults = verdicts.split_off(words.len());
    faults.retain(|it| it != "ok");
    assert!(
        faults.is_empty(),
        "{} are wrong, such as:\n{:#?}",
        faults.len(),
        &faults[..faults.len().min(20)]
    );
    for (verdict, word) in verdicts.iter().zip(words) {
        assert_has(verdict, word);
    }
}
