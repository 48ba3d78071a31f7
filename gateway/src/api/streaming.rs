//! A response whose body is written as a run goes on.

use std::convert::Infallible;
use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::http::HeaderName;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use futures_util::stream::{self, StreamExt};
use jangate_adapters::run::Viewer;
use jangate_auth::Identity;

use crate::access::Access;
use crate::current_config::CurrentConfig;
use crate::runs::Reader;

pub(super) const RUN_ID_HEADER: HeaderName = HeaderName::from_static("jangate-run-id");

#[derive(Clone, Copy)]
pub(super) enum StreamKind {
    Events,
    JsonLines,
    Json,
}

impl StreamKind {
    /// The content type, and bytes that a reader of that type ignores.
    pub(super) fn content_type_and_filler(self) -> (&'static str, &'static str) {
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
    /// The response ends with an error if the caller's token expires or is revoked. During a
    /// silence it sends filler, so that proxies do not close it.
    pub(super) fn respond(
        &self,
        caller: &Identity,
        kind: StreamKind,
        reader: Reader,
        viewer: Box<dyn Viewer>,
    ) -> Response {
        let (content_type, filler) = kind.content_type_and_filler();
        let (mut token, ping_interval) =
            (self.access.watch_token(caller), self.config.get().server.ping_interval);
        let run_id = [(RUN_ID_HEADER, reader.run_id().to_owned())];
        let chunks = reader.view(viewer, Box::pin(async move { token.ended().await }));
        let body = stream::unfold(chunks, move |mut chunks| async move {
            let chunk = tokio::select! {
                biased;
                chunk = chunks.next() => chunk?,
                () = tokio::time::sleep(ping_interval) => Bytes::from(filler),
            };
            Some((Ok::<_, Infallible>(chunk), chunks))
        });
        let headers = [
            (CONTENT_TYPE.as_str(), content_type),
            (CACHE_CONTROL.as_str(), "no-cache"),
            ("x-accel-buffering", "no"),
        ];
        (headers, run_id, Body::from_stream(body)).into_response()
    }
}
