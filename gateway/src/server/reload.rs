//! Reloading the config, in three steps.
//!
//! 1. Check: read the file and the key files, and try everything that can fail. It writes nothing.
//! 2. Commit: write what the new config needs on disk, which is a local key or new storages.
//! 3. Apply: swap each layer's state. It cannot fail, and it does not wait.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use jangate_config::{Config, ConfigError, Reloaded, Sources};
use jangate_store::Store;
use serde_json::json;
use tokio::sync::{mpsc, watch};
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tracing::{error, info, warn};

use super::housekeeping::follow_aliases;
use super::{Checked, cluster_of, unwritable};
use crate::access::{Access, Keys};
use crate::api::{ReloadError, ReloadReport, ReloadRequest};
use crate::cluster::Cluster;
use crate::leases::Leases;
use crate::pool::{Pool, PoolSetup, StoragePlan};
use crate::runs::Webhooks;
use crate::telemetry::{METRICS, audit};
use crate::tools::ToolHosts;

/// Longer than the wait for another node's lock on the storages.
const CHECK_TIMEOUT: Duration = Duration::from_secs(30);
const CLUSTER_SECRET: &str = "cluster.secret_file";

pub(super) struct Reloader {
    pub(super) sources: Sources,
    pub(super) config: watch::Sender<Arc<Config>>,
    pub(super) store: Store,
    pub(super) access: Arc<Access>,
    pub(super) pool: Arc<Pool>,
    pub(super) leases: Arc<Leases>,
    pub(super) tool_hosts: Arc<ToolHosts>,
    pub(super) webhooks: Arc<Webhooks>,
    pub(super) cluster: Option<Arc<Cluster>>,
    pub(super) draining: CancellationToken,
}

/// A config that has passed every check.
struct Plan {
    config: Config,
    restart_needed: Vec<&'static str>,
    checked: Checked,
    storages: StoragePlan,
    /// `None` if `[audit]` is unchanged.
    audit: Option<audit::Writer>,
}

/// All that the layers change to.
struct Change {
    config: Config,
    restart_needed: Vec<&'static str>,
    keys: Keys,
    pool: PoolSetup,
    audit: Option<audit::Writer>,
}

impl Reloader {
    /// Takes one request at a time. All file work runs on blocking threads, away from the relay.
    pub(super) async fn run(self, mut requests: mpsc::Receiver<ReloadRequest>) {
        let this = Arc::new(self);
        while let Some(ReloadRequest { admin, reply }) = requests.recv().await {
            let via = if admin.is_some() { "admin" } else { "signal" };
            info!(via, "reloading the config");
            let record = |event, mut details: serde_json::Value| {
                details["via"] = via.into();
                audit::record(event, admin.as_ref(), details);
            };
            let outcome = this.prepare().await.map(|mut change| {
                let new_audit = change.audit.take();
                let is_other_file = audit_file(&this.config.borrow()) != audit_file(&change.config);
                let report = this.apply(change);
                let ReloadReport { profiles_added, profiles_removed, restart_needed, .. } = &report;
                let details = json!({
                    "profilesAdded": profiles_added,
                    "profilesRemoved": profiles_removed,
                    "restartNeeded": restart_needed,
                });
                // The old audit log gets the line too, or it would end without saying why.
                if is_other_file {
                    record("config_reloaded", details.clone());
                }
                new_audit.into_iter().for_each(audit::Writer::install);
                record("config_reloaded", details);
                report
            });
            match &outcome {
                Ok(report) => {
                    let config = this.config.borrow().clone();
                    follow_aliases(&this.store, &config).await;
                    note_success(report);
                }
                Err(cause) => {
                    METRICS.reload_failed();
                    record("config_reload_failed", json!({"cause": cause.to_string()}));
                    error!(cause = cause.to_string(), "the config is not reloaded");
                }
            }
            let _ = reply.send(outcome);
        }
    }

    async fn prepare(self: &Arc<Self>) -> Result<Change, ReloadError> {
        let this = self.clone();
        let checking = async { timeout(CHECK_TIMEOUT, spawn_blocking(move || this.check())).await };
        let checked = self.draining.run_until_cancelled(checking).await;
        let plan = checked.ok_or(ReloadError::Draining)?.ok().and_then(Result::ok);
        let plan = plan.ok_or(ReloadError::Unfinished)??;
        // The commit is never given up on: what it writes has to be applied.
        let this = self.clone();
        Ok(spawn_blocking(move || this.commit(plan))
            .await
            .map_err(|_| ReloadError::Unfinished)??)
    }

    fn check(&self) -> Result<Plan, ConfigError> {
        let running = self.config.borrow().clone();
        let Reloaded { as_written, in_force: config, mut restart_needed } =
            self.sources.reload(&running)?;
        // The secret can change in its file while the key that names the file stays the same.
        if let (Some((_, next)), Some(joined)) = (cluster_of(&as_written)?, &self.cluster)
            && as_written.cluster.is_on()
            && !joined.has_secret_of(&next)
            && !restart_needed.contains(&CLUSTER_SECRET)
        {
            restart_needed.push(CLUSTER_SECRET);
        }
        let mut checked = Checked::new(&config)?;
        checked.pool.keep_capabilities(&self.pool);
        self.tool_hosts.check_groups(&config)?;
        let audit = (config.audit != running.audit).then(|| audit::Writer::new(&config.audit));
        let audit = audit.transpose();
        let audit =
            audit.map_err(|error| unwritable(&config, "audit.file", &config.audit.file, error))?;
        // This comes last, since it locks the storages against other nodes.
        let storages = StoragePlan::new(&config)?;
        Ok(Plan { config, restart_needed, checked, storages, audit })
    }

    fn commit(&self, plan: Plan) -> Result<Change, ConfigError> {
        let Plan { config, restart_needed, checked, storages, audit } = plan;
        // The keys come first: a damaged local key fails here, before any storage is recorded.
        let keys = Keys::new(checked.issuers, &config, self.cluster.as_deref())?;
        let pool = checked.pool.commit(storages, &config)?;
        Ok(Change { config, restart_needed, keys, pool, audit })
    }

    fn apply(&self, Change { config, restart_needed, keys, pool, .. }: Change) -> ReloadReport {
        let config = Arc::new(config);
        METRICS.config_loaded(config.profiles.values());
        // The config goes first, so that child logs mask a new key before any child has it.
        let before = self.config.send_replace(config.clone());
        self.access.apply(keys, &config);
        self.tool_hosts.set_groups(config.profiles.values());
        self.leases.set_buffer_limits(&config.limits);
        self.pool.apply(pool);
        self.webhooks.apply(&config);

        let only_in = |one: &Config, other: &Config| {
            one.profiles.keys().filter(|it| !other.profiles.contains_key(*it)).cloned().collect()
        };
        let known = warnings(&before);
        ReloadReport {
            profiles_added: only_in(&config, &before),
            profiles_removed: only_in(&before, &config),
            restart_needed,
            warnings: warnings(&config).into_iter().filter(|it| !known.contains(it)).collect(),
        }
    }
}

fn audit_file(config: &Config) -> Option<&Path> {
    config.audit.enabled.then_some(&config.audit.file)
}

fn warnings(config: &Config) -> Vec<String> {
    let of_profiles = (config.profiles.iter())
        .filter_map(|(name, profile)| Some(format!("profile {name}: {}", profile.warning()?)));
    config.warnings.iter().cloned().chain(of_profiles).collect()
}

fn note_success(report: &ReloadReport) {
    let ReloadReport { profiles_added, profiles_removed, restart_needed, warnings } = report;
    METRICS.reloaded(restart_needed.len());
    warnings.iter().for_each(|warning| warn!("{warning}"));
    if !restart_needed.is_empty() {
        warn!(keys = restart_needed.join(", "), "these keys keep their old values until a restart");
    }
    info!(?profiles_added, ?profiles_removed, "the config is reloaded");
}
