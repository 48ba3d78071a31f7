//! Budgets in money over several nodes, and cost that moves to Postgres.

use crate::broker::common::*;
use crate::broker::reports::{assert_reports_fifteen_cents, spend_fifteen_cents};
use crate::support::*;

#[tokio::test]
#[ignore = "needs Postgres and nginx"]
async fn callers_on_three_nodes_overshoot_a_users_or_a_tenants_budget_by_at_most_a_request_each() {
    let mut provider = RawProvider::start().await;
    let budgets = "[limits]\ncost_per_day = 0.3\n[tenant_limits]\ncost_per_month = 0.5";
    let address = provider.address;
    let mut cluster = Cluster::start(|| with_tenants(brokering(address, "")).config(budgets)).await;
    let mut totals = Vec::new();
    for (tenant, subjects, budget) in [("one", ["ann"; 3], 30), ("many", ["bob", "cy", "dee"], 50)]
    {
        let (mut callers, mut leases) = (Vec::new(), Vec::new());
        for (node, subject) in cluster.nodes.iter().zip(subjects) {
            let (caller, lease) = Caller::leased(node, &member(tenant, subject, "")).await;
            callers.extend([caller.clone(), caller]);
            leases.push(lease);
        }
        let served = spend_together(&mut provider, &callers).await;
        assert!((budget..budget + 6).contains(&served), "{tenant}: {served}");
        totals.push((tenant, served));
    }

    // What two nodes charged outlives them, and is counted once.
    for node in &mut cluster.nodes[1..] {
        node.kill().await;
    }
    let node = &cluster.nodes[0];
    for (tenant, served) in totals {
        let usage =
            super::common::admin_json(node, &["usage", "--by", "tenant", "--tenant", tenant]).await;
        assert_eq!(Charge::shown_in(&usage["usage"][0]), CENT.charge().times(served), "{tenant}");
    }
    let (newcomer, _lease) = Caller::leased(node, &member("many", "eve", "")).await;
    newcomer.ask(Api::Messages, false).refused(402, "budget").await;
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn cost_moves_from_sqlite_to_postgres_once_and_still_counts_against_a_budget() {
    let (postgres, mut provider) = (Postgres::start_unsynced().await, RawProvider::start().await);
    let setup = with_tenants(brokering(provider.address, "")).restartable();
    let mut gateway = setup.set("tenant_limits.cost_per_month", "0.09").start().await;
    spend_fifteen_cents(&gateway, &mut provider).await;
    gateway
        .change_setup(|it| it.set("store.url", &postgres.url()).set("cluster.heartbeat", "500ms"));
    for _ in 0..2 {
        gateway.stop().await;
        gateway.start_again().await;
        assert_reports_fifteen_cents(&gateway).await;
    }
    let (caller, _lease) = Caller::leased(&gateway, &member("acme", "cy", "")).await;
    assert_eq!(spend_together(&mut provider, &[caller]).await, 2);
}
