//! Charges what a lease uses to its owner's quota.

use std::sync::Arc;
use std::time::Instant;

use jangate_protocol::gateway::Refusal;

use super::meter::Meter;
use crate::Quota;
use crate::frame::ChildFrame;

pub(super) struct Spending {
    quota: Arc<dyn Quota>,
    meter: Meter,
    paused_until: Option<Instant>,
}

impl Spending {
    pub(super) fn new(quota: Arc<dyn Quota>) -> Self {
        Self { quota, meter: Meter::default(), paused_until: None }
    }

    pub(super) fn client_frame(&mut self, bytes: usize, now: Instant) -> Result<(), Refusal> {
        let spent = self.quota.spend_frame(bytes, now);
        self.paused_until =
            self.quota.pause_after(bytes, spent.is_err(), now).or(self.paused_until);
        spent
    }

    /// When a client that floods may be read again, if not yet.
    pub(super) fn pause(&self, now: Instant) -> Option<Instant> {
        self.paused_until.filter(|until| *until > now)
    }

    pub(super) fn child_frame(&mut self, frame: &ChildFrame, bytes: usize, session_id: &str) {
        match frame {
            ChildFrame::Output => self.meter.output(bytes, session_id.len()),
            ChildFrame::Progress(progress) => self.meter.progress(progress),
            _ => {}
        }
    }

    /// Charges the model tokens counted since the last call. An error says that the model is still
    /// being used although the budget is spent.
    pub(super) fn charge(&mut self) -> Result<(), Refusal> {
        let Some((tokens, is_spending)) = self.meter.take() else { return Ok(()) };
        let charged = self.quota.charge_tokens(tokens);
        if is_spending { charged } else { Ok(()) }
    }

    pub(super) fn check_budget(&self) -> Result<(), Refusal> {
        self.quota.charge_tokens(0)
    }

    /// Charges the rest of a turn that has ended, and returns its total.
    pub(super) fn end_turn(&mut self) -> u64 {
        let _ = self.charge();
        self.quota.publish();
        self.meter.end_turn()
    }
}
