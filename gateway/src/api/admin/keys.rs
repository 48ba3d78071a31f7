//! `/admin/keys`.

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::extract::{Extension, Path, Query, State};
use axum::http::StatusCode;
use axum::http::header::CACHE_CONTROL;
use axum::response::IntoResponse;
use jangate_auth::Identity;
use jangate_protocol::gateway::Owner;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::access::{Access, KeyError, KeyRecord, Target, WantedKey};
use crate::api::keys::{ApiKey, key_id, read_request};
use crate::api::problem::Problem;
use crate::current_config::CurrentConfig;

const DEFAULT_PAGE: usize = 50;
const MAX_PAGE: usize = 200;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Request {
    subject: String,
    issuer: Option<String>,
    tenant: Option<String>,
    name: String,
    scopes: Option<Vec<String>>,
    expires_at: Option<u64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Page {
    subject: Option<String>,
    limit: Option<usize>,
    cursor: Option<String>,
}

fn row(key: &KeyRecord, access: &Access) -> Value {
    let user = access.honour(&key.grant).unwrap_or_else(|_| key.grant.as_admitted()).owner;
    let mut row = json!(ApiKey::of(key, access));
    row["issuer"] = json!(user.issuer);
    row["tenant"] = json!(user.tenant);
    row["subject"] = json!(user.subject);
    row
}

pub(super) async fn create(
    State(access): State<Arc<Access>>,
    State(config): State<CurrentConfig>,
    Extension(admin): Extension<Identity>,
    body: Body,
) -> Result<impl IntoResponse, Problem> {
    let Request { subject, issuer, tenant, name, scopes, expires_at } =
        read_request(&config, body).await?;
    let named = Target { subject: Some(subject.clone()), token_id: None, issuer, tenant };
    let Target { issuer, tenant, .. } = access.one_user(named).await?;
    // It has no issuer if none fits, and is then refused as any other that the config lacks.
    let user = Owner { issuer: issuer.unwrap_or_default(), tenant, subject };
    let wanted = WantedKey { name, scopes, expires_at };
    let (key, record) = access.make_key(admin, Some(user), wanted).await?;
    let mut made = row(&record, &access);
    made["key"] = json!(key.expose());
    Ok((StatusCode::CREATED, [(CACHE_CONTROL, "no-store")], Json(made)))
}

pub(super) async fn list(
    State(access): State<Arc<Access>>,
    query: Result<Query<Page>, QueryRejection>,
) -> Result<Json<Value>, Problem> {
    let Page { subject, limit, cursor } = query?.0;
    let limit = limit.unwrap_or(DEFAULT_PAGE);
    if !(1..=MAX_PAGE).contains(&limit) {
        return Err(KeyError::Invalid(format!("limit: give a number from 1 to {MAX_PAGE}")).into());
    }
    let (keys, next_cursor) = access.all_keys(subject, cursor, limit).await?;
    let rows: Value = keys.iter().map(|key| row(key, &access)).collect();
    Ok(Json(json!({"keys": rows, "nextCursor": next_cursor})))
}

pub(super) async fn revoke(
    State(access): State<Arc<Access>>,
    Extension(admin): Extension<Identity>,
    id: Result<Path<String>, PathRejection>,
) -> Result<StatusCode, Problem> {
    access.revoke_key(admin, key_id(id), true).await?;
    Ok(StatusCode::NO_CONTENT)
}
