//! Which model answers: the profile's in place of an unknown one, and then its fallbacks.

use jangate_broker::Confinement;
use jangate_harness::{Call, json};

use crate::stage::*;

#[tokio::test]
async fn an_unknown_model_becomes_the_profiles_and_is_charged_as_that() {
    let mut stage =
        Stage::start("[profiles.default]\nmodel = 'chat/m'\nmodels = ['spare/n', 'claude/m']")
            .await;
    let at_spare = "/spare/v1/chat/completions";
    for (path, body, due_path, due_model) in [
        (CHAT, json!({"model": "dear"}), CHAT, "m"),
        (CHAT, json!({"Model": "dear"}), CHAT, "m"),
        (CHAT, json!({}), CHAT, "m"),
        (at_spare, json!({"model": "n"}), at_spare, "n"),
        (at_spare, json!({"model": "dear"}), CHAT, "m"),
    ] {
        let (line, sent) = stage.passes(stage.post(path, body)).await;
        assert_eq!(
            (line, sent),
            (format!("POST {due_path}"), json!({"model": due_model}).to_string())
        );
    }
    let charges = stage.charges();
    let models: Vec<_> = charges.as_array().unwrap().iter().map(|charge| &charge[0]).collect();
    assert_eq!(models, ["chat/m", "chat/m", "chat/m", "spare/n", "chat/m"]);

    // Nothing is translated, and the profile's model speaks another API.
    stage.refuses(stage.post(MESSAGES, json!({"model": "dear"})), "model", "claude/dear").await;
    stage.assign(Confinement::Trusted);
    stage.refuses(stage.post(CHAT, json!({"model": "dear"})), "model", "chat/dear").await;
}

#[tokio::test]
async fn googles_model_is_replaced_in_the_path_and_the_body_cannot_name_another() {
    let mut stage = Stage::start("[profiles.default]\nmodel = 'gemini/m'").await;
    for model in ["m", "dear", "m/more", "m:countTokens%3F"] {
        let request = stage
            .post(&GEMINI.replace("/m:", &format!("/{model}:")), json!({"model": "models/dear"}));
        assert_eq!(
            stage.passes(request).await,
            ("POST /gemini/v1/models/m:generateContent".into(), "{}".into())
        );
    }
}

const FALLING_BACK: &str = "[profiles.default]\nmodel = 'chat/m'\n\
    [models.'chat/m']\nfallback = ['claude/m', 'spare/n', 'chat/last']\n\
    [models.'spare/n']\nfallback = ['spare/never']";

/// Answers each attempt with the next status, where 0 drops the connection. Returns the child's
/// status, and the key and model of each attempt.
async fn attempts(stage: &mut Stage, statuses: &[u16]) -> (u16, String) {
    let mut seen = Vec::new();
    let serve = async |call: Call| {
        let status = statuses[seen.len()];
        let key = call.headers["authorization"].to_str().unwrap().replace("Bearer key-of-", "");
        assert_eq!(call.json()["messages"], json!(["hello"]));
        seen.push(format!("{key}/{}", call.json()["model"].as_str().unwrap()));
        if status != 0 {
            call.reply(status, json!({"usage": {"prompt_tokens": 7, "completion_tokens": 2}}))
                .await;
        }
    };
    let request = stage.post(CHAT, json!({"model": "m", "messages": ["hello"]}));
    (stage.exchange(request, serve).await.status().as_u16(), seen.join(" "))
}

#[tokio::test]
async fn fallbacks_on_the_same_api_are_tried_in_order_and_only_the_one_that_answers_is_charged() {
    let mut stage = Stage::start(FALLING_BACK).await;
    assert_eq!(
        attempts(&mut stage, &[503, 0, 200]).await,
        (200, "chat/m spare/n chat/last".into())
    );
    assert_eq!(stage.charges(), json!([["chat/m", 0, 0], ["spare/n", 0, 0], ["chat/last", 7, 2]]));
    for status in [401, 404, 429, 500, 529] {
        assert_eq!(attempts(&mut stage, &[status, 200]).await, (200, "chat/m spare/n".into()));
    }
    assert_eq!(
        attempts(&mut stage, &[500, 500, 429]).await,
        (429, "chat/m spare/n chat/last".into())
    );
    // No other model would take a bad request either.
    assert_eq!(attempts(&mut stage, &[400]).await, (400, "chat/m".into()));

    // A trusted runtime falls back by itself.
    stage.assign(Confinement::Trusted);
    assert_eq!(attempts(&mut stage, &[503]).await, (503, "chat/m".into()));
}

#[tokio::test]
async fn a_model_that_keeps_failing_is_skipped_without_being_asked() {
    let mut stage = Stage::start(FALLING_BACK).await;
    for _ in 0..8 {
        assert_eq!(attempts(&mut stage, &[503, 200]).await, (200, "chat/m spare/n".into()));
    }
    assert_eq!(attempts(&mut stage, &[200]).await, (200, "spare/n".into()));
}

#[tokio::test]
async fn neither_a_stream_that_has_begun_nor_a_spent_budget_falls_back() {
    let config =
        FALLING_BACK.replace("model = 'chat/m'", "model = 'chat/m'\nmodels = ['chat/spent']");
    let mut stage =
        Stage::start(&(config + "\n[models.'chat/spent']\nfallback = ['spare/n']")).await;
    let cut = async |mut call: Call| {
        call.begin_stream().await;
        call.piece("data: {}\n\n").await;
    };
    let response =
        stage.exchange(stage.post(CHAT, json!({"model": "m", "stream": true})), cut).await;
    assert!(response.bytes().await.is_err());
    stage.refuses(stage.post(CHAT, json!({"model": "spent"})), "budget", "nothing is left").await;
    assert_eq!(stage.charges().as_array().unwrap().len(), 1);
}
