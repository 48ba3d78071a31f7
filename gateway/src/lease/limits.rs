//! What a lease does about its owner's limits.

use jangate_protocol::gateway::{NoticeKind, Refusal};
use jangate_protocol::rpc::StopReason;

use super::Lease;
use crate::clock::today;
use crate::telemetry::LeaseEvent;

impl Lease {
    pub(crate) fn spend_frame(&mut self, bytes: usize) -> Result<(), Refusal> {
        let account = &self.policy.account;
        let spent = account.spend_frame(bytes, self.now);
        self.clocks.paused_until =
            account.pause_after(bytes, spent.is_err(), self.now).or(self.clocks.paused_until);
        spent
    }

    /// Charges what the meter has counted, and interrupts a turn that goes on spending over the budget.
    pub(crate) fn post_usage(&mut self) {
        let Some((tokens, is_spending)) = self.meter.take() else { return };
        let (account, day) = (&self.policy.account, today());
        account.charge(tokens, day);
        let can_be_stopped =
            self.is_open() && self.turn.running().is_some_and(|turn| !turn.interrupted);
        if is_spending
            && can_be_stopped
            && let Err(refusal) = account.check_budget(day)
        {
            self.interrupt(NoticeKind::QuotaExceeded, refusal.message.clone());
            self.observe(LeaseEvent::Refused(refusal.into()));
        }
    }

    pub(crate) fn note_turn_ended(&mut self, stop_reason: StopReason) {
        self.post_usage();
        let tokens = self.meter.end_turn();
        self.policy.account.tell_other_nodes();
        self.observe(LeaseEvent::TurnEnded { stop_reason, tokens });
    }
}
