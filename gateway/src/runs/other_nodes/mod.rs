//! Runs in a store that other nodes change too: watching the runs that matter here, and taking over
//! from nodes that are gone.

mod keys;
mod mirror;

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, PoisonError};

use tokio::sync::Notify;
use tokio::time::timeout;

pub(crate) use self::mirror::TAIL_ROUTE;
use super::Runs;
use super::execution::persist;
use crate::cluster::{Cluster, ClusterEvent, News, SharedState};
use crate::tasks;

/// A node can come and go between two of this one's heartbeats, so its runs are also looked for this often.
const LAPSES_BETWEEN_SWEEPS: u32 = 6;

/// What is due, for the tasks that do it.
#[derive(Default)]
pub(super) struct Due {
    recovery: Notify,
    timers: Notify,
    /// The runs whose stored state is to be read.
    runs: Mutex<HashSet<String>>,
    has_runs: Notify,
}

impl Due {
    pub(super) fn add_runs(&self, ids: impl IntoIterator<Item = String>) {
        self.runs.lock().unwrap_or_else(PoisonError::into_inner).extend(ids);
        self.has_runs.notify_one();
    }

    async fn next_runs(&self) -> Vec<String> {
        self.has_runs.notified().await;
        std::mem::take(&mut *self.runs.lock().unwrap_or_else(PoisonError::into_inner))
            .into_iter()
            .collect()
    }
}

impl SharedState for Runs {
    fn on_event(&self, event: ClusterEvent<'_>) {
        match event {
            ClusterEvent::Joined | ClusterEvent::NodeLost => self.due.recovery.notify_one(),
            ClusterEvent::Beat { .. } => {
                self.due.add_runs(self.feeds.durable_ids());
                self.due.timers.notify_one();
                self.scheduler.look();
            }
            ClusterEvent::News(News::Run(id)) if self.feeds.get(id).is_some() => {
                self.due.add_runs([id.clone()]);
            }
            ClusterEvent::News(News::ReadyRuns) => self.scheduler.look_if_there_is_room(),
            ClusterEvent::News(_) | ClusterEvent::Disconnected => {}
        }
    }
}

impl Runs {
    pub(super) fn follow_cluster(self: &Arc<Self>, cluster: &Cluster) {
        tasks::spawn(self.clone().watch_stored_runs());
        let (runs, between_sweeps) = (self.clone(), cluster.lapse() * LAPSES_BETWEEN_SWEEPS);
        tasks::spawn(async move {
            loop {
                let _ = timeout(between_sweeps, runs.due.recovery.notified()).await;
                persist(|| runs.recover()).await;
            }
        });
        let runs = self.clone();
        tasks::spawn(async move {
            loop {
                runs.due.timers.notified().await;
                runs.keep_durable_time().await;
            }
        });
    }

    /// One task does all the reading, so an older state never follows a newer one. An error is left to
    /// the next heartbeat.
    async fn watch_stored_runs(self: Arc<Self>) {
        loop {
            let ids = self.due.next_runs().await;
            if ids.is_empty() {
                continue;
            }
            let Ok(states) = self.stores.durable.run_states(ids.clone()).await else { continue };
            let mut states: HashMap<_, _> =
                states.into_iter().map(|it| (it.head.id.clone(), it)).collect();
            for feed in ids.iter().filter_map(|id| self.feeds.get(id)) {
                feed.learn(states.remove(&feed.run_id));
            }
        }
    }
}
