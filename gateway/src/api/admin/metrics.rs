//! `/metrics`: the counters, and gauges that are read from each layer at the scrape.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use jangate_broker::{Broker, ProviderStatus};

use crate::api::nodes::Forwarder;
use crate::current_config::CurrentConfig;
use crate::leases::Leases;
use crate::pool::{Pool, PoolStatus, ProfileStatus};
use crate::runs::{RunStatistics, Runs, Webhooks};
use crate::telemetry::{Gauges, METRICS};
use crate::tools::HostConnections;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

#[expect(clippy::too_many_arguments, reason = "it reads every layer")]
pub(super) async fn scrape(
    State(broker): State<Arc<Broker>>,
    State(config): State<CurrentConfig>,
    State(leases): State<Arc<Leases>>,
    State(runs): State<Arc<Runs>>,
    State(pool): State<Arc<Pool>>,
    State(hosts): State<Arc<HostConnections>>,
    State(webhooks): State<Arc<Webhooks>>,
    State(Forwarder { cluster, .. }): State<Forwarder>,
) -> impl IntoResponse {
    let runs = runs.statistics().await;
    let queued_webhooks = webhooks.count_queued().await;
    let text = METRICS.render(|gauges| {
        add_runs(gauges, runs);
        add_profiles(gauges, &pool.status(), &leases);
        add_providers(gauges, &broker.status());
        let (buffered, limit) = (leases.buffered_bytes(), config.get().limits.total_buffer);
        gauges.add(
            "buffered_bytes",
            "Bytes held in queues, for replay, and by runs and chats",
            buffered,
        );
        gauges.add("buffer_limit_bytes", "The most that they may hold", limit);
        let toolsets = hosts.tool_hosts.status();
        let replicas = toolsets.iter().map(|it| it.replicas.len()).sum();
        gauges.add("tool_replicas", "Registered tool host replicas", replicas);
        let waiting = toolsets.iter().map(|it| it.waiting).sum();
        gauges.add("tool_calls_waiting", "Calls that wait for a replica", waiting);
        if let Some(count) = queued_webhooks {
            gauges.add("webhooks_queued", "Webhooks that are not yet delivered", count as usize);
        }
        if let Some(cluster) = cluster {
            gauges.add("cluster_nodes", "Live nodes, this one included", 1 + cluster.other_nodes());
            gauges.add("postgres_up", "1 while Postgres answers", cluster.is_connected().into());
        }
    });
    ([(CONTENT_TYPE, OPEN_METRICS)], text)
}

fn add_runs(
    gauges: &mut Gauges,
    RunStatistics { open, written, errors, statements }: RunStatistics,
) {
    let open = open.into_iter().map(|(status, count)| (status.as_str(), count as usize));
    gauges.add_by("status", "runs_open", "Runs that have not ended", open);
    gauges.add_total("store_commits", "Transactions that the store has synced", written.commits);
    gauges.add_total("store_writes", "Writes in those transactions", written.writes);
    gauges.add_total("store_errors", "Reads and writes that the store has failed", errors);
    if let Some(count) = statements {
        gauges.add_total("store_statements", "Statements sent to Postgres", count);
    }
}

fn add_providers(gauges: &mut Gauges, providers: &[(String, ProviderStatus)]) {
    let mut add = |name: &str, help: &str, read: fn(&ProviderStatus) -> usize| {
        gauges.add_by(
            "provider",
            name,
            help,
            providers.iter().map(|(name, it)| (&**name, read(it))),
        );
    };
    add("provider_requests", "Requests that a provider has open", |it| it.requests);
    add("provider_queue", "Requests that wait under max_concurrent", |it| it.queued);
    add("provider_failing", "1 while a model is refused because it keeps failing", |it| {
        it.is_failing.into()
    });
}

fn add_profiles(gauges: &mut Gauges, pool: &PoolStatus, leases: &Leases) {
    // A profile that a reload has removed is listed for as long as it has leases.
    let leases = leases.all();
    let mut counts: BTreeMap<&str, usize> = pool.profiles.iter().map(|it| (&*it.name, 0)).collect();
    leases.iter().for_each(|lease| *counts.entry(&lease.profile.name).or_default() += 1);
    gauges.add_by("profile", "leases", "Live leases", counts);
    let mut add = |name: &str, help: &str, read: &dyn Fn(&ProfileStatus) -> usize| {
        gauges.add_by("profile", name, help, pool.profiles.iter().map(|it| (&*it.name, read(it))));
    };
    add("pool_warm", "Spare children", &|it| it.warm);
    add("pool_starting", "Children that are starting", &|it| it.starting);
    add("pool_waiting", "Clients that wait for a child to start", &|it| it.waiting);
    add("pool_failing", "1 while the last child failed to start", &|it| it.failing.into());
    gauges.add("pool_children", "Children in any state", pool.children);
    gauges.add("pool_max", "The most children at once", pool.max);
}
