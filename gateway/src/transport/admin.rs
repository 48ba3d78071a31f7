//! The admin listener: `/metrics` for anyone who can reach it, and `/admin` for the scope `admin`.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::extract::{Extension, Path, Request, State};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::{delete, get};
use axum::{Json, Router};
use jangate_auth::Owner;
use jangate_protocol::gateway::{ErrorKind, close};
use serde_json::{Value, json};

use super::guard::{self, Guard};
use super::problem::Problem;
use super::tokens::SignedIn;
use crate::app::App;
use crate::lease::Close;
use crate::observe::METRICS;

const SCOPE: &str = "admin";
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub(crate) fn router(app: Arc<App>, address: SocketAddr) -> Router {
    let router = Router::new()
        .route("/admin/leases", get(leases))
        .route("/admin/leases/{id}", delete(end_lease))
        .route(
            "/admin/tool-hosts",
            get(async |State(app): State<Arc<App>>| Json(json!({"toolsets": app.hub.status()}))),
        )
        .route("/admin/pool", get(async |State(app): State<Arc<App>>| Json(app.pool.status())))
        .route_layer(from_fn_with_state(app.clone(), require_scope))
        .route("/metrics", get(metrics))
        .fallback(async || Problem::new(StatusCode::NOT_FOUND, "there is no such route"))
        .with_state(app.clone());
    // On a network, scrapers come under names that the gateway cannot know.
    if !address.ip().is_loopback() {
        return router;
    }
    router
        .layer(from_fn_with_state(Arc::new(Guard::new(&app.config.server, address)), guard::check))
}

async fn require_scope(
    SignedIn(caller): SignedIn,
    mut request: Request,
    next: Next,
) -> Result<Response, Problem> {
    if !caller.scopes.iter().any(|scope| scope == SCOPE) {
        return Err(ErrorKind::Forbidden
            .because(format!("the token lacks the scope `{SCOPE}`"))
            .into());
    }
    request.extensions_mut().insert(caller.owner);
    Ok(next.run(request).await)
}

async fn metrics(State(app): State<Arc<App>>) -> impl IntoResponse {
    ([(CONTENT_TYPE, OPEN_METRICS)], METRICS.render(&app))
}

async fn leases(State(app): State<Arc<App>>) -> Json<Value> {
    let mut leases = app.registry.all();
    leases.sort_by_key(|(_, lease)| lease.started);
    let leases = leases.iter().map(|(Owner { issuer, tenant, subject }, lease)| {
        json!({
            "leaseId": lease.handle.id(),
            "profile": lease.profile,
            "issuer": issuer,
            "tenant": tenant,
            "subject": subject,
            "ageSeconds": lease.started.elapsed().unwrap_or_default().as_secs(),
        })
    });
    Json(json!({"leases": leases.collect::<Value>()}))
}

async fn end_lease(
    State(app): State<Arc<App>>,
    Extension(admin): Extension<Owner>,
    Path(id): Path<String>,
) -> Result<StatusCode, Problem> {
    let lease = app.registry.all().into_iter().find(|(_, lease)| lease.handle.id() == id);
    let (_, lease) =
        lease.ok_or_else(|| ErrorKind::UnknownLease.because("there is no lease with this id"))?;
    tracing::info!(lease = id, by = admin.subject, "an administrator is ending a lease");
    lease.handle.end(Close::new(close::FORBIDDEN, "an administrator ended this lease")).await?;
    Ok(StatusCode::NO_CONTENT)
}
