//! A response whose body is written as a run goes on.

use std::convert::Infallible;
use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use futures_util::stream::{self, BoxStream, StreamExt};
use jangate_auth::Identity;

use crate::access::Access;
use crate::current_config::CurrentConfig;

#[derive(Clone, Copy)]
pub(super) enum StreamKind {
    Events,
    JsonLines,
    Json,
}

impl StreamKind {
    /// The content type, and bytes that a reader of that type ignores.
    fn content_type_and_filler(self) -> (&'static str, &'static str) {
        match self {
            Self::Events => ("text/event-stream", ": ping\n\n"),
            Self::JsonLines => ("application/x-ndjson", " "),
            Self::Json => ("application/json", " "),
        }
    }
}

#[derive(Clone)]
pub(super) struct Streamer {
    pub(super) access: Arc<Access>,
    pub(super) config: CurrentConfig,
}

impl Streamer {
    /// The response ends early if the caller's token expires or is revoked. During a silence it
    /// sends filler, so that proxies do not close it.
    pub(super) fn respond(
        &self,
        caller: &Identity,
        kind: StreamKind,
        chunks: BoxStream<'static, Bytes>,
    ) -> Response {
        let (content_type, filler) = kind.content_type_and_filler();
        let (token, ping_interval) =
            (self.access.watch_token(caller), self.config.get().server.ping_interval);
        let body = stream::unfold((chunks, token), move |(mut chunks, mut token)| async move {
            let chunk = tokio::select! {
                biased;
                _ = token.ended() => return None,
                chunk = chunks.next() => chunk?,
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
}
