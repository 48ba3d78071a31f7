//! Settings for Postgres and for a cluster that are wrong.

use std::net::TcpListener;

use super::common::*;
use super::proxy::{Network, Proxy};
use crate::runs::common::*;
use crate::support::*;

#[tokio::test]
async fn a_store_or_a_cluster_that_is_half_set_up_is_refused_by_name() {
    let unused = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = unused.local_addr().unwrap();
    let [postgres, redis] = ["postgres", "redis"].map(|it| format!("{it}://u:hunter2@{address}/0"));
    let (advertised, odd_mode) = (address.to_string(), format!("{postgres}?sslmode=sometimes"));
    let (url, advertise) = (("store.url", &*postgres), ("cluster.advertise", &*advertised));
    let secret = ("cluster.secret_file", "jangate.toml");
    for (settings, words) in [
        (&[advertise, secret][..], &["store.url"][..]),
        (&[url, secret], &["cluster.advertise"]),
        (&[url, advertise], &["cluster.secret_file"]),
        (&[url, advertise, secret], &["at least 32 bytes"]),
        (&[("store.url", &redis)], &["store.url", "postgres://"]),
        (&[("store.url", "hunter2@db")], &["store.url", "postgres://"]),
        (&[("store.url", &odd_mode)], &["store.url", "sslmode"]),
        (&[url, ("store.max_connections", "1")], &["store.max_connections"]),
        // As release 210534b had them.
        (&[("cluster.url", &redis), advertise, secret], &["cluster.url", "Postgres", "store"]),
        (&[url, advertise, secret, ("cluster.prefix", "a")], &["cluster.prefix", "schema"]),
    ] {
        let setup = Setup::new().config("# short");
        let log = refusal(settings.iter().fold(setup, |it, (key, value)| it.set(key, value))).await;
        words.iter().for_each(|word| assert_has(&log, word));
    }
    let in_a_file = Setup::new().config(&format!("[cluster]\nurl = '{redis}'"));
    assert_has(refusal(in_a_file).await, "jangate.toml:2: cluster.url");
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_refusal_by_postgres_ends_the_start_with_its_cause_and_no_password() {
    let postgres = Postgres::start_unsynced().await;
    postgres.sql("CREATE ROLE guest LOGIN PASSWORD 'hunter2 @/:%'").await;
    postgres.sql("CREATE DATABASE latin ENCODING 'LATIN1' TEMPLATE template0").await;
    let url =
        |user: &str, database: &str| format!("postgres://{user}@{}/{database}", postgres.address);
    let (owner, guest) =
        (format!("jangate:{}", Postgres::PASSWORD), "guest:hunter2%20%40%2F%3A%25");
    for (url, words) in [
        (url("jangate:hunter2-is-wrong", "postgres"), "password authentication failed"),
        (url("jangate", "postgres"), "password"),
        (url(&owner, "absent"), "\"absent\" does not exist"),
        (url(&owner, "latin"), "UTF8"),
        (url(guest, "postgres"), "permission denied"),
    ] {
        let log = refusal(Setup::new().set("store.url", &url)).await;
        assert!(log.contains("store.url") && log.contains(words), "{words}: {log}");
    }

    // Owning the schema is privilege enough.
    postgres.sql("CREATE SCHEMA theirs AUTHORIZATION guest").await;
    let setup = Setup::new().set("store.url_file", "url").set("store.schema", "theirs");
    std::fs::write(setup.home.path().join("url"), url(guest, "postgres") + "\r\n").unwrap();
    let gateway = setup.start().await;
    gateway.runs().start(json!({"input": "hello"})).await.result().await;
    assert_eq!(postgres.sql("SELECT count(*) FROM theirs.runs").await, "1");
    assert!(!gateway.log().contains("hunter2"));
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_gateway_that_cannot_reach_postgres_says_where_and_admits_nobody_until_it_can() {
    let mut postgres = Postgres::start_unsynced().await;
    let proxy = Proxy::start(postgres.address).await;
    let mut first = Setup::new().with_admin().set("store.url", &postgres.url()).start().await;
    let bob = first.token_for("bob", &[]).await;
    first.admin(&["revoke", "--subject", "bob"]).await;
    first.stop().await;
    postgres.stop().await;
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let not_postgres = serve(axum::Router::new()).await;
    proxy.set(Network::Cutting);

    let start = async |address, cause: &str| {
        let gateway = Setup::new().set("store.url", &Postgres::url_at(address)).start().await;
        let words = format!("cannot reach Postgres at {address}");
        assert_has(gateway.logged(1, &words).await, cause);
        let (status, why) = gateway.get(gateway.url("/readyz")).await;
        assert!(status == 503 && why.contains(&words), "{status}: {why}");
        let refused = gateway.request("GET", "/v1/me", &gateway.token, Value::Null).await;
        let told = format!("{why} {} {}", refused.1, gateway.log());
        assert!(!told.contains("hunter2"), "{told}");
        assert_refused(refused, 503, "no_capacity");
    };
    tokio::join!(
        start(postgres.address, "refused"),
        start(silent.local_addr().unwrap(), "time"),
        start(not_postgres, ""),
        start(proxy.address, ""),
    );

    first.start_again().await;
    assert_eq!(status_of(&first, &bob).await, 503);
    postgres.start_again().await;
    until_it_says("readiness", async || first.get(first.url("/readyz")).await.0 == 200).await;
    assert_eq!((status_of(&first, &first.token).await, status_of(&first, &bob).await), (200, 401));
}
