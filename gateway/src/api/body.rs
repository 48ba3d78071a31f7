//! Reading a request's body, within bounds.

use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use axum::http::StatusCode;
use futures_util::StreamExt;
use jangate_adapters::chat::replace_images_with_digests;
use jangate_auth::Identity;
use jangate_protocol::gateway::ErrorKind;
use jangate_protocol::json;
use tokio::time::error::Elapsed;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::problem::{INVALID_REQUEST, Problem};
use crate::leases::Reservation;
use crate::offload::WorkQueue;
use crate::quota::{Permit, Quota};

/// The timeout starts again after this many bytes, so that a trickle cannot hold a connection for ever.
pub(super) const PACE_BYTES: usize = 16 * 1024;
/// A chat's post can be this many times what is held of it, if the rest is earlier images.
const HISTORIES_PER_POST: usize = 16;
const MAX_SCHEDULE_BYTES: usize = 1 << 20;

#[derive(Clone, Copy)]
pub(super) enum Large {
    /// One JSON-RPC message. Its lease pauses a sender who floods, so no pause is made here.
    Frame,
    Request,
    /// It is kept for good, and counts towards no limit on storage.
    Schedule,
    /// A chat's post, which holds the whole conversation.
    History,
}

pub(super) async fn read(
    body: Body,
    max_bytes: usize,
    timeout: Duration,
) -> Result<Vec<u8>, Problem> {
    let bounds = Bounds { max_bytes, key: "", timeout, bytes_kept_whole: None };
    Ok(collect(body, bounds, &mut BodyPermit::default(), &WorkQueue::default()).await?.0)
}

/// Reads a body that counts towards what its sender may have arriving at once.
pub(super) async fn read_large(
    quota: &Quota,
    caller: &Identity,
    body: Body,
    kind: Large,
) -> Result<Vec<u8>, Problem> {
    Ok(read_counted(quota, caller, None, body, kind).await?.bytes)
}

/// The same, parsed off the threads that relay. It counts, in `buffer` too, while any of it is kept.
pub(super) async fn parse_large<T: Send + 'static>(
    quota: &Quota,
    caller: &Identity,
    buffer: Reservation,
    body: Body,
    kind: Large,
    parse: impl FnOnce(&Bytes) -> Result<T, String> + Send + 'static,
) -> Result<(T, Bytes), Problem> {
    let body = Bytes::from_owner(read_counted(quota, caller, Some(buffer), body, kind).await?);
    let parsed = quota
        .work_queue(&caller.owner)
        .run(body.len(), || parse(&body).map(move |parsed| (parsed, body)))
        .await;
    parsed.map_err(|why| Problem::new(StatusCode::BAD_REQUEST, why).with_kind(INVALID_REQUEST))
}

struct CountedBody {
    bytes: Vec<u8>,
    _permit: BodyPermit,
}

impl AsRef<[u8]> for CountedBody {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

async fn read_counted(
    quota: &Quota,
    caller: &Identity,
    buffer: Option<Reservation>,
    body: Body,
    kind: Large,
) -> Result<CountedBody, Problem> {
    let (limits, account) = (quota.limits(&caller.scopes), quota.account(&caller.owner));
    let (max_bytes, key, bytes_kept_whole) = match kind {
        Large::Frame | Large::Request => (limits.max_frame, ", which is limits.max_frame", None),
        Large::Schedule => (limits.max_frame.min(MAX_SCHEDULE_BYTES), " for a schedule", None),
        Large::History => {
            let last_message = limits.max_frame.min(limits.max_history / 2);
            (limits.max_history, ", which is limits.max_history", Some(last_message))
        }
    };
    let bounds = Bounds { max_bytes, key, timeout: limits.stall_timeout, bytes_kept_whole };
    let all_bodies = limits.max_history.max(limits.max_frame).saturating_mul(2);
    let mut permit = BodyPermit { of_sender: Some((account.body_permit(), all_bodies)), buffer };
    let (bytes, arrived) =
        collect(body, bounds, &mut permit, &quota.work_queue(&caller.owner)).await?;
    if !matches!(kind, Large::Frame)
        && let Some(until) = account.pause_after(&limits, arrived, false, Instant::now().into_std())
    {
        sleep_until(until.into()).await;
    }
    Ok(CountedBody { bytes, _permit: permit })
}

/// Counts a body. The default counts nothing, for a route whose bodies are small.
#[derive(Default)]
struct BodyPermit {
    /// Its part of all its sender's bodies, which may together take the given number of bytes.
    of_sender: Option<(Permit, usize)>,
    /// `None` for a frame, which its lease counts.
    buffer: Option<Reservation>,
}

impl BodyPermit {
    fn grow_to(&mut self, bytes: usize) -> Result<(), Problem> {
        if !self.of_sender.as_mut().is_none_or(|(permit, limit)| permit.grow_to(bytes, *limit)) {
            let why = "you are sending too many large requests at once";
            return Err(ErrorKind::RateLimited.because(why).into());
        }
        let Some(buffer) = &mut self.buffer else { return Ok(()) };
        if bytes > buffer.max_bytes() {
            return Err(too_large(buffer.max_bytes(), ", which is half of limits.total_buffer"));
        }
        if !buffer.grow_to(bytes) {
            let why = "limits.total_buffer has no room for this request; try again shortly";
            return Err(ErrorKind::NoCapacity.because(why).into());
        }
        Ok(())
    }
}

/// `key` names the setting.
fn too_large(max_bytes: usize, key: &str) -> Problem {
    let why = format!("the message is over the limit of {max_bytes} bytes{key}");
    Problem::new(StatusCode::PAYLOAD_TOO_LARGE, why)
}

pub(super) fn stalled(_: Elapsed) -> Problem {
    Problem::new(StatusCode::REQUEST_TIMEOUT, "the body stopped arriving")
}

pub(super) fn cut_off(_: axum::Error) -> Problem {
    Problem::new(StatusCode::BAD_REQUEST, "the body was cut off")
}

struct Bounds {
    max_bytes: usize,
    /// The end of a refusal's message, which names the setting.
    key: &'static str,
    timeout: Duration,
    /// For a chat's post: how much at its end keeps its images when room has to be made.
    bytes_kept_whole: Option<usize>,
}

/// Also returns how many bytes arrived.
async fn collect(
    body: Body,
    bounds: Bounds,
    permit: &mut BodyPermit,
    queue: &WorkQueue,
) -> Result<(Vec<u8>, usize), Problem> {
    let Bounds { max_bytes, key, timeout, bytes_kept_whole } = bounds;
    let too_large = || too_large(max_bytes, key);
    // Sized at once, since a buffer that grows is copied, and so held twice.
    let announced =
        max_bytes.min(HttpBody::size_hint(&body).lower().try_into().unwrap_or(usize::MAX));
    permit.grow_to(announced)?;
    let (mut chunks, mut bytes, mut arrived) =
        (body.into_data_stream(), Vec::with_capacity(announced), 0);
    let mut deadline = Instant::now() + timeout;
    while let Some(chunk) = timeout_at(deadline, chunks.next()).await.map_err(stalled)? {
        let chunk = chunk.map_err(cut_off)?;
        for piece in chunk.chunks(PACE_BYTES) {
            if bytes.len() + piece.len() > max_bytes {
                let may_go_on = arrived < max_bytes.saturating_mul(HISTORIES_PER_POST);
                let end = bytes
                    .len()
                    .saturating_sub(bytes_kept_whole.filter(|_| may_go_on).ok_or_else(too_large)?);
                bytes = queue
                    .run(end, move || {
                        replace_images_with_digests(&mut bytes, end);
                        bytes
                    })
                    .await;
                // Dropping images again for every few bytes would take quadratic time.
                if bytes.len() + piece.len() > max_bytes - max_bytes / 8 {
                    return Err(too_large());
                }
            }
            if (arrived + piece.len()) / PACE_BYTES > arrived / PACE_BYTES {
                deadline = Instant::now() + timeout;
            }
            arrived += piece.len();
            permit.grow_to(bytes.len() + piece.len())?;
            bytes.extend_from_slice(piece);
        }
    }
    Ok((queue.run(bytes.len(), || repair_json(bytes)).await, arrived))
}

fn repair_json(mut json: Vec<u8>) -> Vec<u8> {
    // A file saved by a Windows editor, and sent with `curl -d @FILE`.
    if json.starts_with("\u{feff}".as_bytes()) {
        json.drain(..3);
    }
    json::repair(&mut json);
    json
}
