//! Where a turn's events go.

use jangate_protocol::event::Event;
use tokio::sync::mpsc;

/// Small, so that a slow reader slows the turn instead of filling memory.
const QUEUED_EVENTS: usize = 64;

#[derive(Clone)]
pub(crate) struct Sink(mpsc::Sender<Event>);

impl Sink {
    pub(crate) fn channel() -> (Self, mpsc::Receiver<Event>) {
        let (sender, receiver) = mpsc::channel(QUEUED_EVENTS);
        (Self(sender), receiver)
    }

    pub(crate) async fn emit(&self, event: Event) {
        // With no reader left, the turn is about to be cancelled.
        let _ = self.0.send(event).await;
    }
}
