//! The admin listener: `/metrics` for anyone who can reach it, and `/admin` for the scope `admin`.

mod keys;
pub(super) mod leases;
mod metrics;
pub(super) mod pool;
pub(super) mod reload;
mod revocations;
mod runs;
mod usage;

use std::net::SocketAddr;
use std::sync::Arc;

use axum::extract::{FromRef, Request, State};
use axum::http::StatusCode;
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;
use axum::routing::{delete, get, post};
use axum::{Json, Router};
use serde_json::{Value, json};

use super::ApiState;
use super::caller::SignedIn;
use super::origin_guard::{self, OriginGuard};
use super::problem::Problem;
use crate::access::require_scope;
use crate::current_config::CurrentConfig;
use crate::tools::HostConnections;

const SCOPE: &str = "admin";

pub(crate) fn router(state: ApiState, address: SocketAddr) -> Router {
    let config = CurrentConfig::from_ref(&state);
    let revocations = get(revocations::list).post(revocations::revoke).delete(revocations::lift);
    let router = Router::new()
        .route("/admin/leases", get(leases::list))
        .route("/admin/leases/{id}", delete(leases::end))
        .route("/admin/keys", get(keys::list).post(keys::create))
        .route("/admin/keys/{id}", delete(keys::revoke))
        .route("/admin/runs", get(runs::list))
        .route("/admin/tool-hosts", get(tool_hosts))
        .route("/admin/pool", get(pool::show))
        .route("/admin/reload", post(reload::reload))
        .route("/admin/usage", get(usage::list))
        .route("/admin/revocations", revocations)
        .route_layer(from_fn_with_state(state.clone(), only_admins))
        .route("/metrics", get(metrics::scrape))
        .fallback(async || Problem::new(StatusCode::NOT_FOUND, "there is no such route"))
        .with_state(state);
    // On a network, scrapers use host names that the gateway cannot know.
    if !address.ip().is_loopback() {
        return router;
    }
    let guard = Arc::new(OriginGuard::new(config, address));
    router.layer(from_fn_with_state(guard, origin_guard::check))
}

/// Passes the admin's `Identity` on to the route, as an extension.
async fn only_admins(
    SignedIn(caller): SignedIn,
    mut request: Request,
    next: Next,
) -> Result<Response, Problem> {
    require_scope(&caller, Some(SCOPE))?;
    request.extensions_mut().insert(caller);
    Ok(next.run(request).await)
}

async fn tool_hosts(State(hosts): State<Arc<HostConnections>>) -> Json<Value> {
    Json(json!({"toolsets": hosts.tool_hosts.status()}))
}
