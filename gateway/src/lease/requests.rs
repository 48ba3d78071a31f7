//! Requests that have had no answer yet.

use std::collections::HashMap;

use jangate_protocol::gateway::RESERVED_ID_PREFIX;
use jangate_protocol::rpc::Decision;

use super::SessionChange;
use super::pending::PendingKey;
use crate::frame::RequestId;

/// More wait in the inbox, where they count as bytes.
const MAX_FORWARDED: usize = 256;

/// What an answer will mean for the lease.
#[derive(Debug)]
pub(crate) enum Purpose {
    Other,
    StartTurn,
    Interrupt,
    Answer(PendingKey),
    Decision(PendingKey, Decision),
    Session(SessionChange),
    /// The gateway reads the saved options of a thread that the client wants to resume.
    LookUp,
}

/// Where an answer goes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ReplyTo {
    /// Into the numbered stream.
    Stream,
    /// Back to the HTTP request that brought it.
    Caller,
    /// The gateway asked, or a page that has since been reloaded.
    Nobody,
}

#[derive(Debug, Default)]
pub(crate) struct Requests {
    /// Those that someone waits for, each with its place in the order of arrival.
    awaited: HashMap<RequestId, (u64, ReplyTo)>,
    /// Those that the child has, each with whether it is still the awaited one under that id.
    forwarded: Vec<(RequestId, Purpose, bool)>,
    arrivals: u64,
    pub(crate) highest_id: Option<u64>,
}

pub(crate) fn is_own(id: &RequestId) -> bool {
    matches!(id, RequestId::Text(text) if text.starts_with(RESERVED_ID_PREFIX))
}

impl Requests {
    /// False if the id is already in use.
    pub(crate) fn admit(&mut self, id: &RequestId, reply_to: ReplyTo) -> bool {
        let is_free = !self.awaited.contains_key(id);
        if is_free {
            self.arrivals += 1;
            self.awaited.insert(id.clone(), (self.arrivals, reply_to));
        }
        self.note_arrival(id);
        is_free
    }

    pub(crate) fn note_arrival(&mut self, id: &RequestId) {
        if let RequestId::Unsigned(number) = id {
            self.highest_id = self.highest_id.max(Some(*number));
        }
    }

    /// The request was sent again, and its answer is now awaited there.
    pub(crate) fn redirect(&mut self, id: &RequestId, reply_to: ReplyTo) {
        self.awaited.get_mut(id).into_iter().for_each(|awaited| awaited.1 = reply_to);
    }

    /// An id that no client can use.
    pub(crate) fn own_id(&mut self) -> RequestId {
        self.arrivals += 1;
        RequestId::Text(format!("{RESERVED_ID_PREFIX}{}", self.arrivals))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.awaited.is_empty()
    }

    /// False also while the child still owes an answer to a forgotten request with this id.
    pub(crate) fn may_forward(&self, id: Option<&RequestId>) -> bool {
        self.forwarded.len() < MAX_FORWARDED
            && self.forwarded.iter().all(|(held, ..)| Some(held) != id)
    }

    pub(crate) fn awaits_interrupt(&self) -> bool {
        self.forwarded.iter().any(|(_, purpose, _)| matches!(purpose, Purpose::Interrupt))
    }

    pub(crate) fn awaits_session_change(&self) -> bool {
        self.forwarded.iter().any(|(_, purpose, _)| matches!(purpose, Purpose::Session(_)))
    }

    /// A seat is about to be free.
    pub(crate) fn awaits_archive(&self) -> bool {
        self.forwarded
            .iter()
            .any(|(_, purpose, _)| matches!(purpose, Purpose::Session(SessionChange::Archive(_))))
    }

    pub(crate) fn forward(&mut self, id: RequestId, purpose: Purpose) {
        let is_awaited = self.awaited.contains_key(&id);
        self.forwarded.push((id, purpose, is_awaited));
    }

    /// Ends a request that the gateway answers itself.
    pub(crate) fn withdraw(&mut self, id: &RequestId) -> ReplyTo {
        let reply_to = self.awaited.remove(id).map_or(ReplyTo::Nobody, |(_, reply_to)| reply_to);
        if self.awaited.is_empty() {
            self.awaited.shrink_to(3);
            self.forwarded.shrink_to(4);
        }
        reply_to
    }

    /// Ends a request that the child has answered; `None` if the child was not asked it.
    pub(crate) fn complete(&mut self, id: &RequestId) -> Option<(Purpose, ReplyTo)> {
        let position = self.forwarded.iter().position(|(held, ..)| held == id)?;
        let (_, purpose, is_awaited) = self.forwarded.remove(position);
        Some((purpose, if is_awaited { self.withdraw(id) } else { ReplyTo::Nobody }))
    }

    /// Stops waiting for any answer, and returns who was, in the order that they asked.
    pub(crate) fn forget(&mut self) -> Vec<(RequestId, ReplyTo)> {
        self.forwarded.iter_mut().for_each(|(.., is_awaited)| *is_awaited = false);
        let mut awaited: Vec<_> = self.awaited.drain().collect();
        awaited.sort_unstable_by_key(|(_, (arrival, _))| *arrival);
        awaited.into_iter().map(|(id, (_, reply_to))| (id, reply_to)).collect()
    }
}
