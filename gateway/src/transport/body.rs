//! Reading a request's body, within bounds.

use std::time::Duration;

use axum::body::Body;
use axum::http::StatusCode;
use futures_util::StreamExt;
use jangate_auth::Identity;
use jangate_protocol::gateway::ErrorKind;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::problem::Problem;
use crate::app::App;

/// A body has this long for each such part of it, so that a trickle cannot hold a connection for ever.
const PACE_BYTES: usize = 16 * 1024;

#[derive(Clone, Copy)]
pub(super) enum Large {
    /// Its lease paces it.
    Frame,
    Request,
    History,
}

/// One that counts towards what its sender may have arriving at once.
pub(super) async fn read_large(
    app: &App,
    caller: &Identity,
    body: Body,
    kind: Large,
) -> Result<Vec<u8>, Problem> {
    let (limits, account) = (&app.config.limits, app.accounts.of(&caller.owner));
    let (max_bytes, key) = match kind {
        Large::Frame | Large::Request => (limits.max_frame, ", which is limits.max_frame"),
        Large::History => (limits.max_history, ", which is limits.max_history"),
    };
    let take_room = |bytes: usize| {
        let room = account.body_room.try_acquire_many(bytes.try_into().unwrap_or(u32::MAX));
        room.map_err(|_| {
            ErrorKind::RateLimited.because("you are sending too many large requests at once")
        })
    };
    let mut room = take_room(0)?;
    let grow = |bytes| Ok(take_room(bytes).map(|more| room.merge(more))?);
    let bytes = collect(body, (max_bytes, key), limits.stall_timeout, grow).await?;
    if !matches!(kind, Large::Frame)
        && let Some(until) = account.pause_after(bytes.len(), false, Instant::now().into_std())
    {
        sleep_until(until.into()).await;
    }
    Ok(bytes)
}

pub(super) async fn read(
    body: Body,
    max_bytes: usize,
    patience: Duration,
) -> Result<Vec<u8>, Problem> {
    collect(body, (max_bytes, ""), patience, |_| Ok(())).await
}

async fn collect(
    body: Body,
    (max_bytes, key): (usize, &str),
    patience: Duration,
    mut grow: impl FnMut(usize) -> Result<(), Problem>,
) -> Result<Vec<u8>, Problem> {
    let (mut chunks, mut bytes) = (body.into_data_stream(), Vec::new());
    let mut deadline = Instant::now() + patience;
    let stalled = |_| Problem::new(StatusCode::REQUEST_TIMEOUT, "the body stopped arriving");
    while let Some(chunk) = timeout_at(deadline, chunks.next()).await.map_err(stalled)? {
        let chunk =
            chunk.map_err(|_| Problem::new(StatusCode::BAD_REQUEST, "the body was cut off"))?;
        if bytes.len() + chunk.len() > max_bytes {
            let why = format!("the message is over the limit of {max_bytes} bytes{key}");
            return Err(Problem::new(StatusCode::PAYLOAD_TOO_LARGE, why));
        }
        if (bytes.len() + chunk.len()) / PACE_BYTES > bytes.len() / PACE_BYTES {
            deadline = Instant::now() + patience;
        }
        grow(chunk.len())?;
        bytes.extend_from_slice(&chunk);
    }
    // A file saved by a Windows editor, and sent with `curl -d @FILE`.
    if bytes.starts_with("\u{feff}".as_bytes()) {
        bytes.drain(..3);
    }
    Ok(bytes)
}
