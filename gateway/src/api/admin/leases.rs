//! `/admin/leases`.

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::{Extension, Path, Request, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use jangate_auth::Identity;
use jangate_protocol::gateway::{Close, ErrorKind, Refusal, close};
use serde_json::{Value, json};

use crate::api::nodes::{Forwarder, FromNode};
use crate::api::problem::Problem;
use crate::cluster::NODE_ID;
use crate::leases::Leases;
use crate::telemetry::audit;

/// What other nodes ask. One lease's route has its id after a slash.
pub(in crate::api) const NODE_ROUTE: &str = "/v1/cluster/leases";

pub(super) async fn list(
    State(leases): State<Arc<Leases>>,
    State(forwarder): State<Forwarder>,
) -> Json<Value> {
    let (others, unreachable) = forwarder.ask_other_nodes::<Vec<Value>>(NODE_ROUTE).await;
    let mut rows = rows(&leases);
    rows.extend(others.into_iter().flatten());
    rows.sort_by_key(|row| std::cmp::Reverse(row["ageSeconds"].as_u64()));
    Json(json!({"leases": rows, "unreachableNodes": unreachable}))
}

pub(in crate::api) async fn list_for_node(
    _: FromNode,
    State(leases): State<Arc<Leases>>,
) -> Json<Vec<Value>> {
    Json(rows(&leases))
}

fn rows(leases: &Leases) -> Vec<Value> {
    let mut leases = leases.all();
    leases.sort_by_key(|lease| lease.started);
    let rows = leases.iter().map(|lease| {
        json!({
            "leaseId": lease.handle.id(),
            "node": *NODE_ID,
            "profile": lease.profile.name,
            "issuer": lease.owner.issuer,
            "tenant": lease.owner.tenant,
            "subject": lease.owner.subject,
            "ageSeconds": lease.started.elapsed().unwrap_or_default().as_secs(),
        })
    });
    rows.collect()
}

pub(super) async fn end(
    State(leases): State<Arc<Leases>>,
    State(Forwarder { cluster, .. }): State<Forwarder>,
    Extension(admin): Extension<Identity>,
    Path(id): Path<String>,
) -> Result<Response, Problem> {
    let elsewhere = cluster.as_deref().and_then(|it| Some((it, it.node_of(&id).transpose()?)));
    let response = match elsewhere {
        None => end_here(&leases, &id).await?.into_response(),
        Some(_) if !id.bytes().all(|byte| byte.is_ascii_hexdigit()) => return Err(unknown().into()),
        Some((cluster, node)) => {
            let request = Request::delete(format!("{NODE_ROUTE}/{id}")).body(Body::empty());
            cluster.forward(&node?, request.map_err(|_| unknown())?).await?
        }
    };
    if response.status().is_success() {
        tracing::info!(lease = id, by = admin.owner.subject, "an administrator is ending a lease");
        audit::record("lease_ended", Some(&admin.owner), json!({"lease": id}));
    }
    Ok(response)
}

pub(in crate::api) async fn end_for_node(
    _: FromNode,
    State(leases): State<Arc<Leases>>,
    Path(id): Path<String>,
) -> Result<StatusCode, Problem> {
    Ok(end_here(&leases, &id).await?)
}

async fn end_here(leases: &Leases, id: &str) -> Result<StatusCode, Refusal> {
    let lease =
        leases.all().into_iter().find(|lease| lease.handle.id() == id).ok_or_else(unknown)?;
    lease.handle.end(Close::new(close::FORBIDDEN, "an administrator ended this lease")).await?;
    Ok(StatusCode::NO_CONTENT)
}

fn unknown() -> Refusal {
    ErrorKind::UnknownLease.because("there is no lease with this id")
}
