//! One user's usage and holdings, judged against the limits that are in force. No I/O.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use jangate_protocol::gateway::{ErrorKind, Owner, Refusal};
use jangate_store::DayUsage;
use jangate_store::shares::{AllShares, NewShare, Share};
use serde::{Deserialize, Serialize};

use super::counter::{Counter, Permit};
use super::shared::ChangedUsers;
use crate::cluster::NODE_ID;
use crate::current_config::CurrentConfig;
use crate::offload::WorkQueue;
use crate::rate::Rate;

/// HTTP connections, tool hosts, and sockets that have yet to resume a lease.
const MAX_CONNECTIONS: usize = 1024;
/// During a turn, other nodes hear of usage each time that another twentieth of the budget is spent.
const BUDGET_STEPS: u64 = 20;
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

/// What a user has on the other nodes, and has used there and before this process, as last heard.
#[derive(Debug, Clone, Default)]
struct Elsewhere {
    /// By the database's clock.
    as_of: u64,
    holding: Holding,
    usage: DayUsage,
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
    /// In this process.
    usage: DayUsage,
    /// Totals that are not stored yet: today's, and for a moment after midnight yesterday's.
    unstored: Vec<DayUsage>,
}

impl State {
    fn usage_on(&mut self, day: u64) -> &mut DayUsage {
        if day > self.usage.day {
            self.usage = DayUsage::none_on(day);
        }
        &mut self.usage
    }

    fn mark_unstored(&mut self) {
        let usage = self.usage;
        self.unstored.retain(|older| older.day != usage.day);
        self.unstored.push(usage);
    }
}

pub(crate) struct Account {
    pub(super) owner: Owner,
    config: CurrentConfig,
    changed: Arc<ChangedUsers>,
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
    pub(super) fn new(owner: Owner, config: CurrentConfig, changed: Arc<ChangedUsers>) -> Self {
        Self {
            owner,
            config,
            changed,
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

    pub(crate) fn spend_frame(&self, bytes: usize, now: Instant) -> Result<(), Refusal> {
        let limit = self.config.get().limits.frames_per_minute;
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
        bytes: usize,
        was_refused: bool,
        now: Instant,
    ) -> Option<Instant> {
        let frames = (bytes / BYTES_PER_FRAME) as u32 + u32::from(was_refused);
        if frames == 0 || self.config.get().limits.frames_per_minute == 0 {
            return None;
        }
        let paused_until = &mut self.state().paused_until;
        let until = paused_until.map_or(now, |until| until.max(now)) + PAUSE_PER_FRAME * frames;
        *paused_until = Some(until);
        let forgiven = if was_refused { Duration::ZERO } else { PAUSES_FORGIVEN };
        until.checked_sub(forgiven).filter(|until| *until > now)
    }

    pub(crate) fn begin_turn(&self, now: Instant, day: u64) -> Result<(), Refusal> {
        self.take_turns(1, now, day)
    }

    /// Whether a turn could begin now.
    pub(crate) fn check_turn(&self, now: Instant, day: u64) -> Result<(), Refusal> {
        self.take_turns(0, now, day)
    }

    fn take_turns(&self, count: u32, now: Instant, day: u64) -> Result<(), Refusal> {
        self.check_budget(day)?;
        let limit = self.config.get().limits.turns_per_minute;
        if self.state().turns.take(count, limit, now) {
            return Ok(());
        }
        Err(ErrorKind::RateLimited
            .because(format!("you are over limits.turns_per_minute, which is {limit}")))
    }

    // The day's usage and budget.

    pub(crate) fn count_turn(&self, day: u64) {
        let mut state = self.state();
        state.usage_on(day).turns += 1;
        state.mark_unstored();
    }

    /// `tokens` is negative when an estimate was too high.
    pub(crate) fn charge(&self, tokens: i64, day: u64) {
        let step = self.config.get().limits.tokens_per_day.div_ceil(BUDGET_STEPS);
        let mut state = self.state();
        let usage = state.usage_on(day);
        let before = usage.tokens;
        usage.tokens = before.saturating_add_signed(tokens);
        if step > 0 && usage.tokens / step > before / step {
            self.tell_other_nodes();
        }
        state.mark_unstored();
    }

    pub(crate) fn check_budget(&self, day: u64) -> Result<(), Refusal> {
        let limit = self.config.get().limits.tokens_per_day;
        if limit == 0 || self.usage(day).tokens < limit {
            return Ok(());
        }
        let why = format!(
            "you have used today's {limit} tokens (limits.tokens_per_day); they renew at midnight UTC"
        );
        Err(ErrorKind::QuotaExceeded.because(why))
    }

    /// On all nodes.
    pub(crate) fn usage(&self, day: u64) -> DayUsage {
        let mut state = self.state();
        let mut usage = *state.usage_on(day);
        usage.add(state.elsewhere.usage);
        usage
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
    pub(crate) fn take_session(&self) -> Result<Permit, Refusal> {
        let limit = self.config.get().limits.sessions_per_user;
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
        self.changed.add(&self.owner);
    }

    /// All that the user has on this node, for the store.
    pub(super) fn share(&self, day: u64, lease_limit: usize) -> NewShare {
        let mut state = self.state();
        let holding = Holding { leases: state.leases.clone(), sessions: self.sessions.total() };
        let share = Share {
            node: NODE_ID.clone(),
            version: LAST_VERSION.fetch_add(1, Ordering::Relaxed) + 1,
            leases: holding.leases.len() as u64,
            holding: serde_json::to_string(&holding).expect("a holding has string keys"),
            usage: *state.usage_on(day),
        };
        let earlier =
            state.unstored.iter().filter(|it| it.day < share.usage.day).copied().collect();
        NewShare { owner: self.owner.clone(), share, earlier, lease_limit: lease_limit as u64 }
    }

    pub(super) fn learn(&self, all: &AllShares) {
        let mut news =
            Elsewhere { as_of: all.as_of, holding: Holding::default(), usage: all.usage };
        for share in &all.shares {
            if share.node == *NODE_ID {
                news.usage = news.usage.without(share.usage);
                continue;
            }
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

    /// Whether the store counts, or should count, anything of this node's for the user.
    pub(super) fn has_share(&self) -> bool {
        let state = self.state();
        !state.leases.is_empty() || state.usage != DayUsage::none_on(state.usage.day)
    }

    pub(super) fn holds_any_elsewhere(&self) -> bool {
        !self.state().elsewhere.holding.leases.is_empty()
    }

    /// Keeps their usage, which cannot go down.
    pub(super) fn forget_other_nodes(&self) {
        let elsewhere = &mut self.state().elsewhere;
        (elsewhere.as_of, elsewhere.holding) = Default::default();
    }

    // Storage.

    pub(super) fn restore(&self, usage: DayUsage) {
        self.state().elsewhere.usage = usage;
    }

    pub(super) fn has_unstored_usage(&self) -> bool {
        !self.state().unstored.is_empty()
    }

    pub(super) fn note_stored(&self, stored: &[DayUsage]) {
        self.state().unstored.retain(|usage| !stored.contains(usage));
    }

    /// Whether a new account would say the same, so that this one can be forgotten.
    pub(super) fn is_blank(&self, now: Instant, day: u64) -> bool {
        let (used, state) = (self.usage(day), self.state());
        used == DayUsage::none_on(day)
            && state.unstored.is_empty()
            && state.frames.is_untouched(now)
            && state.turns.is_untouched(now)
            && [&self.sessions, &self.connections, &self.body_bytes]
                .iter()
                .all(|it| it.total() == 0)
    }
}

#[cfg(test)]
impl Account {
    pub(crate) fn for_test(owner: Owner, config: jangate_config::Config) -> Arc<Self> {
        let (_, config) = CurrentConfig::new(Arc::new(config));
        Arc::new(Self::new(owner, config, Arc::new(ChangedUsers::new(false))))
    }
}

#[cfg(test)]
mod tests {
    use jangate_config::{Config, Environment, Limits, Settings};

    use super::*;

    fn account(limits: Limits) -> Arc<Account> {
        let config = Config::resolve(Settings::default(), &Environment::default()).unwrap();
        let owner = Owner { issuer: "i".into(), tenant: None, subject: "s".into() };
        Account::for_test(owner, Config { limits, ..config })
    }

    #[test]
    fn large_frames_share_one_pace_and_small_ones_are_paced_only_when_refused() {
        let account = account(Limits::default());
        let (now, after) = (Instant::now(), Duration::from_millis);
        assert_eq!(account.pause_after(100, true, now), Some(now + after(5)));
        assert_eq!(account.pause_after(16 << 20, false, now), None);
        assert_eq!(account.pause_after(16 << 20, false, now), Some(now + after(1065)));
        assert_eq!(account.pause_after(100, false, now), None);
    }

    #[test]
    fn a_budget_renews_at_midnight_and_both_days_are_stored() {
        let account = account(Limits { tokens_per_day: 10, ..Limits::default() });
        account.charge(10, 1);
        assert!(account.check_budget(1).is_err() && account.check_budget(2).is_ok());
        account.charge(3, 2);
        let NewShare { share, earlier, .. } = account.share(2, 0);
        let unstored = [&earlier[..], &[share.usage]].concat();
        let totals: Vec<_> = unstored.iter().map(|it| (it.day, it.tokens)).collect();
        assert_eq!(totals, [(1, 10), (2, 3)]);
        assert!(!account.is_blank(Instant::now(), 3));
        account.note_stored(&unstored);
        assert!(account.is_blank(Instant::now(), 3));
    }
}
