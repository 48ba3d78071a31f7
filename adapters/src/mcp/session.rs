//! A session of the 2025 revisions. Its id holds all that `initialize` settled, so no node stores it.

use std::fmt;

use serde_json::Value;
use uuid::Uuid;

use super::revision::Revision;

const SHOWS_FORMS: &str = "forms";
const SHOWS_NO_FORMS: &str = "plain";

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Session {
    /// Keeps apart the request ids of one user's clients.
    random: Uuid,
    pub(super) revision: Revision,
    pub(super) shows_forms: bool,
}

impl Session {
    /// A client that wants a revision which has no `initialize` here is offered the newest that has.
    pub(super) fn new(wanted_revision: &str, shows_forms: bool) -> Self {
        let revision = Revision::named(wanted_revision).ok().filter(|it| it.has_sessions());
        let revision = revision.unwrap_or(Revision::November2025);
        Self { random: Uuid::new_v4(), revision, shows_forms }
    }

    pub(super) fn read(id: &str) -> Option<Self> {
        let (random, rest) = id.split_once('.')?;
        let (revision, forms) = rest.split_once('.')?;
        let revision = Revision::named(revision).ok().filter(|it| it.has_sessions())?;
        let session =
            Self { random: random.parse().ok()?, revision, shows_forms: forms == SHOWS_FORMS };
        Some(session).filter(|it| it.to_string() == id)
    }

    /// The idempotency key of a call's run, by which a cancel finds it.
    pub(super) fn key_of(&self, request_id: &Value) -> String {
        format!("mcp:{}:{request_id}", self.random.simple())
    }
}

impl fmt::Display for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let forms = if self.shows_forms { SHOWS_FORMS } else { SHOWS_NO_FORMS };
        write!(f, "{}.{}.{forms}", self.random.simple(), self.revision.name())
    }
}
