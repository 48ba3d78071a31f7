//! One response's view of a run: its journal from some position, written by a codec.

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream, StreamExt};
use jangate_adapters::run::{BodyWriter, Failure, Record, Viewer};
use jangate_protocol::gateway::Refusal;
use jangate_protocol::jsonrpc::RpcError;
use tokio_util::sync::DropGuard;

use super::journal::Journal;
use crate::offload::WorkQueue;

/// What it means when a client closes a response that is not complete.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum OnHangUp {
    StopRun,
    KeepRunning,
}

pub(crate) struct Reader {
    pub(super) journal: Journal,
    pub(super) position: usize,
    pub(super) message_id: String,
    pub(super) queue: WorkQueue,
    /// Stops the run if the reader is dropped before its response is complete.
    pub(super) stop: Option<DropGuard>,
}

/// A response that is not complete.
struct Viewing {
    reader: Reader,
    viewer: Box<dyn Viewer>,
    cut_off: BoxFuture<'static, Refusal>,
}

impl Reader {
    /// The response's body. Once `cut_off` is ready, it ends with that as its protocol's error.
    pub(crate) fn view(
        self,
        viewer: Box<dyn Viewer>,
        cut_off: BoxFuture<'static, Refusal>,
    ) -> BoxStream<'static, Bytes> {
        let viewing = Viewing { reader: self, viewer, cut_off };
        let body = stream::once(viewing.begin()).flat_map(|(first, viewing)| {
            let rest = stream::unfold(viewing, |viewing| async { Some(viewing?.next().await) });
            stream::iter([first]).chain(rest)
        });
        body.flat_map(|part| stream::iter(part.into_chunks())).boxed()
    }
}

/// Each method returns a part of the body, and itself unless that part is the last.
impl Viewing {
    async fn begin(mut self) -> (BodyWriter, Option<Self>) {
        let (queue, bytes) = (self.reader.queue.clone(), self.viewer.begin_bytes());
        let write = move || {
            let mut body = BodyWriter::default();
            self.viewer.begin(&self.reader.message_id, &mut body);
            (body, Some(self))
        };
        queue.run(bytes, write).await
    }

    async fn next(mut self) -> (BodyWriter, Option<Self>) {
        let batch: Result<_, Failure> = tokio::select! {
            biased;
            refusal = &mut self.cut_off => Err(RpcError::from(refusal).into()),
            batch = self.reader.journal.read_from(self.reader.position) => {
                batch.ok_or_else(|| Failure::new("the run ended without a result"))
            }
        };
        let mut body = BodyWriter::default();
        let batch = match batch {
            Ok(batch) => batch,
            Err(failure) => {
                self.viewer.cut_off(failure, &mut body);
                return (body, None);
            }
        };
        let (queue, bytes) = (self.reader.queue.clone(), batch.iter().map(Record::bytes).sum());
        let write = move || {
            for record in &batch {
                if self.viewer.view(self.reader.position, record, &mut body).is_break() {
                    // The run may only have paused, and must outlive this response.
                    self.reader.stop.take().map(DropGuard::disarm);
                    return (body, None);
                }
                self.reader.position += 1;
            }
            (body, Some(self))
        };
        queue.run(bytes, write).await
    }
}

#[cfg(test)]
mod tests {
    use jangate_adapters::stream_json::LineViewer;
    use tokio_util::sync::CancellationToken;

    use super::*;
    use crate::leases::Reservation;

    #[tokio::test]
    async fn only_a_response_that_is_dropped_unfinished_stops_its_run() {
        let (writer, journal) = Journal::new(Reservation::of_buffer(1 << 30));
        let stop = CancellationToken::new();
        let view = |position| {
            let (journal, stop) = (journal.clone(), Some(stop.clone().drop_guard()));
            let (message_id, queue) = Default::default();
            Reader { journal, position, message_id, queue, stop }
                .view(Box::new(LineViewer::every_line()), Box::pin(std::future::pending()))
        };
        let [a, b, c, d] = ["a", "b", "c", "d"].map(Bytes::from);
        writer.append(vec![
            Record::Line(a),
            Record::Line(b),
            Record::ResultLine(c),
            Record::Line(d),
        ]);
        assert_eq!(view(1).collect::<Vec<_>>().await, ["bc"]);
        assert!(!stop.is_cancelled());
        drop(view(0));
        assert!(stop.is_cancelled());
    }
}
