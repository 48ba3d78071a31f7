//! Tokens as they arrive: in an `Authorization` header, or in `gateway/auth`.

use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::HeaderMap;
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use jangate_auth::{Identity, Owner};
use jangate_protocol::gateway::{AuthParams, AuthResult, ErrorKind, Refusal};
use jangate_protocol::jsonrpc;

use super::problem::Problem;
use crate::app::App;
use crate::frame::ClientFrame;

/// `None` if there is no such header.
pub(super) async fn from_header(
    app: &App,
    headers: &HeaderMap,
) -> Result<Option<Identity>, Refusal> {
    let Some(header) = headers.get(AUTHORIZATION) else { return Ok(None) };
    match header.to_str().ok().and_then(|header| header.split_once(' ')) {
        Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => {
            app.identify(token).await.map(Some)
        }
        _ => Err(needs_bearer()),
    }
}

fn needs_bearer() -> Refusal {
    ErrorKind::Unauthenticated.because("send the header `Authorization: Bearer TOKEN`")
}

/// The caller of a route that needs a token.
pub(super) struct SignedIn(pub(super) Identity);

impl FromRequestParts<Arc<App>> for SignedIn {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self, Problem> {
        Ok(Self(from_header(app, &parts.headers).await?.ok_or_else(needs_bearer)?))
    }
}

/// Checks the token in a `gateway/auth` request.
pub(super) async fn identify(app: &App, frame: &ClientFrame) -> Result<Identity, Refusal> {
    // The parser's own error could quote the token, so it is not passed on.
    let params = frame.params::<AuthParams>().ok();
    let params =
        params.ok_or_else(|| ErrorKind::Unauthenticated.because("gateway/auth takes {token}"))?;
    app.identify(&params.token).await
}

/// Answers `gateway/auth` from someone already signed in, and returns their new identity.
/// A lease belongs to its owner, not to a token, so a bad new token leaves the old one in force.
pub(super) async fn refresh(
    app: Arc<App>,
    owner: Owner,
    frame: ClientFrame,
) -> (String, Option<Identity>) {
    let refreshed =
        identify(&app, &frame).await.and_then(|identity| match identity.owner == owner {
            true => Ok(identity),
            false => Err(ErrorKind::Forbidden.because("this token is another user's")),
        });
    let refreshed = refreshed.inspect_err(super::note_refusal);
    let outcome = refreshed.as_ref().map(describe).map_err(|refusal| refusal.clone().into());
    (jsonrpc::response(&frame.id, outcome), refreshed.ok())
}

pub(super) fn describe(Identity { owner, scopes, expires_at, .. }: &Identity) -> AuthResult {
    AuthResult {
        issuer: owner.issuer.clone(),
        tenant: owner.tenant.clone(),
        subject: owner.subject.clone(),
        scopes: scopes.clone(),
        expires_at: *expires_at,
    }
}
