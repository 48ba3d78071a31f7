//! Whether a token has a scope, and what to tell its bearer if it does not.

use jangate_auth::Identity;
use jangate_protocol::gateway::{ErrorKind, Refusal};

pub(crate) fn require_scope(identity: &Identity, scope: Option<&str>) -> Result<(), Refusal> {
    let Some(scope) = scope.filter(|scope| !identity.has_scope(scope)) else { return Ok(()) };
    let quoted = format!("{scope:.200}");
    let refusal = if identity.ungranted_scopes.iter().any(|it| it == scope) {
        ErrorKind::Forbidden.because(format!(
            "the token's issuer may not grant `{quoted}`; the gateway's config needs \
             grants = [{quoted:?}] for it"
        ))
    } else {
        Refusal {
            cause: Some(format!("it has `{}`", identity.scopes.join(" "))),
            ..ErrorKind::Forbidden.because(format!("the token lacks the scope `{quoted}`"))
        }
    };
    Err(identity.attribute(refusal))
}
