//! What each user has used, and may still use. No I/O: [`crate::records`] stores it.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use dashmap::DashMap;
use jangate_auth::{Identity, Owner};
use jangate_config::Limits;
use jangate_protocol::gateway::{ErrorKind, Refusal, User};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::rate::Rate;

/// HTTP connections, tool hosts, and sockets that have yet to resume.
const MAX_CONNECTIONS: usize = 1024;
const REMEMBERED_TOKENS: usize = 16;
const BYTES_PER_FRAME: usize = 64 * 1024;

pub(crate) fn user(owner: &Owner) -> User {
    let Owner { issuer, tenant, subject } = owner.clone();
    User { issuer, tenant, subject }
}

/// A user's totals for one day on this node.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct DayUsage {
    /// Days since the Unix epoch.
    pub(crate) day: u64,
    pub(crate) tokens: u64,
    pub(crate) turns: u64,
}

struct State {
    frames: Rate,
    turns: Rate,
    /// The ids and expiry times of the last few, newest last.
    tokens: Vec<(Option<String>, u64)>,
    usage: DayUsage,
    /// Totals that are not stored yet: today's, and for a moment after midnight yesterday's.
    unstored: Vec<DayUsage>,
}

impl State {
    fn on(&mut self, day: u64) -> &mut DayUsage {
        if day > self.usage.day {
            self.usage = DayUsage { day, ..DayUsage::default() };
        }
        &mut self.usage
    }

    fn changed(&mut self) {
        let usage = self.usage;
        self.unstored.retain(|older| older.day != usage.day);
        self.unstored.push(usage);
    }
}

/// A live session's place under `limits.sessions_per_user`.
pub(crate) type Seat = OwnedSemaphorePermit;

pub(crate) struct Account {
    limits: Arc<Limits>,
    seats: Arc<Semaphore>,
    connections: Arc<Semaphore>,
    state: Mutex<State>,
}

impl Account {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn spend_frame(&self, bytes: usize, now: Instant) -> Result<(), Refusal> {
        if self.state().frames.take(frames_in(bytes), now) {
            return Ok(());
        }
        let limit = self.limits.frames_per_minute;
        Err(ErrorKind::RateLimited
            .because(format!("you are over limits.frames_per_minute, which is {limit}")))
    }

    pub(crate) fn begin_turn(&self, now: Instant, day: u64) -> Result<(), Refusal> {
        self.check_budget(day)?;
        if self.state().turns.take(1, now) {
            return Ok(());
        }
        let limit = self.limits.turns_per_minute;
        Err(ErrorKind::RateLimited
            .because(format!("you are over limits.turns_per_minute, which is {limit}")))
    }

    pub(crate) fn count_turn(&self, day: u64) {
        let mut state = self.state();
        state.on(day).turns += 1;
        state.changed();
    }

    /// Negative when an estimate was too high.
    pub(crate) fn charge(&self, tokens: i64, day: u64) {
        let mut state = self.state();
        let usage = state.on(day);
        usage.tokens = usage.tokens.saturating_add_signed(tokens);
        state.changed();
    }

    pub(crate) fn check_budget(&self, day: u64) -> Result<(), Refusal> {
        let limit = self.limits.tokens_per_day;
        if limit == 0 || self.usage(day).tokens < limit {
            return Ok(());
        }
        let why = format!(
            "you have used today's {limit} tokens (limits.tokens_per_day); they renew at midnight UTC"
        );
        Err(ErrorKind::QuotaExceeded.because(why))
    }

    pub(crate) fn usage(&self, day: u64) -> DayUsage {
        *self.state().on(day)
    }

    pub(crate) fn take_seat(&self) -> Result<Seat, Refusal> {
        self.seats.clone().try_acquire_owned().map_err(|_| {
            let limit = self.limits.sessions_per_user;
            ErrorKind::QuotaExceeded.because(format!(
                "you already have {limit} sessions, which is limits.sessions_per_user; archive one"
            ))
        })
    }

    pub(crate) fn open_connection(&self) -> Result<OwnedSemaphorePermit, Refusal> {
        let full = |_| {
            ErrorKind::RateLimited
                .because(format!("you already have {MAX_CONNECTIONS} connections open"))
        };
        self.connections.clone().try_acquire_owned().map_err(full)
    }

    pub(crate) fn owns(&self, connection: &OwnedSemaphorePermit) -> bool {
        Arc::ptr_eq(connection.semaphore(), &self.connections)
    }

    pub(crate) fn is_new_token(&self, identity: &Identity) -> bool {
        let (token, tokens) =
            ((identity.token_id.clone(), identity.expires_at), &mut self.state().tokens);
        let is_new = !tokens.contains(&token);
        if is_new {
            tokens.drain(..(tokens.len() + 1).saturating_sub(REMEMBERED_TOKENS));
            tokens.push(token);
        }
        is_new
    }

    pub(crate) fn sessions(&self) -> usize {
        seat_count(&self.limits) - self.seats.available_permits()
    }
}

/// How many frames one of this size counts as.
pub(crate) fn frames_in(bytes: usize) -> u32 {
    1 + (bytes / BYTES_PER_FRAME) as u32
}

fn seat_count(limits: &Limits) -> usize {
    Some(limits.sessions_per_user)
        .filter(|limit| *limit > 0)
        .unwrap_or(usize::MAX)
        .min(Semaphore::MAX_PERMITS)
}

pub(crate) struct Accounts {
    limits: Arc<Limits>,
    all: DashMap<Owner, Arc<Account>>,
}

impl Accounts {
    pub(crate) fn new(limits: &Limits) -> Self {
        Self { limits: Arc::new(limits.clone()), all: DashMap::new() }
    }

    pub(crate) fn of(&self, owner: &Owner) -> Arc<Account> {
        let new = || {
            let state = State {
                frames: Rate::per_minute(self.limits.frames_per_minute),
                turns: Rate::per_minute(self.limits.turns_per_minute),
                tokens: Vec::new(),
                usage: DayUsage::default(),
                unstored: Vec::new(),
            };
            let seats = Arc::new(Semaphore::new(seat_count(&self.limits)));
            Arc::new(Account {
                limits: self.limits.clone(),
                seats,
                connections: Arc::new(Semaphore::new(MAX_CONNECTIONS)),
                state: Mutex::new(state),
            })
        };
        self.all.entry(owner.clone()).or_insert_with(new).clone()
    }

    pub(crate) fn restore(&self, owner: &Owner, usage: DayUsage) {
        self.of(owner).state().usage = usage;
    }

    /// What has changed since it was last stored. This also forgets accounts that hold nothing.
    pub(crate) fn unstored(&self, now: Instant, day: u64) -> Vec<(Owner, DayUsage)> {
        let mut changes = Vec::new();
        self.all.retain(|owner, account| {
            let is_held =
                Arc::strong_count(account) > 1 || Arc::strong_count(&account.connections) > 1;
            let mut state = account.state();
            changes.extend(state.unstored.iter().map(|usage| (owner.clone(), *usage)));
            let is_blank = *state.on(day) == DayUsage { day, ..DayUsage::default() }
                && state.unstored.is_empty();
            is_held
                || !is_blank
                || !state.frames.is_untouched(now)
                || !state.turns.is_untouched(now)
        });
        changes
    }

    pub(crate) fn stored(&self, changes: &[(Owner, DayUsage)]) {
        for (owner, stored) in changes {
            self.of(owner).state().unstored.retain(|usage| usage != stored);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_budget_renews_at_midnight_and_both_days_are_stored() {
        let accounts = Accounts::new(&Limits { tokens_per_day: 10, ..Limits::default() });
        let owner = Owner { issuer: "i".into(), tenant: None, subject: "s".into() };
        let account = accounts.of(&owner);
        account.charge(10, 1);
        assert!(account.check_budget(1).is_err() && account.check_budget(2).is_ok());
        account.charge(3, 2);
        drop(account);
        let changes = accounts.unstored(Instant::now(), 2);
        assert_eq!(
            changes.iter().map(|(_, it)| (it.day, it.tokens)).collect::<Vec<_>>(),
            [(1, 10), (2, 3)]
        );
        accounts.stored(&changes);
        assert!(accounts.unstored(Instant::now(), 3).is_empty() && accounts.all.is_empty());
    }
}
