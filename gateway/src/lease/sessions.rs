//! The sessions that the child has agreed to.

use std::sync::Arc;

use jangate_protocol::rpc::SessionRef;

use crate::toolhosts::SessionTools;

#[derive(Debug)]
pub(crate) enum SessionChange {
    Start(Option<Arc<SessionTools>>),
    Fork(String),
    Archive(String),
    SetTools(String, Arc<SessionTools>),
}

/// Oldest first. Only a session with toolsets has its tools recorded.
#[derive(Debug, Default)]
pub(crate) struct Sessions(Vec<(String, Option<Arc<SessionTools>>)>);

impl Sessions {
    pub(crate) fn tools(&self, session_id: &str) -> Option<&Arc<SessionTools>> {
        self.0.iter().find(|(id, _)| id == session_id)?.1.as_ref()
    }

    pub(crate) fn has(&self, session_id: &str) -> bool {
        self.0.iter().any(|(id, _)| id == session_id)
    }

    pub(super) fn list(&self) -> Vec<SessionRef> {
        self.0.iter().map(|(id, _)| SessionRef { session_id: id.clone() }).collect()
    }

    /// `created` is the session that the child's answer names, if any.
    pub(super) fn apply(&mut self, change: SessionChange, created: Option<String>) {
        let (id, tools) = match change {
            SessionChange::Start(tools) => (created, tools),
            SessionChange::Fork(parent) => (created, self.tools(&parent).cloned()),
            SessionChange::SetTools(id, tools) => (Some(id), Some(tools)),
            SessionChange::Archive(archived) => return self.0.retain(|(id, _)| *id != archived),
        };
        let Some(id) = id else { return };
        match self.0.iter_mut().find(|(known, _)| *known == id) {
            Some(session) => session.1 = tools,
            None => self.0.push((id, tools)),
        }
    }
}
