//! Usage and cost that an earlier build stored.

use std::fs;

use super::common::*;
use crate::runs::stored_sample::assert_each_includes;
use crate::support::*;

#[tokio::test]
async fn a_version_4_store_opens_whole() {
    assert_opens_whole(Setup::new()).await;
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_version_4_store_moves_to_postgres_whole() {
    let postgres = Postgres::start_unsynced().await;
    assert_opens_whole(Setup::new().set("store.url", &postgres.url())).await;
}

async fn assert_opens_whole(setup: Setup) {
    let sample = in_repository("tests/formats/usage-v4");
    let answers: Value = fs::read_to_string(sample.join("answers.json")).unwrap().parse().unwrap();
    let setup = restore_data(&sample.join("data"), with_tenants(setup.with_admin()), |_| true);
    let gateway = setup.start().await;
    for (by, rows) in answers["usage"].as_object().unwrap() {
        let usage: Value = gateway.admin(&["usage", "--json", "--by", by]).await.parse().unwrap();
        assert_each_includes(&usage["usage"], rows);
    }
    let runs = gateway.runs_with(&member("acme", "ann", "")).list("").await;
    assert_each_includes(&runs["runs"], &answers["runs"]);
}
