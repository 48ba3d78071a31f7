//! One user's rates and holdings, judged against the limits of their token. No I/O.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use jangate_config::Limits;
use jangate_protocol::gateway::{ErrorKind, Owner, Refusal};
use jangate_store::shares::{AllShares, NewShare, Share};
use jangate_store::usage::Used;
use serde::{Deserialize, Serialize};

use super::counter::{Counter, Permit};
use super::due::DueUsers;
use super::spending::{SharedTally, Spending};
use crate::cluster::NODE_ID;
use crate::offload::WorkQueue;
use crate::rate::Rate;

/// HTTP connections, tool hosts, and sockets that have yet to resume a lease.
const MAX_CONNECTIONS: usize = 1024;
/// A larger frame counts as one more for each such part of it.
const BYTES_PER_FRAME: usize = 64 * 1024;
/// Reading a frame costs the same whether it is then taken or refused. So after large and refused
/// frames, the gateway stops reading for this long for each.
const PAUSE_PER_FRAME: Duration = Duration::from_millis(5);
/// Enough that one frame of the largest size causes no pause.
const PAUSES_FORGIVEN: Duration = Duration::from_millis(1500);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct HeldLease {
    pub(crate) id: String,
    pub(crate) profile: String,
    /// Seconds since the Unix epoch.
    pub(crate) started_at: u64,
}

/// What a user has open, on one node or on several.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
struct Holding {
    leases: Vec<HeldLease>,
    sessions: usize,
}

/// What a user has on the other nodes, as last heard.
#[derive(Debug, Clone, Default)]
struct Elsewhere {
    /// By the database's clock.
    as_of: u64,
    holding: Holding,
}

/// It outlasts each account, so a user's shares always have rising versions.
static LAST_VERSION: AtomicU64 = AtomicU64::new(0);

#[derive(Default)]
struct State {
    leases: Vec<HeldLease>,
    elsewhere: Elsewhere,
    frames: Rate,
    turns: Rate,
    /// When the pauses that the user's frames have caused are over.
    paused_until: Option<Instant>,
}

pub(crate) struct Account {
    pub(super) owner: Owner,
    pub(crate) spending: Spending,
    /// `None` on SQLite.
    to_share: Option<Arc<DueUsers>>,
    /// Held while one of the user's leases is admitted, so that no other takes the room that is
    /// being made for it.
    pub(crate) admitting: tokio::sync::Mutex<()>,
    sessions: Counter,
    connections: Counter,
    body_bytes: Counter,
    pub(super) work_queue: WorkQueue,
    state: Mutex<State>,
}

impl Account {
    pub(super) fn new(
        owner: Owner,
        tenant: Option<SharedTally>,
        to_share: Option<Arc<DueUsers>>,
    ) -> Self {
        Self {
            owner,
            spending: Spending::new(tenant),
            to_share,
            admitting: tokio::sync::Mutex::default(),
            sessions: Counter::default(),
            connections: Counter::default(),
            body_bytes: Counter::default(),
            work_queue: WorkQueue::default(),
            state: Mutex::default(),
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    // Rates.

    pub(crate) fn spend_frame(
        &self,
        limits: &Limits,
        bytes: usize,
        now: Instant,
    ) -> Result<(), Refusal> {
        let limit = limits.frames_per_minute;
        if self.state().frames.take(1 + (bytes / BYTES_PER_FRAME) as u32, limit, now) {
            return Ok(());
        }
        Err(ErrorKind::RateLimited
            .because(format!("you are over limits.frames_per_minute, which is {limit}")))
    }

    /// Until when to stop reading from the connection that sent this frame. The pauses of all of a
    /// user's connections add up, so opening more of them gains nothing.
    pub(crate) fn pause_after(
        &self,
        limits: &Limits,
        bytes: usize,
        was_refused: bool,
        now: Instant,
    ) -> Option<Instant> {
        let frames = (bytes / BYTES_PER_FRAME) as u32 + u32::from(was_refused);
        if frames == 0 || limits.frames_per_minute == 0 {
            return None;
        }
        let paused_until = &mut self.state().paused_until;
        let until = paused_until.map_or(now, |until| until.max(now)) + PAUSE_PER_FRAME * frames;
        *paused_until = Some(until);
        let forgiven = if was_refused { Duration::ZERO } else { PAUSES_FORGIVEN };
        until.checked_sub(forgiven).filter(|until| *until > now)
    }

    /// With a `count` of 0 it only says whether a turn could begin now.
    pub(crate) fn take_turns(
        &self,
        limits: &Limits,
        count: u32,
        now: Instant,
    ) -> Result<(), Refusal> {
        let limit = limits.turns_per_minute;
        if self.state().turns.take(count, limit, now) {
            return Ok(());
        }
        Err(ErrorKind::RateLimited
            .because(format!("you are over limits.turns_per_minute, which is {limit}")))
    }

    pub(crate) fn count_turn(&self, day: u64) {
        self.spending.add(day, "", Used { turns: 1, ..Used::default() });
    }

    // What the user holds.

    /// False if the user already has `limit` leases on this node. 0 is no limit.
    pub(super) fn add_lease(&self, lease: HeldLease, limit: usize) -> bool {
        let leases = &mut self.state().leases;
        let has_room = limit == 0 || leases.len() < limit;
        leases.extend(has_room.then_some(lease));
        has_room
    }

    pub(super) fn remove_lease(&self, id: &str) {
        self.state().leases.retain(|lease| lease.id != id);
        self.tell_other_nodes();
    }

    /// On all nodes, oldest first.
    pub(super) fn leases(&self) -> Vec<HeldLease> {
        let state = self.state();
        let mut leases = [&*state.leases, &state.elsewhere.holding.leases].concat();
        leases.sort_by_key(|lease| lease.started_at);
        leases
    }

    /// A live session's place under `limits.sessions_per_user`.
    pub(crate) fn take_session(&self, limits: &Limits) -> Result<Permit, Refusal> {
        let limit = limits.sessions_per_user;
        let limit_here = match limit {
            0 => usize::MAX,
            _ => limit.saturating_sub(self.state().elsewhere.holding.sessions),
        };
        self.sessions.take_one(limit_here).ok_or_else(|| {
            ErrorKind::QuotaExceeded.because(format!(
                "you already have {limit} sessions, which is limits.sessions_per_user; archive one"
            ))
        })
    }

    /// On all nodes.
    pub(crate) fn sessions(&self) -> usize {
        self.sessions.total().saturating_add(self.state().elsewhere.holding.sessions)
    }

    pub(crate) fn take_connection(&self) -> Result<Permit, Refusal> {
        self.connections.take_one(MAX_CONNECTIONS).ok_or_else(|| {
            ErrorKind::RateLimited
                .because(format!("you already have {MAX_CONNECTIONS} connections open"))
        })
    }

    pub(crate) fn owns_connection(&self, permit: &Permit) -> bool {
        self.connections.has_issued(permit)
    }

    /// Counts the bytes of one HTTP body, which grows as it arrives, among all of the user's bodies.
    pub(crate) fn body_permit(&self) -> Permit {
        self.body_bytes.empty_permit()
    }

    // The other nodes.

    /// Sends this node's figures for the user soon, in the background.
    pub(crate) fn tell_other_nodes(&self) {
        self.to_share.iter().for_each(|due| due.add(&self.owner));
    }

    /// All that the user has on this node, for the store.
    pub(super) fn share(&self, day: u64, lease_limit: usize) -> NewShare {
        let state = self.state();
        let holding = Holding { leases: state.leases.clone(), sessions: self.sessions.total() };
        let share = Share {
            node: NODE_ID.clone(),
            version: LAST_VERSION.fetch_add(1, Ordering::Relaxed) + 1,
            leases: holding.leases.len() as u64,
            holding: serde_json::to_string(&holding).expect("a holding has string keys"),
        };
        NewShare { owner: self.owner.clone(), share, day, lease_limit: lease_limit as u64 }
    }

    pub(super) fn learn(&self, all: &AllShares) {
        let mut news = Elsewhere { as_of: all.as_of, holding: Holding::default() };
        for share in all.shares.iter().filter(|it| it.node != *NODE_ID) {
            let Holding { leases, sessions } =
                serde_json::from_str(&share.holding).unwrap_or_default();
            news.holding.leases.extend(leases);
            news.holding.sessions = news.holding.sessions.saturating_add(sessions);
        }
        let known = &mut self.state().elsewhere;
        if news.as_of >= known.as_of {
            *known = news;
        }
    }

    pub(super) fn has_leases(&self) -> bool {
        !self.state().leases.is_empty()
    }

    pub(super) fn holds_any_elsewhere(&self) -> bool {
        !self.state().elsewhere.holding.leases.is_empty()
    }

    pub(super) fn forget_other_nodes(&self) {
        self.state().elsewhere = Elsewhere::default();
    }

    /// Whether a new account would have the same rates and holdings.
    pub(super) fn is_blank(&self, now: Instant) -> bool {
        let state = self.state();
        state.frames.is_untouched(now)
            && state.turns.is_untouched(now)
            && [&self.sessions, &self.connections, &self.body_bytes]
                .iter()
                .all(|it| it.total() == 0)
    }
}

#[cfg(test)]
impl Account {
    pub(crate) fn for_test(owner: Owner) -> Arc<Self> {
        Arc::new(Self::new(owner, None, None))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_frames_share_one_pace_and_small_ones_are_paced_only_when_refused() {
        let account =
            Account::for_test(Owner { issuer: "i".into(), tenant: None, subject: "s".into() });
        let (now, after) = (Instant::now(), Duration::from_millis);
        let pause_after =
            |bytes, was_refused| account.pause_after(&Limits::default(), bytes, was_refused, now);
        assert_eq!(pause_after(100, true), Some(now + after(5)));
        assert_eq!(pause_after(16 << 20, false), None);
        assert_eq!(pause_after(16 << 20, false), Some(now + after(1065)));
        assert_eq!(pause_after(100, false), None);
    }
}
