//! `/v1/me/keys`.

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::rejection::PathRejection;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::http::header::CACHE_CONTROL;
use axum::response::IntoResponse;
use jangate_auth::KeyMaker;
use jangate_protocol::json;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::caller::SignedIn;
use super::problem::{INVALID_REQUEST, PROBLEM_JSON, Problem};
use super::{ApiState, body};
use crate::access::{Access, KeyError, KeyRecord, WantedKey};
use crate::current_config::CurrentConfig;
use crate::telemetry::note_invalid_request;

const MAX_BODY_BYTES: usize = 16 * 1024;

pub(super) fn routes() -> OpenApiRouter<ApiState> {
    OpenApiRouter::new().routes(routes!(create, list)).routes(routes!(revoke))
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct ApiKeyRequest {
    /// What the key is for.
    #[schema(min_length = 1, max_length = 100)]
    name: String,
    /// Some of the caller's, but never `admin`, `tools:NAME` or `act-as`. By default, all the others.
    scopes: Option<Vec<String>>,
    /// Seconds since the Unix epoch. By default it does not expire.
    expires_at: Option<u64>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct ApiKey {
    /// Also its `tokenId`, in `/v1/me` and in the audit log.
    key_id: String,
    name: String,
    scopes: Vec<String>,
    /// `user` or `admin`.
    created_by: &'static str,
    /// Seconds since the Unix epoch.
    created_at: u64,
    /// Seconds since the Unix epoch. Null if it does not expire.
    #[schema(required)]
    expires_at: Option<u64>,
    /// Why it is refused at present, such as its expiry. Null while it works.
    #[schema(required)]
    error: Option<String>,
}

impl ApiKey {
    pub(super) fn of(key: &KeyRecord, access: &Access) -> Self {
        Self {
            key_id: key.id.clone(),
            name: key.name.clone(),
            scopes: key.grant.scopes().into(),
            created_by: match key.grant.key_maker() {
                Some(KeyMaker::Admin) => "admin",
                _ => "user",
            },
            created_at: key.created_at,
            expires_at: key.expires_at,
            error: access.honour_key(key).err().map(|refusal| refusal.message),
        }
    }
}

#[derive(Serialize, ToSchema)]
struct NewApiKey {
    #[serde(flatten)]
    listed: ApiKey,
    /// The secret, which is not shown again.
    key: String,
}

#[derive(Serialize, ToSchema)]
struct ApiKeyList {
    /// Newest first.
    keys: Vec<ApiKey>,
}

impl From<KeyError> for Problem {
    fn from(error: KeyError) -> Self {
        match error {
            KeyError::Refused(refusal) => refusal.into(),
            KeyError::Invalid(why) => {
                note_invalid_request();
                Self::new(StatusCode::BAD_REQUEST, why).with_kind(INVALID_REQUEST)
            }
            KeyError::Unknown => {
                Self::new(StatusCode::NOT_FOUND, "there is no API key with this id")
                    .with_kind("unknown_key")
            }
        }
    }
}

pub(super) async fn read_request<T: DeserializeOwned>(
    config: &CurrentConfig,
    body: Body,
) -> Result<T, Problem> {
    let body = body::read(body, MAX_BODY_BYTES, config.get().limits.stall_timeout).await;
    let body = body.inspect_err(|_| note_invalid_request())?;
    // serde would also take a list of the fields' values.
    let text = str::from_utf8(&body).ok().filter(|text| text.trim_start().starts_with('{'));
    let text = text.ok_or_else(|| "send a JSON object, in UTF-8".to_owned());
    Ok(text.and_then(|text| json::read(text, MAX_BODY_BYTES)).map_err(KeyError::Invalid)?)
}

/// An id that is not UTF-8 is an unknown one.
pub(super) fn key_id(path: Result<Path<String>, PathRejection>) -> String {
    path.map(|Path(id)| id).unwrap_or_default()
}

/// Make an API key, which signs in as the caller.
///
/// The gateway needs `auth.user_keys = true`. The caller cannot be an API key, or a token from `/v1/tokens`.
#[utoipa::path(post, path = "/v1/me/keys", operation_id = "create_key", tag = "users", security(("token" = [])), request_body = ApiKeyRequest, responses(
    (status = 201, description = "The key, with its secret", body = NewApiKey),
    (status = "default", description = "400, 401, 403, 408, 413, 429 or 503", body = Problem, content_type = PROBLEM_JSON),
))]
async fn create(
    State(access): State<Arc<Access>>,
    State(config): State<CurrentConfig>,
    SignedIn(caller): SignedIn,
    body: Body,
) -> Result<impl IntoResponse, Problem> {
    access.check_may_make_key(&caller)?;
    let ApiKeyRequest { name, scopes, expires_at } = read_request(&config, body).await?;
    let (key, record) =
        access.make_key(caller, None, WantedKey { name, scopes, expires_at }).await?;
    let made = NewApiKey { listed: ApiKey::of(&record, &access), key: key.expose().into() };
    Ok((StatusCode::CREATED, [(CACHE_CONTROL, "no-store")], Json(made)))
}

/// List the caller's API keys, without their secrets.
#[utoipa::path(get, path = "/v1/me/keys", operation_id = "list_keys", tag = "users", security(("token" = [])), responses(
    (status = 200, description = "All that are not revoked", body = ApiKeyList),
    (status = "default", description = "401, 403, 429 or 503", body = Problem, content_type = PROBLEM_JSON),
))]
async fn list(
    State(access): State<Arc<Access>>,
    SignedIn(caller): SignedIn,
) -> Result<Json<ApiKeyList>, Problem> {
    let keys = access.keys_of(&caller).await?;
    Ok(Json(ApiKeyList { keys: keys.iter().map(|key| ApiKey::of(key, &access)).collect() }))
}

/// Revoke an API key for good. That closes its connections, cancels its runs and pauses its schedules.
///
/// An API key can revoke only itself.
#[utoipa::path(delete, path = "/v1/me/keys/{id}", operation_id = "revoke_key", tag = "users", security(("token" = [])),
    params(("id" = String, Path, description = "The key's `keyId`")),
    responses(
        (status = 204, description = "It is revoked"),
        (status = "default", description = "401, 403, 404, 429 or 503", body = Problem, content_type = PROBLEM_JSON),
    ))]
async fn revoke(
    State(access): State<Arc<Access>>,
    SignedIn(caller): SignedIn,
    id: Result<Path<String>, PathRejection>,
) -> Result<StatusCode, Problem> {
    access.revoke_key(caller, key_id(id), false).await?;
    Ok(StatusCode::NO_CONTENT)
}
