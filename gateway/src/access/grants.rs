//! Judging stored grants by the config and the revocations in force.
#![allow(unused, clippy::todo)]

use jangate_auth::{Grant, Identity};
use jangate_protocol::gateway::Refusal;

use super::Access;

impl Access {
    /// The identity that a grant stands for today. It never expires.
    pub(crate) fn honour(&self, grant: &Grant) -> Result<Identity, Refusal> {
        todo!()
    }

    /// Each change may have made [`Self::honour`] refuse a grant: it is a revocation, or a reload.
    pub(crate) fn grant_changes(&self) -> GrantChanges {
        todo!()
    }
}

pub(crate) struct GrantChanges;

impl GrantChanges {
    /// Waits for a change since the last call, or since this was made. Cancel safe.
    pub(crate) async fn changed(&mut self) {
        todo!()
    }
}
