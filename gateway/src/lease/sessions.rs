//! The sessions that the child has agreed to.

use std::sync::Arc;

use jangate_protocol::rpc::SessionRef;

use crate::quota::Permit as Seat;
use crate::tools::SessionTools;

#[derive(Debug)]
pub(crate) enum SessionChange {
    /// It needs no seat if it takes the place of a live session.
    Start(Option<Arc<SessionTools>>, Option<Seat>),
    Fork(String, Seat),
    Archive(String),
    SetTools(String, Arc<SessionTools>),
}

#[derive(Debug)]
struct Session {
    id: String,
    /// Recorded only for a session with toolsets.
    tools: Option<Arc<SessionTools>>,
    seat: Option<Seat>,
}

/// Oldest first.
#[derive(Debug, Default)]
pub(crate) struct Sessions(Vec<Session>);

impl Sessions {
    pub(crate) fn tools(&self, session_id: &str) -> Option<&Arc<SessionTools>> {
        self.0.iter().find(|session| session.id == session_id)?.tools.as_ref()
    }

    pub(crate) fn has(&self, session_id: &str) -> bool {
        self.0.iter().any(|session| session.id == session_id)
    }

    pub(crate) fn list(&self) -> Vec<SessionRef> {
        self.0.iter().map(|session| SessionRef { session_id: session.id.clone() }).collect()
    }

    /// So that the owner of a lease that has ended can start others before its child has exited.
    pub(crate) fn give_up_seats(&mut self) {
        self.0.iter_mut().for_each(|session| session.seat = None);
    }

    /// `created` is the session that the child's answer names, if any.
    pub(crate) fn apply(&mut self, change: SessionChange, created: Option<String>) {
        let (id, tools, seat) = match change {
            SessionChange::Start(tools, seat) => (created, tools, seat),
            SessionChange::Fork(parent, seat) => {
                (created, self.tools(&parent).cloned(), Some(seat))
            }
            SessionChange::SetTools(id, tools) => (Some(id), Some(tools), None),
            SessionChange::Archive(archived) => {
                return self.0.retain(|session| session.id != archived);
            }
        };
        let Some(id) = id else { return };
        match self.0.iter_mut().find(|session| session.id == id) {
            Some(session) => session.tools = tools,
            None => self.0.push(Session { id, tools, seat }),
        }
    }
}
