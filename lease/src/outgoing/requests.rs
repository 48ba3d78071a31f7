//! Requests that have had no answer yet. Each is answered exactly once.

use std::collections::HashMap;

use bytes::Bytes;
use jangate_protocol::gateway::{RESERVED_ID_PREFIX, Refusal};
use jangate_protocol::jsonrpc::RpcError;
use jangate_protocol::rpc::Decision;

use super::repeats::{Repeats, Seen};
use crate::frame::{CallKey, RequestId};
use crate::sessions::SessionChange;

/// Further requests wait in the inbox, whose size is bounded in bytes.
const MAX_FORWARDED: usize = 256;

/// What the child's answer to a request will mean for the lease.
#[derive(Debug)]
pub(crate) enum Purpose {
    Other,
    Initialize,
    StartTurn,
    ContinueTurn,
    Interrupt,
    /// Answers a tool call or a prompt. For a prompt it has the client's decision.
    Answer(CallKey, Option<Decision>),
    Session(SessionChange),
    /// The gateway reads the saved options of a thread that the client wants to open.
    ReadThread,
}

/// Where an answer goes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ReplyTo {
    /// Into the numbered stream.
    Stream,
    /// Back to the HTTP request that brought it.
    Caller,
    /// The gateway asked, or a page that has since been reloaded.
    Nobody,
}

/// What to do with a client's request that has just arrived.
pub(crate) enum Admission {
    New,
    /// It was sent before a resume too, and the one answer is still to come.
    Running,
    /// It was sent before a resume too, and had this answer.
    Answered(Bytes),
    Refused(RpcError),
}

/// A request whose client waits for the answer.
#[derive(Debug)]
struct Awaited {
    arrival: u64,
    reply_to: ReplyTo,
}

/// A request that the child has been sent.
#[derive(Debug)]
struct Forwarded {
    id: RequestId,
    purpose: Purpose,
    /// False after a page reload, when the new page may be awaiting another request with this id.
    is_awaited: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Requests {
    awaited: HashMap<RequestId, Awaited>,
    forwarded: Vec<Forwarded>,
    arrivals: u64,
    highest_id: Option<u64>,
    /// Only in a resumable lease.
    repeats: Option<Box<Repeats>>,
}

impl Requests {
    /// `rate` says whether the owner is within the frame rate. A repeat is taken either way.
    pub(crate) fn admit(
        &mut self,
        id: &RequestId,
        text: &str,
        reply_to: ReplyTo,
        rate: Result<(), Refusal>,
    ) -> Admission {
        // A refused id counts too. A client that missed the refusal would otherwise send the
        // request again after a resume, and get two answers.
        if let RequestId::Unsigned(number) = id {
            self.highest_id = self.highest_id.max(Some(*number));
        }
        match (self.repeats.as_ref().map_or(Seen::Never, |it| it.look_up(id, text)), rate) {
            (Seen::Running, _) => {
                self.awaited.get_mut(id).into_iter().for_each(|it| it.reply_to = reply_to);
                Admission::Running
            }
            (Seen::Answered(response), _) => Admission::Answered(response),
            (Seen::Never, Err(refusal)) => Admission::Refused(refusal.into()),
            (Seen::Never, Ok(())) if self.awaited.contains_key(id) => Admission::Refused(
                RpcError::invalid_request("a request with this id is still in flight"),
            ),
            (Seen::Never, Ok(())) => {
                self.arrivals += 1;
                self.awaited.insert(id.clone(), Awaited { arrival: self.arrivals, reply_to });
                self.repeats.iter_mut().for_each(|repeats| repeats.note(id.clone(), text));
                Admission::New
            }
        }
    }

    /// An id that no client can use.
    pub(crate) fn own_id(&mut self) -> RequestId {
        self.arrivals += 1;
        RequestId::Text(format!("{RESERVED_ID_PREFIX}{}", self.arrivals))
    }

    pub(crate) fn any_awaited(&self) -> bool {
        !self.awaited.is_empty()
    }

    /// False at the limit, and while the child still owes an answer under this id.
    pub(crate) fn may_forward(&self, id: Option<&RequestId>) -> bool {
        self.forwarded.len() < MAX_FORWARDED && self.forwarded.iter().all(|it| Some(&it.id) != id)
    }

    pub(crate) fn awaits_interrupt(&self) -> bool {
        self.forwarded.iter().any(|it| matches!(it.purpose, Purpose::Interrupt))
    }

    pub(crate) fn awaits_session_change(&self) -> bool {
        self.forwarded.iter().any(|it| matches!(it.purpose, Purpose::Session(_)))
    }

    pub(crate) fn awaits_archive(&self) -> bool {
        use SessionChange::{Archive, Delete};
        self.forwarded
            .iter()
            .any(|it| matches!(it.purpose, Purpose::Session(Archive(_) | Delete(_))))
    }

    pub(super) fn forward(&mut self, id: RequestId, purpose: Purpose) {
        let is_awaited = self.awaited.contains_key(&id);
        self.forwarded.push(Forwarded { id, purpose, is_awaited });
    }

    /// Ends a request that the gateway answers itself.
    pub(super) fn withdraw(&mut self, id: &RequestId) -> ReplyTo {
        let reply_to = self.awaited.remove(id).map_or(ReplyTo::Nobody, |it| it.reply_to);
        if self.awaited.is_empty() {
            self.awaited.shrink_to_fit();
            self.forwarded.shrink_to_fit();
        }
        reply_to
    }

    /// Ends a request that the child has answered; `None` if the child was not asked it.
    pub(crate) fn complete(&mut self, id: &RequestId) -> Option<(Purpose, ReplyTo)> {
        let position = self.forwarded.iter().position(|it| it.id == *id)?;
        let Forwarded { purpose, is_awaited, .. } = self.forwarded.remove(position);
        Some((purpose, if is_awaited { self.withdraw(id) } else { ReplyTo::Nobody }))
    }

    /// Stops waiting for any answer, and returns the open requests in the order that they came.
    pub(super) fn forget(&mut self) -> Vec<(RequestId, ReplyTo)> {
        self.forwarded.iter_mut().for_each(|it| it.is_awaited = false);
        let mut awaited: Vec<_> = self.awaited.drain().collect();
        awaited.sort_unstable_by_key(|(_, it)| it.arrival);
        awaited.into_iter().map(|(id, it)| (id, it.reply_to)).collect()
    }

    /// Forgets all earlier requests, and says whether to remember later ones for a resume.
    pub(crate) fn reset_repeats(&mut self, remember: bool) {
        self.repeats = remember.then(Box::default);
    }

    pub(super) fn remember_answer(&mut self, id: &RequestId, response: &Bytes) {
        self.repeats.iter_mut().for_each(|repeats| repeats.answered(id, response));
    }

    /// From now on any earlier request may come again. Returns the highest integer id so far.
    pub(crate) fn resumed(&mut self) -> Option<u64> {
        self.repeats.iter_mut().for_each(|repeats| repeats.resumed());
        self.highest_id
    }

    pub(crate) fn kept_bytes(&self) -> usize {
        self.repeats.as_ref().map_or(0, |repeats| repeats.bytes())
    }

    pub(crate) fn cut_kept_to(&mut self, bytes: usize) {
        self.repeats.iter_mut().for_each(|repeats| repeats.cut_down_to(bytes));
    }
}
