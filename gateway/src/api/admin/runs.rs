//! `/admin/runs`.

use std::sync::Arc;

use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use jangate_protocol::runs::RunStatus;
use jangate_store::runs::StoredRun;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::api::problem::Problem;
use crate::runs::{ListFilter, Runs};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Wanted {
    subject: Option<String>,
    status: Option<RunStatus>,
    limit: Option<usize>,
    cursor: Option<String>,
}

pub(super) async fn list(
    State(runs): State<Arc<Runs>>,
    query: Result<Query<Wanted>, QueryRejection>,
) -> Result<Json<Value>, Problem> {
    let Wanted { subject, status, limit, cursor } = query?.0;
    let filter = ListFilter { status, limit, cursor, ..ListFilter::default() };
    let page = runs.list_for_operator(subject, filter).await?;
    let rows: Value = page.runs.iter().map(row).collect();
    Ok(Json(json!({"runs": rows, "nextCursor": page.next_cursor})))
}

/// It has nothing that a user or a model wrote. A thread's id is the user's own text, and an error's
/// message can quote the conversation.
fn row(StoredRun { run, owner, .. }: &StoredRun) -> Value {
    json!({
        "runId": run.run_id,
        "issuer": owner.issuer,
        "tenant": owner.tenant,
        "subject": owner.subject,
        "profile": run.profile,
        "scheduleId": run.schedule_id,
        "status": run.status,
        "error": run.error.as_ref().map(|error| json!({"kind": error.kind})),
        "createdAt": run.created_at,
        "updatedAt": run.updated_at,
        "usage": run.usage,
        "cost": run.cost,
    })
}
