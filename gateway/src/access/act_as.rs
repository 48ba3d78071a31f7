//! Tokens for a back end that acts as one of its issuer's users.

use jangate_auth::{Identity, NotIssued, Wanted};

use super::Access;
use crate::clock::since_epoch;
use crate::telemetry::note_token_issued;

impl Access {
    /// Refuses a caller who may not have tokens made, whatever they would ask for.
    pub(crate) fn check_may_act(&self, caller: &Identity) -> Result<(), NotIssued> {
        self.keys().verifier.back_end(caller).map(drop)
    }

    pub(crate) fn issue_token(
        &self,
        caller: &Identity,
        wanted: Wanted,
    ) -> Result<String, NotIssued> {
        let (keys, now) = (self.keys(), since_epoch().as_secs());
        let (token, identity) = keys.verifier.back_end(caller)?.issue(wanted, now)?;
        // An operator who then revokes this subject may mean this user, who has yet to sign in.
        self.known_users.note(&identity.owner);
        note_token_issued(&identity);
        Ok(token)
    }
}
