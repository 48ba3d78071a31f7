//! Background runs, from their start to their result.

use crate::support::*;

#[tokio::test]
async fn a_background_run_is_accepted_at_once_and_keeps_its_result() {
    let mut gateway = Setup::new().restartable().start().await;
    let run = gateway.runs().start(json!({"input": "hello"})).await;
    assert_eq!(run.result().await, "hello");
    gateway.crash_and_restart().await;
    assert_eq!(shown_text(&run.records().await), "hello");
}
