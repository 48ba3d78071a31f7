//! The caller of an HTTP route, from the token in its `Authorization` header.

use std::sync::Arc;

use axum::extract::{FromRef, FromRequestParts};
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use jangate_auth::Identity;
use jangate_protocol::gateway::{ErrorKind, Refusal};

use super::ApiState;
use super::connection_slots::ConnectionSlot;
use super::problem::Problem;
use crate::access::Access;
use crate::quota::Quota;

/// `None` if there is no such header. Otherwise the connection now counts against the token's user.
pub(super) async fn identify_header(
    access: &Access,
    quota: &Quota,
    request: &Parts,
) -> Result<Option<Identity>, Refusal> {
    let Some(header) = request.headers.get(AUTHORIZATION) else { return Ok(None) };
    let token = header.to_str().ok().and_then(|header| header.split_once(' '));
    let (_, token) = token
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
        .ok_or_else(needs_bearer)?;
    let identity = access.identify(token).await?;
    count_connection(quota, request, &identity).map(|()| Some(identity))
}

pub(super) fn count_connection(
    quota: &Quota,
    request: &Parts,
    caller: &Identity,
) -> Result<(), Refusal> {
    let Some(slot) = request.extensions.get::<Arc<ConnectionSlot>>() else { return Ok(()) };
    slot.count_against(quota, &caller.owner).map_err(|it| caller.attribute(it))
}

fn needs_bearer() -> Refusal {
    ErrorKind::Unauthenticated.because("send the header `Authorization: Bearer TOKEN`")
}

/// A caller with a good token, whose request has been counted against their rate.
pub(super) struct SignedIn(pub(super) Identity);

/// The same, not counted, for a route that passes the request to a lease, which counts it.
pub(super) struct Bearer(pub(super) Identity);

impl FromRequestParts<ApiState> for Bearer {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &ApiState) -> Result<Self, Problem> {
        let (access, quota) = (Arc::<Access>::from_ref(state), Arc::<Quota>::from_ref(state));
        let identity = identify_header(&access, &quota, parts).await?.ok_or_else(needs_bearer)?;
        access.audit_first_use(&identity, "http");
        Ok(Self(identity))
    }
}

impl FromRequestParts<ApiState> for SignedIn {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &ApiState) -> Result<Self, Problem> {
        let Bearer(identity) = Bearer::from_request_parts(parts, state).await?;
        Arc::<Quota>::from_ref(state).spend_request(&identity).await?;
        Ok(Self(identity))
    }
}
