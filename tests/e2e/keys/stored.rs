//! Keys that an earlier build stored.

use std::fs;

use super::common::*;
use crate::runs::stored_sample::assert_each_includes;
use crate::support::*;

async fn assert_opens_whole(setup: Setup) -> Gateway {
    let sample = in_repository("tests/formats/keys-v5");
    let answers: Value = fs::read_to_string(sample.join("answers.json")).unwrap().parse().unwrap();
    let gateway = restore_data(&sample.join("data"), setup, |_| true).start().await;
    let list: Value = gateway.admin(&["keys", "list", "--json"]).await.parse().unwrap();
    assert_each_includes(&list["keys"], &answers["keys"]);
    // The sample leaves out the prefix, so that secret scanners pass over it.
    let key = |name: &str| format!("jgk_{}", answers["secrets"][name].as_str().unwrap());
    for (name, subject, scopes) in [("own", "alice", ["gold"]), ("given", "crm", ["tools:crm"])] {
        let expected = json!({"subject": subject, "scopes": scopes});
        assert_includes(&gateway.me(&key(name)).await, &expected);
    }
    assert_refused(sign_in(&gateway, &key("revoked")).await, 401, "revoked");

    let (own, schedule) =
        (key("own"), format!("/v1/schedules/{}", answers["scheduleId"].as_str().unwrap()));
    let id = gateway.me(&own).await["tokenId"].as_str().unwrap().into();
    assert_eq!(gateway.read(&schedule).await["paused"], false);
    assert_eq!(Key { id, secret: own }.revoke(&gateway, &gateway.token).await.0, 204);
    until_it_says("the pause", async || gateway.read(&schedule).await["paused"] == true).await;
    gateway
}

#[tokio::test]
async fn a_version_5_store_opens_whole() {
    assert_opens_whole(setup()).await;
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_version_5_store_moves_to_postgres_whole_and_version_4_there_is_migrated() {
    let postgres = Postgres::start_unsynced().await;
    let mut gateway =
        assert_opens_whole(setup().restartable().set("store.url", &postgres.url())).await;
    let route = schedule(&gateway, &gateway.token).await;
    gateway.stop().await;
    let back = "DROP TABLE api_keys; ALTER TABLE schedules DROP COLUMN key_id; UPDATE format SET version = 4";
    postgres.sql(back).await;
    gateway.start_again().await;
    assert_eq!(gateway.read(&route).await["paused"], false);
    Key::new(&gateway).await.schedule(&gateway).await;
}
