//! Liveness and readiness.

use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;
use jangate_protocol::gateway::Refusal;

use crate::access::Access;
use crate::leases::Leases;

/// Whether the process is alive.
#[utoipa::path(get, path = "/healthz", tag = "probes", responses((status = 200, description = "It is", body = str)))]
pub(super) async fn healthz() -> &'static str {
    "ok\n"
}

/// Whether this node takes new leases.
#[utoipa::path(get, path = "/readyz", tag = "probes", responses(
    (status = 200, description = "It does", body = str),
    (status = 503, description = "It does not, and why", body = str),
))]
pub(super) async fn readyz(
    State(access): State<Arc<Access>>,
    State(leases): State<Arc<Leases>>,
) -> (StatusCode, String) {
    let readiness = match access.revocations.check_are_known() {
        Ok(()) => leases.check_ready().await,
        Err(Refusal { message, cause: Some(cause), .. }) => Err(format!("{message}: {cause}")),
        Err(refusal) => Err(refusal.message),
    };
    match readiness {
        Ok(()) => (StatusCode::OK, "ok\n".into()),
        Err(why) => (StatusCode::SERVICE_UNAVAILABLE, why + "\n"),
    }
}
