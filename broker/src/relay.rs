//! A provider's reply on its way to the child, metered before the child sees it.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use http_body_util::{Either, Full};
use hyper::body::{Body, Frame};
use hyper::header::CONTENT_TYPE;
use hyper::http::response::Parts;
use jangate_protocol::MAX_LINE_BYTES;
use jangate_protocol::broker::Kind;
use tokio::time::{Instant, Sleep, sleep, timeout};

use crate::mask::Mask;
use crate::meter::Meter;
use crate::refusal::Refusal;
use crate::traffic::Place;
use crate::turn_log::LoggedRequest;
use crate::upstream::Reply;
use crate::{Charge, Outcome, Payer, Room, Usage};

/// Whatever has arrived is passed on in one write, up to about this much.
const BATCH_BYTES: usize = 64 * 1024;
const MAX_DOCUMENT_BYTES: usize = 64 << 20;
const MAX_ERROR_BYTES: usize = 1 << 20;

pub(crate) type ReplyBody = Either<Full<Bytes>, Box<Stream>>;

pub(crate) fn whole(bytes: Bytes) -> ReplyBody {
    Either::Left(Full::new(bytes))
}

/// What a request holds and owes. Dropping it settles that, however the request ends.
pub(crate) struct Bill {
    payer: Arc<dyn Payer>,
    provider: String,
    /// `None` for a request that is free.
    meter: Option<(Meter, Box<dyn Charge>)>,
    /// `None` if it ends in a refusal, which is counted where it is sent.
    pub(crate) outcome: Option<Outcome>,
    logged: Option<Arc<LoggedRequest>>,
    _place: Place,
}

impl Bill {
    pub(crate) fn new(
        payer: Arc<dyn Payer>,
        provider: String,
        place: Place,
        meter: Option<(Meter, Box<dyn Charge>)>,
        logged: Option<Arc<LoggedRequest>>,
    ) -> Self {
        Self { payer, provider, meter, outcome: Some(Outcome::Abandoned), logged, _place: place }
    }

    pub(crate) fn charge(&mut self, is_writing: bool) {
        if let Some((meter, charge)) = &mut self.meter {
            let usage = meter.usage();
            self.logged.iter().for_each(|it| it.set_usage(usage));
            charge.set(usage, is_writing);
        }
    }

    /// Providers do not bill for a request that they refuse or never get.
    pub(crate) fn refund(&mut self) {
        if let Some((_, mut charge)) = self.meter.take() {
            self.logged.iter().for_each(|it| it.set_usage(Usage::default()));
            charge.set(Usage::default(), false);
        }
    }

    /// `read` says whether the model is still writing.
    fn measure(&mut self, read: impl FnOnce(&mut Meter) -> bool) {
        let is_writing = self.meter.as_mut().is_some_and(|(meter, _)| read(meter));
        self.charge(is_writing);
    }
}

impl Drop for Bill {
    fn drop(&mut self) {
        // Clients hang up at the last event, and do not wait for the end of the body.
        let is_whole = self.meter.as_ref().is_some_and(|(meter, _)| meter.has_finished());
        let outcome = match self.outcome {
            Some(Outcome::Abandoned) if is_whole => Outcome::Answered,
            Some(outcome) => outcome,
            None => return,
        };
        self.payer.note_outcome(&self.provider, outcome);
        match (&self.logged, outcome) {
            (Some(logged), Outcome::Answered) => logged.succeed(),
            (Some(logged), Outcome::Cut) => {
                logged.fail(None, Some(Kind::Unreachable.as_str()), b"the reply broke off");
            }
            _ => {}
        }
    }
}

pub(crate) struct Source {
    pub(crate) reply: Reply,
    pub(crate) mask: Mask,
    pub(crate) bill: Bill,
    /// For what is held back of the reply.
    pub(crate) room: Box<dyn Room>,
    pub(crate) stall_timeout: Duration,
}

impl Source {
    /// `is_text` says that a model writes the reply. Some servers give their streams no type.
    pub(crate) async fn into_body(self, head: &Parts, is_text: bool) -> Result<ReplyBody, Refusal> {
        let kind =
            head.headers.get(CONTENT_TYPE).and_then(|it| it.to_str().ok()).unwrap_or_default();
        let is_document = kind.starts_with("application/json") || kind.contains("html");
        if !head.status.is_success() {
            Ok(whole(self.read_error().await))
        } else if is_document {
            self.read_document().await.map(whole)
        } else {
            let has_lines = is_text || kind.starts_with("text/event-stream");
            let stall = Box::pin(sleep(self.stall_timeout));
            let (unsent, state) = (BytesMut::new(), State::Open);
            Ok(Either::Right(Box::new(Stream { source: self, has_lines, unsent, stall, state })))
        }
    }

    /// An error says why it stopped early.
    async fn read_into(&mut self, body: &mut Vec<u8>, limit: usize) -> Result<(), String> {
        loop {
            let next = timeout(self.stall_timeout, poll_fn(|cx| self.reply.poll_data(cx))).await;
            match next.map_err(|_| "it timed out")? {
                None => return Ok(()),
                Some(data) => body.extend_from_slice(&data?),
            }
            if body.len() > limit {
                return Err(format!("it is over {limit} bytes"));
            }
            if body.len() > BATCH_BYTES && !self.room.grow_to(body.len()) {
                return Err(
                    "the gateway has no memory to spare for it (limits.total_buffer)".into()
                );
            }
        }
    }

    /// Its start is of use even if the rest never comes.
    async fn read_error(mut self) -> Bytes {
        let mut body = Vec::new();
        let _ = self.read_into(&mut body, MAX_ERROR_BYTES).await;
        self.mask.all(body.into())
    }

    async fn read_document(mut self) -> Result<Bytes, Refusal> {
        let mut body = Vec::new();
        let read = self.read_into(&mut body, MAX_DOCUMENT_BYTES).await;
        self.bill.measure(|meter| {
            meter.document(&body);
            false
        });
        self.bill.outcome = read.is_ok().then_some(Outcome::Answered);
        read.map_err(|why| Refusal::new(Kind::Unreachable, format!("the reply broke off: {why}")))?;
        let is_json = matches!(body.trim_ascii_start().first(), Some(b'{' | b'['));
        Ok(if is_json { self.mask.in_success(body.into()) } else { self.mask.all(body.into()) })
    }
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Open,
    Ended,
    Cut,
    /// What came before the cut has had its chance to be written.
    CutAndFlushed,
}

pub(crate) struct Stream {
    source: Source,
    /// If so, only whole lines are passed on, so that no secret is split between two batches.
    has_lines: bool,
    unsent: BytesMut,
    /// One timer for the whole stream, because moving it costs less than making another.
    stall: Pin<Box<Sleep>>,
    state: State,
}

impl Stream {
    /// Takes what has arrived, and returns how much of `unsent` can be passed on.
    fn gather(&mut self, cx: &mut Context<'_>) -> usize {
        let (mut ready, before) = (0, self.unsent.len());
        while ready < BATCH_BYTES && self.state == State::Open {
            match self.source.reply.poll_data(cx) {
                Poll::Ready(Some(Ok(data))) => {
                    let line_end =
                        memchr::memrchr(b'\n', &data).map(|at| self.unsent.len() + at + 1);
                    self.unsent.extend_from_slice(&data);
                    let held = self.unsent.len() - ready;
                    let fits = held <= BATCH_BYTES
                        || held <= MAX_LINE_BYTES && self.source.room.grow_to(held);
                    let is_held = self.has_lines && fits;
                    ready = if is_held { line_end.unwrap_or(ready) } else { self.unsent.len() };
                }
                Poll::Ready(Some(Err(_))) => self.state = State::Cut,
                Poll::Ready(None) => self.state = State::Ended,
                Poll::Pending => break,
            }
        }
        if self.unsent.len() > before {
            self.stall.as_mut().reset(Instant::now() + self.source.stall_timeout);
        }
        if ready == 0 && self.state == State::Open && self.stall.as_mut().poll(cx).is_ready() {
            self.state = State::Cut;
        }
        if self.state == State::Open { ready } else { self.unsent.len() }
    }

    fn next_batch(&mut self, cx: &mut Context<'_>) -> Bytes {
        let ready = self.gather(cx);
        let (batch, state) = (self.unsent.split_to(ready).freeze(), self.state);
        let Source { mask, bill, .. } = &mut self.source;
        if self.has_lines && !batch.is_empty() {
            bill.measure(|meter| meter.events(batch.clone()));
        }
        if state != State::Open {
            bill.measure(|meter| {
                meter.end_of_events(state == State::Ended);
                false
            });
            bill.outcome =
                Some(if state == State::Ended { Outcome::Answered } else { Outcome::Cut });
        }
        let batch = if self.has_lines { mask.in_stream(batch) } else { batch };
        bill.logged.iter().for_each(|it| it.read_events(&batch));
        batch
    }
}

impl Body for Stream {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        if self.state == State::Open {
            let batch = self.next_batch(cx);
            if !batch.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(batch))));
            }
        }
        match self.state {
            State::Open => Poll::Pending,
            State::Ended => Poll::Ready(None),
            // At an error hyper drops what it has not written, and it writes only when a body is pending.
            State::Cut => {
                self.state = State::CutAndFlushed;
                cx.waker().wake_by_ref();
                Poll::Pending
            }
            State::CutAndFlushed => Poll::Ready(Some(Err(io::ErrorKind::ConnectionAborted.into()))),
        }
    }
}
