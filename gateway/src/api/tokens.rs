//! `/v1/tokens`.

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CACHE_CONTROL;
use axum::response::IntoResponse;
use jangate_auth::{Identity, NotIssued, Wanted};
use jangate_protocol::gateway::ErrorKind;
use jangate_protocol::json;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::body;
use super::caller::SignedIn;
use super::problem::{PROBLEM_JSON, Problem};
use crate::access::Access;
use crate::current_config::CurrentConfig;
use crate::telemetry::note_invalid_request;

/// The token repeats the body, and has to fit in the 16 KiB message that signs a WebSocket in.
const MAX_BODY_BYTES: usize = 8 * 1024;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct TokenRequest {
    /// The user, as the caller's own issuer names them.
    subject: String,
    /// It can only be the caller's own, which is also the default.
    tenant: Option<String>,
    /// Some of the caller's, but never `admin`, `tools:NAME` or `act-as`. None by default.
    scopes: Option<Vec<String>>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct IssuedToken {
    token: String,
}

/// Make a token with which the caller acts as another user of its own issuer.
///
/// The caller needs the scope `act-as`, and its issuer `act_as = true`. The token lasts 15 minutes, and no longer than the caller's.
#[utoipa::path(post, path = "/v1/tokens", tag = "users", security(("token" = [])), request_body = TokenRequest, responses(
    (status = 200, description = "A token for that user", body = IssuedToken),
    (status = "default", description = "400, 401, 403, 408, 413 or 429", body = Problem, content_type = PROBLEM_JSON),
))]
pub(super) async fn issue(
    State(access): State<Arc<Access>>,
    State(config): State<CurrentConfig>,
    SignedIn(caller): SignedIn,
    body: Body,
) -> Result<impl IntoResponse, Problem> {
    let refuse = |why| problem(&caller, why);
    access.check_may_act(&caller).map_err(refuse)?;
    let body = body::read(body, MAX_BODY_BYTES, config.get().limits.stall_timeout).await;
    let wanted = parse(&body.inspect_err(|_| note_invalid_request())?).map_err(bad_request)?;
    access.check_again(&caller)?;
    let token = access.issue_token(&caller, wanted).map_err(refuse)?;
    Ok(([(CACHE_CONTROL, "no-store")], Json(IssuedToken { token })))
}

fn parse(body: &[u8]) -> Result<Wanted, String> {
    let text = str::from_utf8(body).map_err(|_| "the body is not UTF-8")?;
    // serde would also take a list of the fields' values.
    if !text.trim_start().starts_with('{') {
        return Err("send a JSON object: {\"subject\": …}, perhaps with \"scopes\"".into());
    }
    let TokenRequest { subject, tenant, scopes } = json::read(text, MAX_BODY_BYTES)?;
    Ok(Wanted { subject, tenant, scopes: scopes.unwrap_or_default() })
}

fn bad_request(why: String) -> Problem {
    note_invalid_request();
    Problem::new(StatusCode::BAD_REQUEST, why)
}

fn problem(caller: &Identity, why: NotIssued) -> Problem {
    let (message, refusal) = (why.to_string(), |it| Problem::from(caller.attribute(it)));
    match why {
        NotIssued::BadSubject(_) => bad_request(message),
        NotIssued::Forbidden(_) => refusal(ErrorKind::Forbidden.because(message)),
        NotIssued::CallerExpired => refusal(ErrorKind::Unauthenticated.because(message)),
        NotIssued::Unsigned(_) => Problem::new(StatusCode::INTERNAL_SERVER_ERROR, message),
    }
}
