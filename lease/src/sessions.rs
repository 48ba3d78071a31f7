//! The sessions that the child has agreed to.

use std::sync::Arc;

use jangate_protocol::rpc::SessionRef;
use jangate_protocol::tools::advertised_name;

use crate::SessionPermit;
use crate::toolsets::SessionTools;

/// What a request will do to the sessions, if the child agrees to it.
#[derive(Debug)]
pub(crate) enum SessionChange {
    /// A session that replaces a live one of the same id needs no permit.
    Start(Option<Arc<SessionTools>>, Option<SessionPermit>),
    Fork(String, Option<SessionPermit>),
    Archive(String),
    /// Deletes the thread, and ends its session if it has one.
    Delete(String),
    SetTools(String, Arc<SessionTools>),
}

#[derive(Debug)]
struct Session {
    id: String,
    /// Recorded only for a session with toolsets.
    tools: Option<Arc<SessionTools>>,
    /// The names that the model sees. Recorded only for a run's session.
    advertised: Box<[String]>,
    permit: Option<SessionPermit>,
}

/// Oldest first.
#[derive(Debug, Default)]
pub(crate) struct Sessions(Vec<Session>);

impl Sessions {
    pub(crate) fn tools(&self, session_id: &str) -> Option<&Arc<SessionTools>> {
        self.0.iter().find(|session| session.id == session_id)?.tools.as_ref()
    }

    /// Whether the client of a run's session has declared the tool `name`.
    pub(crate) fn has_client_tool(&self, session_id: &str, name: &str) -> bool {
        let name = advertised_name(name);
        self.0.iter().filter(|session| session.id == session_id).any(|session| {
            match &session.tools {
                Some(tools) => tools.is_own(&name),
                None => session.advertised.contains(&name),
            }
        })
    }

    pub(crate) fn set_advertised(&mut self, session_id: &str, names: Vec<String>) {
        if let Some(session) = self.0.iter_mut().find(|session| session.id == session_id) {
            session.advertised = names.into();
        }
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
            SessionChange::Fork(parent, permit) => (created, self.tools(&parent).cloned(), permit),
            SessionChange::SetTools(id, tools) => (Some(id), Some(tools), None),
            SessionChange::Archive(ended) | SessionChange::Delete(ended) => {
                return self.0.retain(|session| session.id != ended);
            }
        };
        let Some(id) = id else { return };
        match self.0.iter_mut().find(|session| session.id == id) {
            Some(session) => session.tools = tools,
            None => {
                // Most leases have one session, and a plain push would make room for four.
                self.0.reserve_exact(1);
                self.0.push(Session { id, tools, advertised: Box::default(), permit });
            }
        }
    }
}
