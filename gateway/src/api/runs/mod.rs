//! `/v1/runs`.

pub(super) mod control;
pub(super) mod read;
pub(super) mod start;

use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use jangate_protocol::json::encoded_len;
use serde::Serialize;

use super::problem::Problem;
use super::run_routes::RunRoutes;
use super::streaming::RUN_ID_HEADER;
use crate::runs::Caller;

impl RunRoutes {
    /// For a body that can be large.
    async fn json(
        &self,
        caller: &Caller,
        bytes: usize,
        body: impl Serialize + Send + 'static,
    ) -> Response {
        let write = move || {
            let mut text = Vec::with_capacity(encoded_len(&body));
            serde_json::to_writer(&mut text, &body).map(|()| text).expect("a run has string keys")
        };
        let text = self.quota.work_queue(&caller.identity.owner).run(bytes, write).await;
        ([(CONTENT_TYPE, "application/json")], text).into_response()
    }

    /// The run as it is now.
    async fn show_run(
        &self,
        caller: &Caller,
        id: &str,
        status: StatusCode,
    ) -> Result<Response, Problem> {
        let run = self.runs.get(&caller.identity, id).await?;
        Ok((status, [(RUN_ID_HEADER, id)], self.json(caller, run.text_bytes(), run).await)
            .into_response())
    }
}
