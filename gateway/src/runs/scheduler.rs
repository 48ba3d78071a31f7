//! Gives ready runs to executors as there is room: first those that have begun, and then the runs of
//! whoever has the fewest executing.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use jangate_adapters::run::{Failure, Outcome};
use jangate_auth::{Grant, Identity};
use jangate_protocol::gateway::{ErrorKind, Owner, Refusal};
use jangate_store::runs::ReadyRun;
use tokio::sync::{Notify, oneshot};
use tokio::time::{sleep, timeout};

use super::admission::is_lack_of_room;
use super::connection::Connection;
use super::execution::{Executor, persist};
use super::{RunError, Runs};
use crate::access::require_scope;
use crate::cluster::{NODE_ID, News};
use crate::leases::{Purpose, Urgency};

const USERS_A_ROUND: usize = 256;
/// A runtime that is slow to start holds up other users' runs for no longer than this.
const START_PATIENCE: Duration = Duration::from_millis(50);
/// Room can also come from a turn rate, another node or a store that works again, which tell nobody.
const RETRY_INTERVAL: Duration = Duration::from_millis(500);
const PAUSE_AFTER_STORE_ERROR: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Scheduler {
    wake: Notify,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    executing: HashMap<Owner, usize>,
    /// The runs that are getting their leases.
    starting: HashSet<String>,
    /// The users who had a run left waiting in the last round.
    waiting: HashSet<Owner>,
    is_pool_full: bool,
    /// This node may have made a run ready since the last round.
    has_own_news: bool,
}

/// Counts one of a user's executors until it is dropped.
pub(super) struct Executing(Arc<Mutex<State>>, Owner);

enum Started {
    Yes,
    /// Another node is finding room for it.
    Elsewhere,
    NoRoomForUser,
    NoRoomForAnyone,
}

/// What a ready run gets to work with.
pub(super) struct Means {
    pub(super) grant: Grant,
    /// `None` if the run needs no runtime to end.
    pub(super) connection: Option<Result<Connection, Refusal>>,
    /// Why it may not go on.
    pub(super) stop: Option<Outcome>,
}

fn lock(state: &Mutex<State>) -> MutexGuard<'_, State> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Drop for Executing {
    fn drop(&mut self) {
        let executing = &mut lock(&self.0).executing;
        match executing.get_mut(&self.1) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(executing.remove(&self.1)),
        }
    }
}

impl Scheduler {
    /// Call it when this node may have made a run ready. If it has no room, the others are told.
    pub(super) fn wake(&self) {
        lock(&self.state).has_own_news = true;
        self.look();
    }

    /// For the runs that other nodes have made ready.
    pub(super) fn look(&self) {
        self.wake.notify_one();
    }

    /// A node that is full looks again by itself, once it has room.
    pub(super) fn look_if_there_is_room(&self) {
        if !lock(&self.state).is_pool_full {
            self.look();
        }
    }

    pub(super) fn note_queued(&self, owner: &Owner) {
        lock(&self.state).waiting.insert(owner.clone());
        self.wake();
    }

    /// Whether a new run of this user would overtake one that waits for room.
    pub(super) fn has_backlog(&self, owner: &Owner) -> bool {
        let state = lock(&self.state);
        state.is_pool_full || state.waiting.contains(owner)
    }

    pub(super) fn count(&self, owner: &Owner) -> Executing {
        *lock(&self.state).executing.entry(owner.clone()).or_default() += 1;
        Executing(self.state.clone(), owner.clone())
    }
}

fn is_urgent(run: &ReadyRun) -> bool {
    run.has_begun || run.is_stopping
}

impl Runs {
    /// It never returns. Once the gateway drains, it only tells the other nodes of the runs that are handed on.
    pub(super) async fn schedule(self: Arc<Self>) {
        let (mut room, mut last_served) = (self.leases.room_changes(), String::new());
        loop {
            room.mark_unchanged();
            let has_own_news = std::mem::take(&mut lock(&self.scheduler.state).has_own_news);
            let is_draining = self.shutdown.draining.is_cancelled();
            let has_backlog =
                !is_draining && self.schedule_round(&mut last_served).await.unwrap_or(true);
            if has_own_news && (is_draining || lock(&self.scheduler.state).is_pool_full) {
                self.cluster.iter().for_each(|cluster| cluster.tell_all(&News::ReadyRuns));
            }
            tokio::select! {
                () = self.scheduler.wake.notified() => {}
                _ = room.changed(), if has_backlog => {}
                () = sleep(RETRY_INTERVAL), if has_backlog => {}
            }
        }
    }

    /// Starts at most one run of each user. Returns whether any run is left waiting for room here.
    async fn schedule_round(self: &Arc<Self>, last_served: &mut String) -> Result<bool, RunError> {
        self.access.revocations.check_are_known()?;
        // A run that is claimed while the list is read would still be in it, and take a second child.
        let was_starting = lock(&self.scheduler.state).starting.clone();
        let mut ready = self.stores.ephemeral.ready_runs(last_served, USERS_A_ROUND).await?;
        // Ephemeral runs go on while the other store is down. A node that may have been removed claims
        // nothing, since the others would take it away again.
        let durable = match &self.cluster {
            Some(it) if !it.is_connected() || !it.has_been_member_since(Instant::now()) => None,
            _ => self.stores.durable.ready_runs(last_served, USERS_A_ROUND).await.ok(),
        };
        let mut has_backlog = durable.is_none();
        ready.extend(durable.unwrap_or_default());
        let next_page =
            ready.last().filter(|_| ready.len() >= USERS_A_ROUND).map(|it| it.owner.digest());
        {
            let state = lock(&self.scheduler.state);
            ready.sort_by_key(|run| (!is_urgent(run), state.executing.get(&run.owner).copied()));
        }
        let (mut waiting, mut is_pool_full, mut served) = (HashSet::new(), false, None);
        for run in ready {
            let owner = run.owner.clone();
            let started = match is_pool_full && !is_urgent(&run) {
                true => Started::NoRoomForAnyone,
                false if was_starting.contains(&run.id) => Started::NoRoomForUser,
                false => self.start_ready(run).await,
            };
            has_backlog |= !matches!(started, Started::Elsewhere);
            match started {
                Started::Yes => served = Some(owner.digest()),
                Started::Elsewhere | Started::NoRoomForUser => {}
                Started::NoRoomForAnyone => is_pool_full = true,
            }
            waiting.insert(owner);
        }
        if let Some(owner) = served.or(next_page.filter(|_| !is_pool_full)) {
            *last_served = owner;
        }
        let mut state = lock(&self.scheduler.state);
        (state.waiting, state.is_pool_full) = (waiting, is_pool_full);
        Ok(has_backlog)
    }

    async fn start_ready(self: &Arc<Self>, run: ReadyRun) -> Started {
        let is_live = |node: &str| Some(self.cluster.as_ref()?.node_of(node).ok()?.is_some());
        if run.reserved_by.as_deref().and_then(is_live) == Some(true) {
            return Started::Elsewhere;
        }
        lock(&self.scheduler.state).starting.insert(run.id.clone());
        let (runs, (report, started)) = (self.clone(), oneshot::channel());
        self.shutdown.leases.spawn(async move {
            let is_taken = match runs.find_means(&run).await {
                Ok(means) => {
                    drop(report.send(Started::Yes));
                    runs.claim(&run, means).await
                }
                Err(no_room) => {
                    drop(report.send(no_room));
                    false
                }
            };
            lock(&runs.scheduler.state).starting.remove(&run.id);
            if is_taken {
                runs.scheduler.wake();
            }
        });
        timeout(START_PATIENCE, started).await.ok().and_then(Result::ok).unwrap_or(Started::Yes)
    }

    /// False if the run is still ready.
    async fn claim(self: &Arc<Self>, run: &ReadyRun, means: Means) -> bool {
        match self.stores.of(&run.id).claim_run(&run.id, &NODE_ID).await {
            Ok(Some(claimed)) => {
                Executor::take_over(self, &run.owner, claimed, means);
                self.tell_other_nodes(&run.id);
            }
            Ok(None) => {}
            Err(error) => {
                drop(means);
                if let jangate_store::Error::Unsure = error {
                    let giving_up = persist(|| self.stores.durable.give_up_run(&run.id, &NODE_ID));
                    self.shutdown.draining.run_until_cancelled(giving_up).await;
                }
                // Giving up the lease announces room, which must not bring another try at once.
                self.shutdown.draining.run_until_cancelled(sleep(PAUSE_AFTER_STORE_ERROR)).await;
                return false;
            }
        }
        true
    }

    /// Judges the run by today's policy, and takes its lease.
    async fn find_means(&self, run: &ReadyRun) -> Result<Means, Started> {
        let grant: Grant = serde_json::from_str(&run.grant).map_err(|error| {
            tracing::error!(run = run.id, %error, "cannot read a run's grant");
            Started::NoRoomForUser
        })?;
        let (identity, stop) = match self.judge(&grant, &run.profile, run.scope.as_deref()) {
            Ok(identity) => (identity, None),
            Err(outcome) => (grant.as_admitted(), Some(*outcome)),
        };
        let is_closing = run.is_stopping || stop.is_some();
        if !run.can_continue && (is_closing || run.has_begun) {
            return Ok(Means { grant, connection: None, stop });
        }
        let urgency = match (is_closing, run.has_begun) {
            (true, _) => Urgency::Closing,
            (false, true) => Urgency::Continuing,
            (false, false) => Urgency::Background,
        };
        let (account, limits) =
            (self.quota.account(&run.owner), self.quota.limits(&identity.scopes));
        if urgency == Urgency::Background && account.take_turns(&limits, 0, Instant::now()).is_err()
        {
            return Err(Started::NoRoomForUser);
        }
        let is_reserved = self.reserve(run, urgency).await?;
        let purpose = Purpose::Run { run_id: run.id.clone(), urgency };
        match self.connect_as(identity, None, &run.profile, purpose).await {
            Err(refusal) if refusal.kind == ErrorKind::QuotaExceeded => Err(Started::NoRoomForUser),
            Err(refusal) if is_lack_of_room(&refusal) || refusal.kind == ErrorKind::Draining => {
                if is_reserved {
                    let _ = self.stores.durable.give_up_run(&run.id, &NODE_ID).await;
                }
                Err(Started::NoRoomForAnyone)
            }
            connection => Ok(Means { grant, connection: Some(connection), stop }),
        }
    }

    /// Where there are other nodes, only one that has room takes a child for a run. It stays the only one
    /// to try while the run waits for its user's limits. Says whether that needed a reservation.
    async fn reserve(&self, run: &ReadyRun, urgency: Urgency) -> Result<bool, Started> {
        let Some(cluster) = self.cluster_of(&run.id).filter(|it| it.other_nodes() > 0) else {
            return Ok(false);
        };
        if !self.leases.may_have_room(urgency) {
            return Err(Started::NoRoomForAnyone);
        }
        match self.stores.durable.reserve_run(&run.id, &NODE_ID, cluster.lapse()).await {
            Ok(true) => Ok(true),
            Ok(false) => Err(Started::Elsewhere),
            Err(_) => Err(Started::NoRoomForUser),
        }
    }

    /// Whom a run works for today, or else how it ends.
    fn judge(
        &self,
        grant: &Grant,
        profile: &str,
        scope: Option<&str>,
    ) -> Result<Identity, Box<Outcome>> {
        let identity = self.access.honour(grant).map_err(Outcome::revoked)?;
        let allowed = require_scope(&identity, scope)
            .and_then(|()| self.access.profile_for(&identity, Some(profile)));
        allowed.map(|_| identity).map_err(|refusal| Outcome::Failed(Failure::from(refusal)).into())
    }
}
