//! How clients reach leases. Transports move frames; the rules are the lease's.

mod bearer;
mod guard;
mod problem;
mod ws;

use std::net::SocketAddr;
use std::sync::Arc;

use axum::Router;
use axum::http::StatusCode;
use axum::middleware::from_fn_with_state;
use axum::routing::get;

use self::guard::Guard;
use self::problem::Problem;
use crate::app::App;

/// `address` is the one that the gateway is bound to.
pub(crate) fn router(app: Arc<App>, address: SocketAddr) -> Router {
    let guard = Arc::new(Guard::new(&app.config.server, address));
    Router::new()
        .route("/v1/rpc", get(ws::upgrade))
        .fallback(async || Problem::new(StatusCode::NOT_FOUND, "there is no such route"))
        .layer(from_fn_with_state(guard, guard::check))
        // Outside the guard: probes come under any name, and this tells them nothing.
        .route("/healthz", get(async || "ok\n"))
        .with_state(app)
}

fn log_refusal(refusal: &jangate_protocol::gateway::Refusal) {
    tracing::info!(kind = refusal.kind.as_str(), cause = refusal.message, "refused");
}
