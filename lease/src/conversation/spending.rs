//! Charges what a lease uses to its owner's quota.

use std::sync::Arc;
use std::time::Instant;

use jangate_config::Profile;
use jangate_protocol::gateway::Refusal;

use super::meter::Meter;
use crate::frame::ChildFrame;
use crate::{Quota, Spent};

pub(super) struct Spending {
    quota: Arc<dyn Quota>,
    profile: Arc<Profile>,
    meter: Meter,
    /// Why the turn has to stop.
    pub(super) over_budget: Option<Refusal>,
    paused_until: Option<Instant>,
}

impl Spending {
    pub(super) fn new(quota: Arc<dyn Quota>, profile: Arc<Profile>) -> Self {
        Self { quota, profile, meter: Meter::default(), over_budget: None, paused_until: None }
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

    /// Charges the model tokens counted since the last call, unless the broker has done so.
    pub(super) fn charge(&mut self) {
        if self.meter.charge(&*self.quota)
            && let Err(refusal) = self.quota.check_budget()
        {
            self.over_budget = Some(refusal);
        }
    }

    pub(super) fn check_budget(&self) -> Result<(), Refusal> {
        self.quota.check_budget()
    }

    /// Charges the rest of a turn that has ended, and returns its total.
    pub(super) fn end_turn(&mut self) -> Spent {
        // Only `pass_env` can give a child a key of its own for one of the profile's providers.
        let Profile { providers, pass_env, command, .. } = &*self.profile;
        let has_no_keys = command.is_none() || pass_env.is_empty();
        self.meter.end_turn(&*self.quota, |provider| {
            has_no_keys && providers.by_name.contains_key(provider)
        });
        self.over_budget = None;
        self.quota.end_turn()
    }
}
