//! User messages that arrive while a turn runs.

use std::sync::{Arc, Mutex, PoisonError};

use jangate_protocol::content::Content;

const MAX_QUEUED: usize = 64;

#[derive(Clone, Default)]
pub(crate) struct Steering(Arc<Mutex<Vec<Content>>>);

impl Steering {
    /// Queues a message for the next provider request. False if too many are waiting.
    pub(crate) fn offer(&self, message: Content) -> bool {
        let mut queue = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let has_room = queue.len() < MAX_QUEUED;
        if has_room {
            queue.push(message);
        }
        has_room
    }

    pub(crate) fn take(&self) -> Vec<Content> {
        std::mem::take(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).is_empty()
    }
}
