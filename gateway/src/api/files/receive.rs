//! A request's body that is a file.

use std::time::Duration;

use axum::body::{BodyDataStream, HttpBody};
use axum::extract::Request;
use axum::http::header::{CONNECTION, EXPECT};
use axum::response::{IntoResponse, Response};
use futures_util::StreamExt;
use tokio::time::{Instant, timeout, timeout_at};

use crate::api::body::{PACE_BYTES, cut_off, stalled};
use crate::api::problem::Problem;
use crate::files::Upload;
use crate::tasks;

/// How long a refused sender has to notice.
const LINGER: Duration = Duration::from_secs(2);

pub(super) struct Arriving {
    chunks: BodyDataStream,
    /// It sends nothing before `100 Continue`, which goes out at the first read.
    sender_waits: bool,
}

impl Arriving {
    pub(super) fn new(request: Request) -> Self {
        let sender_waits = request.headers().contains_key(EXPECT);
        Self { chunks: request.into_body().into_data_stream(), sender_waits }
    }

    /// Its `Content-Length`, or else 0.
    pub(super) fn announced(&self) -> u64 {
        HttpBody::size_hint(&self.chunks).lower()
    }

    pub(super) async fn copy_to(
        &mut self,
        upload: &mut Upload,
        stall_timeout: Duration,
    ) -> Result<(), Problem> {
        self.sender_waits = false;
        let (mut deadline, mut since_deadline) = (Instant::now() + stall_timeout, 0);
        while let Some(chunk) = timeout_at(deadline, self.chunks.next()).await.map_err(stalled)? {
            let chunk = chunk.map_err(cut_off)?;
            upload.write(&chunk).await?;
            since_deadline += chunk.len();
            if since_deadline >= PACE_BYTES {
                (deadline, since_deadline) = (Instant::now() + stall_timeout, 0);
            }
        }
        Ok(())
    }

    /// Answers at once, and discards what still arrives for a moment. Closing a socket with unread
    /// bytes resets it, and most clients would then report that in place of the answer.
    pub(super) fn refuse(self, problem: Problem) -> Response {
        let Self { mut chunks, sender_waits } = self;
        if !sender_waits {
            let discard = async move { while let Some(Ok(_)) = chunks.next().await {} };
            tasks::spawn(async { timeout(LINGER, discard).await.unwrap_or(()) });
        }
        ([(CONNECTION, "close")], problem).into_response()
    }
}
