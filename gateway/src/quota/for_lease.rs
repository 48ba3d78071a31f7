//! A user's account as each of their leases uses it.

use std::time::Instant;

use jangate_lease::SessionPermit;
use jangate_protocol::gateway::Refusal;

use super::Account;
use crate::clock::today;

impl jangate_lease::Quota for Account {
    fn spend_frame(&self, bytes: usize, now: Instant) -> Result<(), Refusal> {
        Account::spend_frame(self, bytes, now)
    }

    fn pause_after(&self, bytes: usize, was_refused: bool, now: Instant) -> Option<Instant> {
        Account::pause_after(self, bytes, was_refused, now)
    }

    fn admit_turn(&self, now: Instant) -> Result<(), Refusal> {
        self.begin_turn(now, today())
    }

    fn record_turn(&self) {
        self.count_turn(today());
    }

    fn charge_tokens(&self, tokens: i64) -> Result<(), Refusal> {
        let day = today();
        self.charge(tokens, day);
        self.check_budget(day)
    }

    fn admit_session(&self) -> Result<SessionPermit, Refusal> {
        Ok(Box::new(self.take_session()?))
    }

    fn publish(&self) {
        self.tell_other_nodes();
    }
}
