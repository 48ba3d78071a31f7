//! `gateway/auth`: a token that arrives in a frame, to sign in or to replace an earlier one.

use jangate_auth::Identity;
use jangate_lease::frame::ClientFrame;
use jangate_protocol::gateway::{AuthParams, AuthResult, ErrorKind, Refusal};
use jangate_protocol::jsonrpc;

use super::Access;
use crate::telemetry::note_refusal;

pub(crate) fn auth_result(Identity { owner, scopes, expires_at, .. }: &Identity) -> AuthResult {
    AuthResult { user: owner.clone(), scopes: scopes.clone(), expires_at: *expires_at }
}

impl Access {
    pub(crate) async fn identify_frame(&self, frame: &ClientFrame) -> Result<Identity, Refusal> {
        frame.check_small().map_err(|why| ErrorKind::Unauthenticated.because(why))?;
        // The parser's own error could quote the token, so it is not passed on.
        let params = frame.params::<AuthParams>().ok();
        let params = params
            .ok_or_else(|| ErrorKind::Unauthenticated.because("gateway/auth takes {token}"))?;
        self.identify(&params.token).await
    }

    /// Returns the reply for someone who is already signed in, and their new identity if the token
    /// is good and `suffices` for what the connection does. Otherwise the old token stays in force.
    pub(crate) async fn refresh(
        &self,
        current: &Identity,
        frame: &ClientFrame,
        suffices: impl FnOnce(&Identity) -> Result<(), Refusal>,
    ) -> (String, Option<Identity>) {
        let refreshed = self.identify_frame(frame).await.and_then(|identity| {
            if identity.owner != current.owner {
                return Err(ErrorKind::Forbidden.because("this token is another user's"));
            }
            suffices(&identity)?;
            self.audit_first_use(&identity, "refresh");
            Ok(identity)
        });
        let refreshed = refreshed.map_err(|it| current.attribute(it)).inspect_err(note_refusal);
        let outcome = refreshed.as_ref().map(auth_result).map_err(|it| it.clone().into());
        (jsonrpc::response(&frame.id, outcome), refreshed.ok())
    }
}
