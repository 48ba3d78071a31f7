//! Judging stored grants by the config and the revocations in force.

use jangate_auth::{Grant, Identity};
use jangate_protocol::gateway::Refusal;

use super::revocations::Changes;
use super::{Access, refusal_of};

impl Access {
    /// The identity that a grant stands for today. It never expires.
    pub(crate) fn honour(&self, grant: &Grant) -> Result<Identity, Refusal> {
        let admitted = grant.as_admitted();
        let config = self.config.get();
        let today = grant.check_plan(&config).and_then(|()| grant.under(&config.auth));
        let today = today.map_err(|why| admitted.attribute(refusal_of(why)))?;
        // A change of `same_as` gives the user another name, and either may be the revoked one.
        self.revocations.check(&admitted)?;
        self.revocations.check(&today)?;
        Ok(today)
    }

    /// Tells a revocation from the other reasons for which [`Self::honour`] refuses a grant.
    pub(crate) fn is_revoked(&self, grant: &Grant) -> bool {
        let today = grant.under(&self.config.get().auth).ok();
        today.iter().chain([&grant.as_admitted()]).any(|it| self.revocations.check(it).is_err())
    }

    /// Each change may have made [`Self::honour`] refuse a grant: it is a revocation, or a reload.
    pub(crate) fn grant_changes(&self) -> GrantChanges {
        GrantChanges(self.revocations.changes())
    }
}

pub(crate) struct GrantChanges(Changes);

impl GrantChanges {
    /// Waits for a change since the last call, or since this was made. Cancel safe.
    pub(crate) async fn changed(&mut self) {
        if self.0.changed().await.is_err() {
            std::future::pending().await
        }
    }
}
