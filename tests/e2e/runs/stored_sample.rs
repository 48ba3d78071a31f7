//! Runs and a schedule that an earlier build stored, restored at another path and finished by this one.

use std::fs;

use super::common::*;
use crate::support::*;

/// Later builds may add keys.
#[track_caller]
pub fn assert_each_includes(now: &Value, then: &Value) {
    let (now, then) = (now.as_array().unwrap(), then.as_array().unwrap());
    assert_eq!(now.len(), then.len(), "{now:?}");
    now.iter().zip(then).for_each(|(now, then)| assert_includes(now, then));
}

#[tokio::test]
async fn a_version_2_store_opens_whole_and_its_open_runs_complete() {
    assert_opens_whole(Setup::new()).await;
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_version_2_store_moves_to_postgres_whole_and_its_open_runs_complete() {
    let postgres = Postgres::start_unsynced().await;
    assert_opens_whole(Setup::new().set("store.url", &postgres.url())).await;
    assert_eq!(postgres.sql("SELECT count(*) FROM runs WHERE status = 'completed'").await, "3");
}

async fn assert_opens_whole(setup: Setup) {
    let sample = in_repository("tests/formats/runs-v2");
    let read = |name: &str| fs::read_to_string(sample.join(name)).unwrap();
    let answers: Value = serde_json::from_str(&read("answers.json")).unwrap();
    let setup = restore_data(&sample.join("data"), setup.config(&read("jangate.toml")), |_| true);
    let gateway = setup.start().await;
    let runs = gateway.runs();
    let [ended, parked, queued] =
        ["ended", "parked", "queued"].map(|name| runs.run(answers["runs"][name].as_str().unwrap()));

    for list in ["runs", "schedules"] {
        let route = format!("/v1/{list}");
        assert_each_includes(&gateway.read(&route).await[list], &answers["reads"][&route][list]);
    }
    assert_each_includes(&json!(ended.records().await), &answers["records"]);

    assert_eq!(parked.decide(&parked.pending().await, "allow_once").await.0, 200);
    let call = parked.pending().await;
    assert_eq!(call["type"], "tool_request");
    assert_eq!(parked.respond(&call, "Refunded A1").await.0, 200);
    parked.result().await;
    assert_eq!(count(&parked.records().await, "permission_request"), 1);
    assert_eq!(queued.result().await, "thank you");

    let saved = messages(&gateway, "orders").await;
    let given = saved.iter().filter(|it| it["role"] != "assistant").map(|it| &it["content"]);
    let call = r#"/call host__refund {"order": "A1"}"#;
    assert_eq!(
        given.collect::<Vec<_>>(),
        ["hello", call, "Refunded A1", "and be brief", "thank you"]
    );
}
