//! One response's view of a run: its journal from some position, written by a codec.

use bytes::Bytes;
use futures_util::stream::{self, BoxStream, StreamExt};
use jangate_adapters::run::{BodyWriter, Record, Viewer};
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

/// A reader and its viewer, while their response is not complete.
type Unfinished = Option<(Reader, Box<dyn Viewer>)>;

impl Reader {
    /// The response's body.
    pub(crate) fn view(self, viewer: Box<dyn Viewer>) -> BoxStream<'static, Bytes> {
        let body = stream::once(self.begin(viewer)).flat_map(|(first, unfinished)| {
            let rest = stream::unfold(unfinished, |unfinished| async {
                let (reader, viewer) = unfinished?;
                reader.view_next(viewer).await
            });
            stream::iter([first]).chain(rest)
        });
        body.flat_map(|part| stream::iter(part.into_chunks())).boxed()
    }

    async fn begin(self, mut viewer: Box<dyn Viewer>) -> (BodyWriter, Unfinished) {
        let (queue, bytes) = (self.queue.clone(), viewer.begin_bytes());
        let write = move || {
            let mut body = BodyWriter::default();
            viewer.begin(&self.message_id, &mut body);
            (body, Some((self, viewer)))
        };
        queue.run(bytes, write).await
    }

    async fn view_next(mut self, mut viewer: Box<dyn Viewer>) -> Option<(BodyWriter, Unfinished)> {
        let batch = self.journal.read_from(self.position).await?;
        let (queue, bytes) = (self.queue.clone(), batch.iter().map(Record::bytes).sum());
        let write = move || {
            let mut body = BodyWriter::default();
            for record in &batch {
                if viewer.view(self.position, record, &mut body).is_break() {
                    // The run may only have paused, and must outlive this response.
                    self.stop.map(DropGuard::disarm);
                    return (body, None);
                }
                self.position += 1;
            }
            (body, Some((self, viewer)))
        };
        Some(queue.run(bytes, write).await)
    }
}

#[cfg(test)]
mod tests {
    use jangate_adapters::stream_json::LineViewer;
    use tokio_util::sync::CancellationToken;

    use super::*;

    #[tokio::test]
    async fn only_a_response_that_is_dropped_unfinished_stops_its_run() {
        let (writer, journal) = Journal::new();
        let stop = CancellationToken::new();
        let view = |position| {
            let (journal, stop) = (journal.clone(), Some(stop.clone().drop_guard()));
            let (message_id, queue) = Default::default();
            Reader { journal, position, message_id, queue, stop }
                .view(Box::new(LineViewer::EveryLine))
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
