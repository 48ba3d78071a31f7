//! The routes for frontends that do not speak the RPC. The adapters crate does the translating.

mod carrier;
pub(super) mod chats;
mod live_chats;
pub(super) mod runs;
pub(super) mod threads;

use std::convert::Infallible;
use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::http::StatusCode;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use futures_util::{Stream, StreamExt, stream};
use jangate_auth::Identity;
use jangate_client::Error;
use jangate_protocol::gateway::ErrorKind;
use jangate_protocol::jsonrpc::{BUSY, INTERNAL_ERROR, METHOD_NOT_FOUND};
use serde::Deserialize;
use utoipa::IntoParams;

use self::live_chats::Chats;
pub(crate) use self::runs::KeyedRuns;
use super::nodes::Forwarder;
use super::problem::Problem;

use crate::access::Access;
use crate::current_config::CurrentConfig;
use crate::leases::{A_TURN, Leases};
use crate::quota::Quota;

pub(super) struct Frontends {
    pub(super) config: CurrentConfig,
    pub(super) access: Arc<Access>,
    pub(super) quota: Arc<Quota>,
    pub(super) leases: Arc<Leases>,
    pub(super) forwarder: Forwarder,
    pub(super) chats: Chats,
    pub(super) keyed_runs: Arc<KeyedRuns>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct InProfile {
    /// The profile to use, if not `default`.
    profile: Option<String>,
}

fn bad_request(why: String) -> Problem {
    Problem::new(StatusCode::BAD_REQUEST, why)
}

/// The lease has already logged those that are its own refusals.
impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let Error::Rpc(error) = error else {
            return Self::of_kind(ErrorKind::RuntimeExited, error.to_string());
        };
        let status = match (serde_json::from_value(error.data["kind"].clone()), error.code) {
            (Ok(kind), _) => return Self::of_kind(kind, error.message),
            _ if error.kind() == Some("unknown_thread") => StatusCode::NOT_FOUND,
            _ if error.kind() == Some("history_changed") => StatusCode::CONFLICT,
            (_, BUSY) => return Self::new(StatusCode::CONFLICT, error.message).retryable(),
            (_, METHOD_NOT_FOUND) => StatusCode::NOT_IMPLEMENTED,
            (_, INTERNAL_ERROR) => StatusCode::INTERNAL_SERVER_ERROR,
            _ => StatusCode::BAD_REQUEST,
        };
        Self::new(status, error.message)
    }
}

/// Sends `filler` through silences, so that proxies keep the response, and ends with the caller's token.
fn stream_to(
    app: Arc<Frontends>,
    caller: Identity,
    (content_type, filler): (&'static str, &'static str),
    chunks: impl Stream<Item = impl Into<Bytes> + Send + 'static> + Send + 'static,
) -> Response {
    let (token, ping_interval) =
        (app.access.watch_token(&caller), app.config.get().server.ping_interval);
    let chunks = app.quota.lane(&caller.owner).carry_stream(chunks).boxed();
    let body = stream::unfold((chunks, token), move |(mut chunks, mut token)| async move {
        let chunk = tokio::select! {
            biased;
            _ = token.ended() => return None,
            chunk = chunks.next() => chunk?.into(),
            () = tokio::time::sleep(ping_interval) => Bytes::from(filler),
        };
        Some((Ok::<_, Infallible>(chunk), (chunks, token)))
    });
    let headers = [
        (CONTENT_TYPE.as_str(), content_type),
        (CACHE_CONTROL.as_str(), "no-cache"),
        ("x-accel-buffering", "no"),
    ];
    (headers, Body::from_stream(body)).into_response()
}
