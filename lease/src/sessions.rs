//! The sessions that the child has agreed to.

use std::sync::Arc;

use jangate_protocol::rpc::SessionRef;

use crate::SessionPermit;
use crate::toolsets::SessionTools;

/// What a request will do to the sessions, if the child agrees to it.
#[derive(Debug)]
pub(crate) enum SessionChange {
    /// A session that replaces a live one of the same id needs no permit.
    Start(Option<Arc<SessionTools>>, Option<SessionPermit>),
    Fork(String, SessionPermit),
    Archive(String),
    SetTools(String, Arc<SessionTools>),
}

#[derive(Debug)]
struct Session {
    id: String,
    /// Recorded only for a session with toolsets.
    tools: Option<Arc<SessionTools>>,
    permit: Option<SessionPermit>,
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

    /// Lets the owner of an ended lease start other sessions before its child has exited.
    pub(crate) fn release_permits(&mut self) {
        self.0.iter_mut().for_each(|session| session.permit = None);
    }

    /// `created` is the session that the child's answer names, if any.
    pub(crate) fn apply(&mut self, change: SessionChange, created: Option<String>) {
        let (id, tools, permit) = match change {
            SessionChange::Start(tools, permit) => (created, tools, permit),
            SessionChange::Fork(parent, permit) => {
                (created, self.tools(&parent).cloned(), Some(permit))
            }
            SessionChange::SetTools(id, tools) => (Some(id), Some(tools), None),
            SessionChange::Archive(archived) => {
                return self.0.retain(|session| session.id != archived);
            }
        };
        let Some(id) = id else { return };
        match self.0.iter_mut().find(|session| session.id == id) {
            Some(session) => session.tools = tools,
            None => {
                // Most leases have one session, and a plain push would make room for four.
                self.0.reserve_exact(1);
                self.0.push(Session { id, tools, permit });
            }
        }
    }
}
