//! User messages that arrive while a turn runs.

use jangate_protocol::content::Content;
use tokio::sync::watch;

const MAX_QUEUED: usize = 64;

#[derive(Clone, Default)]
pub(crate) struct Steering(watch::Sender<Vec<Content>>);

impl Steering {
    /// Queues a message for the next provider request. False if too many are waiting.
    pub(crate) fn offer(&self, message: Content) -> bool {
        self.0.send_if_modified(|queue| {
            let has_room = queue.len() < MAX_QUEUED;
            queue.extend(has_room.then_some(message));
            has_room
        })
    }

    pub(crate) fn take(&self) -> Vec<Content> {
        self.0.send_replace(Vec::new())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.borrow().is_empty()
    }

    pub(crate) async fn arrived(&self) {
        let _ = self.0.subscribe().wait_for(|queue| !queue.is_empty()).await;
    }
}
