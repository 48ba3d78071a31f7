//! Messages that arrive while an agent works, and wait for its next step.

use jangate_protocol::content::Content;
use jangate_protocol::threads::Origin;
use serde::{Deserialize, Serialize};

use crate::agent::SteerError;
use crate::history::Entry;

pub(super) const MAX_QUEUED: usize = 64;
const MAX_QUEUED_BYTES: usize = 32 * 1024 * 1024;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Steers(Vec<Content>);

impl Steers {
    pub(super) fn push(&mut self, message: Content) -> Result<(), SteerError> {
        let bytes: usize = self.0.iter().chain([&message]).map(Content::bytes).sum();
        if self.0.len() >= MAX_QUEUED || bytes > MAX_QUEUED_BYTES {
            return Err(SteerError::QueueFull);
        }
        self.0.push(message);
        Ok(())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn take(&mut self) -> Vec<Content> {
        std::mem::take(&mut self.0)
    }

    pub(super) fn take_as_entries(&mut self) -> Vec<Entry> {
        self.take().into_iter().map(|content| Entry::input(content, Some(Origin::Steer))).collect()
    }
}
