//! Reading a request's body, within bounds.

use std::time::Duration;

use axum::body::Body;
use axum::http::StatusCode;
use futures_util::StreamExt;
use tokio::time::{Instant, timeout_at};

use super::problem::Problem;

/// A body has this long for each such part of it, so that a trickle cannot hold a connection for ever.
const PACE_BYTES: usize = 16 * 1024;

pub(super) async fn read(
    body: Body,
    max_bytes: usize,
    patience: Duration,
) -> Result<Vec<u8>, Problem> {
    let (mut chunks, mut bytes) = (body.into_data_stream(), Vec::new());
    let mut deadline = Instant::now() + patience;
    let stalled = |_| Problem::new(StatusCode::REQUEST_TIMEOUT, "the body stopped arriving");
    while let Some(chunk) = timeout_at(deadline, chunks.next()).await.map_err(stalled)? {
        let chunk =
            chunk.map_err(|_| Problem::new(StatusCode::BAD_REQUEST, "the body was cut off"))?;
        if bytes.len() + chunk.len() > max_bytes {
            let why = format!("the message is over the limit of {max_bytes} bytes");
            return Err(Problem::new(StatusCode::PAYLOAD_TOO_LARGE, why));
        }
        if (bytes.len() + chunk.len()) / PACE_BYTES > bytes.len() / PACE_BYTES {
            deadline = Instant::now() + patience;
        }
        bytes.extend_from_slice(&chunk);
    }
    // A file saved by a Windows editor, and sent with `curl -d @FILE`.
    if bytes.starts_with("\u{feff}".as_bytes()) {
        bytes.drain(..3);
    }
    Ok(bytes)
}
