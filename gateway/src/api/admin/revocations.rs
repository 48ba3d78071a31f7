//! `/admin/revocations`.

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::{Extension, State};
use axum::http::StatusCode;
use jangate_auth::{ApiKey, Identity};
use jangate_protocol::gateway::Owner;
use jangate_store::{FILE_NAME, MAX_NAME_BYTES};
use serde_json::{Value, json};

use crate::access::{Access, Ambiguous, Target};
use crate::api::body;
use crate::api::problem::Problem;
use crate::current_config::CurrentConfig;
use crate::telemetry::audit;

const MAX_BODY_BYTES: usize = 16 * 1024;
/// As JSON, on Postgres.
const MAX_TARGET_BYTES: usize = MAX_NAME_BYTES + 512;

pub(super) async fn list(State(access): State<Arc<Access>>) -> Json<Value> {
    let rows = access.revocations.in_force().into_iter().map(|(target, revoked_at)| {
        let mut row = json!(target);
        row["revokedAt"] = json!(revoked_at);
        row
    });
    Json(json!({"revocations": rows.collect::<Value>()}))
}

pub(super) async fn revoke(
    State(access): State<Arc<Access>>,
    State(config): State<CurrentConfig>,
    Extension(admin): Extension<Identity>,
    body: Body,
) -> Result<StatusCode, Problem> {
    let target = access.one_user(read_target(&config, body).await?).await?;
    if config.get().store.is_postgres() && json!(target).to_string().len() > MAX_TARGET_BYTES {
        let why = format!(
            "a revocation's names can have {MAX_NAME_BYTES} bytes; for a longer token id, revoke its user"
        );
        return Err(Problem::new(StatusCode::BAD_REQUEST, why));
    }
    set(&access, &admin.owner, target, true).await
}

pub(super) async fn lift(
    State(access): State<Arc<Access>>,
    State(config): State<CurrentConfig>,
    Extension(admin): Extension<Identity>,
    body: Body,
) -> Result<StatusCode, Problem> {
    let target = access.revocations.meant_by(&read_target(&config, body).await?)?;
    let target =
        target.ok_or_else(|| Problem::new(StatusCode::NOT_FOUND, "there is no such revocation"))?;
    set(&access, &admin.owner, target, false).await
}

impl From<Ambiguous> for Problem {
    fn from(choices: Ambiguous) -> Self {
        Self::new(StatusCode::CONFLICT, choices.to_string())
    }
}

async fn read_target(config: &CurrentConfig, body: Body) -> Result<Target, Problem> {
    let body = body::read(body, MAX_BODY_BYTES, config.get().limits.stall_timeout).await?;
    let usage = "send {\"subject\": …} or {\"tokenId\": …}, perhaps with \"issuer\" and \"tenant\"";
    let target = serde_json::from_slice(&body).ok().filter(Target::is_valid);
    let target: Target = target.ok_or_else(|| Problem::new(StatusCode::BAD_REQUEST, usage))?;
    // It would bar nothing, and put a secret in the audit log.
    if target.token_id.iter().chain(&target.subject).any(|it| ApiKey::is_meant(it)) {
        let why = "this is an API key and not its id, which is its `tokenId` at /v1/me";
        return Err(Problem::new(StatusCode::BAD_REQUEST, why));
    }
    Ok(target)
}

async fn set(
    access: &Access,
    admin: &Owner,
    target: Target,
    in_force: bool,
) -> Result<StatusCode, Problem> {
    let event = if in_force { "revoked" } else { "revocation_lifted" };
    audit::record(event, Some(admin), json!({"target": target}));
    let is_stored = access.revocations.set(target, in_force).await.map_err(|error| {
        let why = format!("it holds only until a restart: {FILE_NAME}: {error}");
        Problem::new(StatusCode::INTERNAL_SERVER_ERROR, why)
    })?;
    Ok(if is_stored { StatusCode::NO_CONTENT } else { StatusCode::ACCEPTED })
}
