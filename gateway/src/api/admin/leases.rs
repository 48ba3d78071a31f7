//! `/admin/leases`.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Extension, Path, State};
use axum::http::StatusCode;
use jangate_protocol::gateway::{Close, ErrorKind, Owner, close};
use serde_json::{Value, json};

use crate::api::problem::Problem;
use crate::leases::Leases;
use crate::telemetry::audit;

pub(super) async fn list(State(leases): State<Arc<Leases>>) -> Json<Value> {
    let mut leases = leases.all();
    leases.sort_by_key(|lease| lease.started);
    let rows = leases.iter().map(|lease| {
        json!({
            "leaseId": lease.handle.id(),
            "profile": lease.profile.name,
            "issuer": lease.owner.issuer,
            "tenant": lease.owner.tenant,
            "subject": lease.owner.subject,
            "ageSeconds": lease.started.elapsed().unwrap_or_default().as_secs(),
        })
    });
    Json(json!({"leases": rows.collect::<Value>()}))
}

pub(super) async fn end(
    State(leases): State<Arc<Leases>>,
    Extension(admin): Extension<Owner>,
    Path(id): Path<String>,
) -> Result<StatusCode, Problem> {
    let lease = leases.all().into_iter().find(|lease| lease.handle.id() == id);
    let lease =
        lease.ok_or_else(|| ErrorKind::UnknownLease.because("there is no lease with this id"))?;
    tracing::info!(lease = id, by = admin.subject, "an administrator is ending a lease");
    audit::record("lease_ended", Some(&admin), json!({"lease": id}));
    lease.handle.end(Close::new(close::FORBIDDEN, "an administrator ended this lease")).await?;
    Ok(StatusCode::NO_CONTENT)
}
