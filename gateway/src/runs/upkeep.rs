//! What is done for runs in the background: recovery, timers, retention, revocations and deleted threads.

use std::sync::Arc;
use std::time::Duration;

use jangate_adapters::run::Outcome;
use jangate_auth::Grant;
use jangate_store::runs::KEY_LIFE;
use jangate_store::{Error, Store};
use tokio::sync::mpsc;
use tokio::time::sleep;

use super::Runs;
use super::execution::persist;
use crate::access::GrantChanges;
use crate::cluster::{NODE_ID, News};
use crate::leases::DeletedThread;
use crate::tasks;

const TIMER_INTERVAL: Duration = Duration::from_millis(500);
const GRANTS_A_PAGE: usize = 1000;
/// All users' ended ephemeral runs can have this part of `limits.total_buffer`.
const PART_IN_MEMORY: usize = 4;

impl Runs {
    /// Takes over the runs that the last process left, and starts the tasks that keep runs going.
    pub(crate) async fn start_upkeep(self: &Arc<Self>) {
        // This comes before any request, which could otherwise wait on a run that nobody is admitting.
        let is_recovered = self.recover().await.is_ok();
        if let Some(cluster) = &self.cluster {
            self.follow_cluster(cluster);
        } else if !is_recovered {
            let runs = self.clone();
            tasks::spawn(async move { persist(|| runs.recover()).await });
        }
        tasks::spawn(self.clone().schedule());
        tasks::spawn(self.clone().keep_time());
        tasks::spawn(self.clone().enforce_revocations(self.access.grant_changes()));
        if let Some(deleted) = self.leases.take_deleted_threads() {
            tasks::spawn(self.clone().follow_deletions(deleted));
        }
    }

    pub(super) async fn recover(&self) -> Result<(), Error> {
        let count = self.stores.durable.recover_runs(&NODE_ID).await?;
        if count > 0 {
            tracing::info!(count, "recovering runs");
            self.scheduler.wake();
            self.cluster.iter().for_each(|cluster| cluster.tell_all(&News::ReadyRuns));
        }
        Ok(())
    }

    async fn keep_time(self: Arc<Self>) {
        loop {
            sleep(TIMER_INTERVAL).await;
            let config = self.config.get();
            let in_memory = (config.limits.total_buffer / PART_IN_MEMORY) as u64;
            self.tick(&self.stores.ephemeral, config.runs.retention.min(KEY_LIFE), Some(in_memory))
                .await;
            // On Postgres each node does this at its heartbeat.
            if self.cluster.is_none() {
                self.keep_durable_time().await;
            }
        }
    }

    pub(super) async fn keep_durable_time(&self) {
        self.tick(&self.stores.durable, self.config.get().runs.retention, None).await;
    }

    /// An error is left to the next tick, and the store has logged it.
    async fn tick(&self, store: &Store, retention: Duration, max_bytes: Option<u64>) {
        if store.wake_runs().await.unwrap_or(false) {
            self.scheduler.wake();
        }
        while store.forget_runs(retention, max_bytes).await.unwrap_or(false) {}
    }

    /// An executor watches its own grant, so this is for the runs that have none. It looks at once, since the
    /// last process may not have finished, and the config may have changed while no gateway ran.
    async fn enforce_revocations(self: Arc<Self>, mut changes: GrantChanges) {
        loop {
            persist(|| self.stop_revoked(&self.stores.ephemeral)).await;
            persist(|| self.stop_revoked(&self.stores.durable)).await;
            changes.changed().await;
        }
    }

    async fn stop_revoked(self: &Arc<Self>, store: &Store) -> Result<(), Error> {
        let mut after = String::new();
        loop {
            let page = store.open_grants(&after, GRANTS_A_PAGE).await?;
            let Some(last) = page.last() else { return Ok(()) };
            after.clone_from(&last.id);
            for run in page {
                let grant = serde_json::from_str::<Grant>(&run.grant);
                if let Ok(Err(refusal)) = grant.map(|grant| self.access.honour(&grant)) {
                    self.stop(&run.id, Outcome::revoked(refusal)).await?;
                }
            }
        }
    }

    async fn follow_deletions(self: Arc<Self>, mut deleted: mpsc::Receiver<DeletedThread>) {
        while let Some(thread) = deleted.recv().await {
            persist(|| self.delete_runs_of(&thread)).await;
        }
    }

    pub(super) async fn delete_runs_of(&self, thread: &DeletedThread) -> Result<(), Error> {
        let DeletedThread { owner, storage, thread_id } = thread;
        for id in self.stores.durable.delete_runs_of_thread(owner, storage, thread_id).await? {
            self.feeds.open(&id).stop_here(Outcome::cancelled());
            self.announce(&id);
        }
        Ok(())
    }
}
