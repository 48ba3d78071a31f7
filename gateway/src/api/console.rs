//! The web console's files, and the one-time link that signs the local user in.

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, Request, State};
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, ETAG, IF_NONE_MATCH, REFERRER_POLICY,
    X_CONTENT_TYPE_OPTIONS,
};
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use jangate_protocol::gateway::ErrorKind;
use rust_embed::{Embed, EmbeddedFile};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::body;
use super::problem::{PROBLEM_JSON, Problem};
use crate::access::Access;
use crate::current_config::CurrentConfig;
use crate::telemetry::note_sign_in;

const MAX_BODY_BYTES: usize = 1024;
/// Images from other sites are blocked too: a model could leak a conversation in an image's address.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data: blob:; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

#[derive(Embed)]
#[folder = "../console/src"]
struct Console;

#[derive(Embed)]
#[folder = "../sdk/js/src"]
struct Sdk;

pub(super) async fn page(headers: HeaderMap) -> Result<Response, Problem> {
    serve(Console::get("index.html"), &headers)
}

/// The paths are those in the repository, so that the console's imports are plain relative ones.
pub(super) async fn console_file(
    Path(name): Path<String>,
    headers: HeaderMap,
) -> Result<Response, Problem> {
    serve(Console::get(&name), &headers)
}

pub(super) async fn sdk_file(
    Path(name): Path<String>,
    headers: HeaderMap,
) -> Result<Response, Problem> {
    serve(Sdk::get(&name).filter(|_| name.ends_with(".js")), &headers)
}

/// With `server.console` off, the console's routes answer as if they did not exist.
pub(super) async fn only_while_on(
    State(config): State<CurrentConfig>,
    request: Request,
    next: Next,
) -> Result<Response, Problem> {
    if !config.get().server.console {
        return Err(Problem::new(StatusCode::NOT_FOUND, "there is no such route"));
    }
    Ok(next.run(request).await)
}

fn serve(file: Option<EmbeddedFile>, request: &HeaderMap) -> Result<Response, Problem> {
    let file = file.ok_or_else(|| Problem::new(StatusCode::NOT_FOUND, "there is no such file"))?;
    let tag = format!("\"{}\"", hex::encode(&file.metadata.sha256_hash()[..12]));
    let headers = [
        (CONTENT_TYPE, &*format!("{}; charset=utf-8", file.metadata.mimetype())),
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (REFERRER_POLICY, "no-referrer"),
        (CACHE_CONTROL, "no-cache"),
        (ETAG, &tag),
    ];
    Ok(match request.get(IF_NONE_MATCH).is_some_and(|held| *held == tag) {
        true => (StatusCode::NOT_MODIFIED, headers).into_response(),
        false => (headers, Body::from(file.data)).into_response(),
    })
}

#[derive(Deserialize, ToSchema)]
pub(super) struct Code {
    code: String,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Granted {
    token: String,
    /// Seconds since the Unix epoch.
    expires_at: u64,
}

/// Trade the code in the console's link for a token. It works once, within ten minutes of its making.
#[utoipa::path(post, path = "/v1/auth/exchange", tag = "users", request_body = Code, responses(
    (status = 200, description = "A token for the user `local`", body = Granted),
    (status = "default", description = "400 or 401", body = Problem, content_type = PROBLEM_JSON),
))]
pub(super) async fn exchange(
    State(access): State<Arc<Access>>,
    State(config): State<CurrentConfig>,
    body: Body,
) -> Result<impl IntoResponse, Problem> {
    let body = body::read(body, MAX_BODY_BYTES, config.get().auth.timeout).await?;
    let code = serde_json::from_slice(&body).ok();
    let token = code.and_then(|Code { code }| access.redeem_link(&code)).ok_or_else(|| {
        ErrorKind::Unauthenticated.because(
            "this link has been used or has expired; run `jangate console` for another, or paste a token",
        )
    })?;
    let token = token.map_err(|why| Problem::new(StatusCode::INTERNAL_SERVER_ERROR, why))?;
    let identity = access.identify(&token).await?;
    note_sign_in(&identity, "link", None);
    Ok(([(CACHE_CONTROL, "no-store")], Json(Granted { token, expires_at: identity.expires_at })))
}
