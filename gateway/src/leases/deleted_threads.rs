//! Tells the runs of each thread that a client deletes over the RPC, since they go with it.

use std::sync::{Mutex, PoisonError};

use jangate_protocol::gateway::Owner;
use tokio::sync::mpsc;

use super::Leases;

/// A lease never waits for the store, so this many deletions can wait in its place.
const MAX_QUEUED: usize = 16 * 1024;

pub(crate) struct DeletedThread {
    pub(crate) owner: Owner,
    pub(crate) storage: String,
    pub(crate) thread_id: String,
}

pub(super) struct DeletedThreads {
    sender: mpsc::Sender<DeletedThread>,
    receiver: Mutex<Option<mpsc::Receiver<DeletedThread>>>,
}

impl Default for DeletedThreads {
    fn default() -> Self {
        let (sender, receiver) = mpsc::channel(MAX_QUEUED);
        Self { sender, receiver: Mutex::new(Some(receiver)) }
    }
}

impl DeletedThreads {
    pub(super) fn report(&self, deleted: DeletedThread) {
        if let Err(unsent) = self.sender.try_send(deleted) {
            let DeletedThread { owner, thread_id, .. } = unsent.into_inner();
            let subject = owner.subject;
            tracing::warn!(subject, thread_id, "a deleted thread's runs stay until runs.retention");
        }
    }
}

impl Leases {
    /// The threads that clients have deleted over RPC. It can be taken once.
    pub(crate) fn take_deleted_threads(&self) -> Option<mpsc::Receiver<DeletedThread>> {
        self.deleted_threads.receiver.lock().unwrap_or_else(PoisonError::into_inner).take()
    }
}
