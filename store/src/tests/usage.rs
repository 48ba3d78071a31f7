//! Counting usage once, from any number of nodes, and summing it up.

use futures_util::future::join_all;
use jangate_protocol::gateway::Owner;

use super::fixtures::*;
use super::{TestStore, store};
use crate::usage::*;

const TODAY: u64 = 12;

fn colleague(subject: &str) -> Owner {
    Owner { tenant: Some("t".into()), ..user(subject) }
}

/// One turn, and for each model some output that costs ten a token.
fn used(owner: Owner, day: u64, models: &[(&str, i64)]) -> UsageUpdate {
    let of_model = |&(model, output): &(&str, i64)| {
        (
            model.to_owned(),
            Used { tokens: output, output, cost: output.saturating_mul(10), ..Used::default() },
        )
    };
    let turn = (String::new(), Used { turns: 1, ..Used::default() });
    let days = vec![(day, models.iter().map(of_model).chain([turn]).collect())];
    UsageUpdate { owner, days, reads_user: true, reads_tenant: true }
}

impl TestStore {
    /// The first user's tokens today and cost this month, and then their tenant's.
    async fn update(&self, node: &str, version: u64, users: Vec<UsageUpdate>) -> [i64; 4] {
        let updates =
            UsageUpdates { node: node.into(), version, today: TODAY, first_of_month: 10, users };
        let UsersTotals { user, tenant } = self.update_usage(updates).await.unwrap().remove(0);
        let (user, tenant) = (user.unwrap(), tenant.unwrap());
        [user.today.tokens, user.month_cost, tenant.today.tokens, tenant.month_cost]
    }
}

#[tokio::test]
async fn an_update_counts_once_however_often_and_in_whatever_order_it_comes() {
    let store = store().await;
    let send = async |node, version, day, models: &[_]| {
        store.update(node, version, vec![used(colleague("ada"), day, models)]).await
    };
    assert_eq!(send("a", 1, TODAY, &[("m", 10)]).await, [10, 100, 10, 100]);
    assert_eq!(send("b", 1, TODAY, &[("m", 5)]).await, [15, 150, 15, 150]);
    // An estimate was taken back, and another model answered.
    for version in [3, 3, 4] {
        assert_eq!(send("a", version, TODAY, &[("n", 8)]).await, [13, 130, 13, 130]);
    }
    assert_eq!(send("a", 2, TODAY, &[("m", 99)]).await, [13, 130, 13, 130]);
    assert_eq!(send("a", 5, 11, &[("m", 1)]).await, [13, 140, 13, 140]);
    assert_eq!(send("a", 6, 9, &[("m", 1)]).await, [13, 140, 13, 140]);
    store.forget_node_usage(TODAY).await.unwrap();
    assert_eq!(send("a", 7, TODAY, &[("n", 8)]).await, [13, 140, 13, 140]);
    assert_eq!(
        store.update("a", 8, vec![used(colleague("bob"), TODAY, &[("m", 2)])]).await,
        [2, 20, 15, 160]
    );
    for node in ["c", "d"] {
        assert!(send(node, 1, TODAY, &[("m", i64::MAX)]).await[0] > 1 << 40);
    }
}

#[tokio::test]
async fn nodes_that_write_the_same_users_in_any_order_all_count() {
    let store = store().await;
    let send = |number: usize| {
        let mut users: Vec<_> =
            ["ada", "bob", "cy"].map(|it| used(colleague(it), TODAY, &[("m", 1)])).into();
        users.rotate_left(number % 3);
        let store = &store;
        async move { store.update(&number.to_string(), 1, users).await }
    };
    join_all((0..6).map(send)).await;
    let only_reads = UsageUpdate { days: Vec::new(), ..used(colleague("ada"), 0, &[]) };
    assert_eq!(store.update("x", 1, vec![only_reads]).await, [6, 60, 18, 180]);
}

#[tokio::test]
async fn a_report_sums_by_any_group_with_the_newest_and_dearest_first() {
    let store = store().await;
    let users =
        vec![used(ada(), TODAY, &[("m", 1), ("n", 2)]), used(colleague("bob"), TODAY, &[("m", 4)])];
    store.update("a", 1, users).await;
    store
        .update("a", 2, vec![used(ada(), 9, &[("m", 8)]), used(colleague("cy"), 11, &[("m", 16)])])
        .await;
    let report = async |query: ReportQuery| {
        let rows = store
            .usage_report(ReportQuery { max_rows: query.max_rows.max(3), ..query })
            .await
            .unwrap();
        let line = |it: &ReportRow| {
            assert_eq!((it.used.output, it.used.cost), (it.used.tokens, 10 * it.used.tokens));
            format!(
                "{} {}{}{} {} {}",
                it.day, it.tenant, it.subject, it.model, it.used.tokens, it.used.turns
            )
        };
        rows.iter().map(line).collect::<Vec<_>>().join(", ")
    };
    let all = ReportQuery::default;
    assert_eq!(
        report(ReportQuery { period: Period::Day, by_user: true, ..all() }).await,
        "12 tbob 4 1, 12 ada 3 1, 11 tcy 16 1"
    );
    assert_eq!(
        report(ReportQuery { period: Period::Months(vec![10, 1]), ..all() }).await,
        "10  23 3, 1  8 1"
    );
    assert_eq!(
        report(ReportQuery { by_tenant: true, first_day: 10, ..all() }).await,
        "0 t 20 2, 0  3 1"
    );
    assert_eq!(
        report(ReportQuery { by_model: true, subject: Some("ada".into()), ..all() }).await,
        "0 m 9 0, 0 n 2 0"
    );
    assert_eq!(
        report(ReportQuery { model: Some("m".into()), tenant: Some("t".into()), ..all() }).await,
        "0  20 0"
    );
}
