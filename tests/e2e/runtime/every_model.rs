//! Each model, on each of its APIs, with each setting, odd tool and output schema. Its vendor refuses
//! none of the requests.

use crate::strict::{Stage, Step, models, pdf_part, png, samples};
use crate::support::*;

/// A turn with two parallel calls between pieces of reasoning, and then `answer`.
async fn turn_with_calls(stage: &mut Stage, turn: Value, answer: &str) -> Value {
    let calls = [
        Step::Think("First.".into()),
        Step::Say("Looking.".into()),
        Step::Think("Second.".into()),
        Step::call("Ab3dE6gH1", "host__t", "{}"),
        Step::call("Ab3dE6gH2", "host__t", r#"{"a":1}"#),
    ];
    stage.play(turn, &[&calls, &[Step::Think("Third.".into()), Step::Say(answer.into())]]).await
}

/// Starts a session, and returns the params of a turn in it.
async fn new_turn(stage: &mut Stage, session: Value) -> Value {
    json!({"sessionId": stage.runtime.peer.session(session).await, "input": Stage::QUESTION})
}

/// `ends` has the params of each `turn/completed`, with what was played.
#[track_caller]
fn assert_all_completed(stage: &Stage, ends: &[(String, Value)]) {
    stage.assert_no_foreseeable_refusal();
    let failed: Vec<_> = ends.iter().filter(|(_, end)| end["stopReason"] != "completed").collect();
    assert!(failed.is_empty(), "{failed:#?}");
}

pub async fn play_settings() -> Stage {
    let (mut stage, mut ends) = (Stage::new().await, Vec::new());
    for model in models::names() {
        for settings in samples::settings() {
            let session = json!({"model": model, "settings": settings, "tools": [read_tool("t")], "ephemeral": true});
            let turn = new_turn(&mut stage, session).await;
            ends.push((
                format!("{model} {settings}"),
                turn_with_calls(&mut stage, turn, "Done.").await,
            ));
        }
    }
    assert_all_completed(&stage, &ends);
    stage
}

#[tokio::test]
async fn each_model_takes_each_setting() {
    play_settings().await;
}

pub async fn play_tools() -> Stage {
    let (mut stage, mut ends, mut tools) = (Stage::new().await, Vec::new(), samples::tools());
    // With the four for subagents, that makes 132.
    tools.extend((tools.len()..128).map(|index| read_tool(&format!("t{index}"))));
    for model in models::names() {
        let session = json!({"model": model, "tools": tools, "subagents": true, "ephemeral": true});
        let turn = new_turn(&mut stage, session).await;
        ends.push((model, turn_with_calls(&mut stage, turn, "Done.").await));
    }
    assert_all_completed(&stage, &ends);
    stage
}

#[tokio::test]
async fn each_model_takes_odd_tools_and_too_many() {
    play_tools().await;
}

pub async fn play_outputs() -> Stage {
    let (mut stage, mut ends, mut wanted) = (Stage::new().await, Vec::new(), Vec::new());
    for model in models::names() {
        for tools in [json!([]), json!([read_tool("t")])] {
            let session = json!({"model": model, "tools": tools, "ephemeral": true});
            let mut turn = new_turn(&mut stage, session).await;
            for (schema, value) in samples::outputs("x") {
                turn["outputSchema"] = schema;
                // Two wrong answers, so that each correction is sent too.
                let [wrong, right] = ["No.".into(), value.to_string()]
                    .map(|text| [Step::Think("Hm.".into()), Step::Say(text)]);
                let end = stage.play(turn.clone(), &[&wrong, &wrong, &right]).await;
                ends.push((format!("{model} {turn}"), end));
                wanted.push(value);
            }
        }
    }
    assert_all_completed(&stage, &ends);
    for ((played, end), value) in ends.iter().zip(wanted) {
        assert_eq!(end["output"], value, "{played}");
    }
    stage
}

#[tokio::test]
async fn each_model_takes_each_output_schema() {
    play_outputs().await;
}

/// One thread goes through every model and back, with an image and a PDF at its start.
pub async fn play_tour() -> Stage {
    let (mut stage, mut ends, names) = (Stage::new().await, Vec::new(), models::names());
    let mut turn =
        new_turn(&mut stage, json!({"model": names[0], "tools": [read_tool("t")]})).await;
    turn["input"] = json!([{"type": "text", "text": Stage::QUESTION}, image(&png(1)), pdf_part()]);
    for model in names.iter().chain(names.iter().rev()) {
        let change = json!({"sessionId": turn["sessionId"], "model": model});
        stage.runtime.peer.ok("session/model/set", change).await;
        ends.push((model.clone(), turn_with_calls(&mut stage, turn.clone(), "Done.").await));
        turn["input"] = json!(Stage::QUESTION);
    }
    assert_all_completed(&stage, &ends);
    stage
}

#[tokio::test]
async fn one_thread_goes_through_every_model_and_back() {
    play_tour().await;
}

#[tokio::test]
async fn a_thread_of_many_images_stays_within_anthropics_limits() {
    let (mut stage, mut ends) = (Stage::new().await, Vec::new());
    for (model, side, turns) in [("claude-sonnet-5-6", 3000, 5), ("claude-haiku-4-5", 100, 14)] {
        let mut turn = new_turn(&mut stage, json!({"model": format!("messages/{model}")})).await;
        turn["input"] = json!(vec![image(&png(side)); 8]);
        for _ in 0..turns {
            let reply = [Step::Think("Hm.".into()), Step::Say("Squares.".into())];
            ends.push((model.to_owned(), stage.play(turn.clone(), &[&reply]).await));
            let newest =
                stage.exchanges.last().unwrap()["body"]["messages"].as_array().unwrap().last();
            assert_eq!(newest.unwrap().to_string().matches("image/png").count(), 8);
        }
    }
    assert_all_completed(&stage, &ends);
}
