//! Requests that have had no answer yet.

use std::collections::HashMap;

use jangate_protocol::gateway::RESERVED_ID_PREFIX;

use super::pending::PendingKey;
use crate::frame::RequestId;

/// More wait in the inbox, where they count as bytes.
const MAX_FORWARDED: usize = 256;

/// What an answer will mean for the lease.
#[derive(Debug, Clone, PartialEq)]
pub(super) enum Purpose {
    Other,
    StartTurn,
    Interrupt,
    Answer(PendingKey),
}

#[derive(Debug)]
struct Entry {
    arrival: u64,
    /// `None` until the request is forwarded.
    purpose: Option<Purpose>,
}

#[derive(Debug, Default)]
pub(super) struct Requests {
    open: HashMap<RequestId, Entry>,
    arrivals: u64,
    forwarded: usize,
    interrupts: usize,
}

pub(super) fn is_own(id: &RequestId) -> bool {
    matches!(id, RequestId::Text(text) if text.starts_with(RESERVED_ID_PREFIX))
}

impl Requests {
    /// False if the id is already in use.
    pub(super) fn admit(&mut self, id: &RequestId) -> bool {
        let is_free = !self.open.contains_key(id);
        if is_free {
            self.arrivals += 1;
            self.open.insert(id.clone(), Entry { arrival: self.arrivals, purpose: None });
        }
        is_free
    }

    /// Admits a request of the gateway's own, under an id that no client can use.
    pub(super) fn admit_own(&mut self) -> RequestId {
        let id = RequestId::Text(format!("{RESERVED_ID_PREFIX}{}", self.arrivals + 1));
        self.admit(&id);
        id
    }

    pub(super) fn has_room(&self) -> bool {
        self.forwarded < MAX_FORWARDED
    }

    pub(super) fn awaits_interrupt(&self) -> bool {
        self.interrupts > 0
    }

    pub(super) fn forward(&mut self, id: &RequestId, purpose: Purpose) {
        if let Some(entry) = self.open.get_mut(id) {
            self.forwarded += 1;
            self.interrupts += usize::from(purpose == Purpose::Interrupt);
            entry.purpose = Some(purpose);
        }
    }

    /// Ends a request that the gateway answers itself.
    pub(super) fn withdraw(&mut self, id: &RequestId) {
        self.open.remove(id);
    }

    /// Ends a request that the child has answered; `None` if the child was not asked it.
    pub(super) fn complete(&mut self, id: &RequestId) -> Option<Purpose> {
        let purpose = self.open.get_mut(id)?.purpose.take()?;
        self.open.remove(id);
        if self.open.is_empty() {
            self.open.shrink_to(3);
        }
        self.forwarded -= 1;
        self.interrupts -= usize::from(purpose == Purpose::Interrupt);
        Some(purpose)
    }

    /// Ends them all, and returns the client's in the order that they came.
    pub(super) fn abandon(&mut self) -> Vec<RequestId> {
        let mut open: Vec<_> = std::mem::take(self).open.into_iter().collect();
        open.sort_unstable_by_key(|(_, entry)| entry.arrival);
        open.into_iter().map(|(id, _)| id).filter(|id| !is_own(id)).collect()
    }
}
