//! Stubs.
#![allow(unused, clippy::todo)]

use jangate_protocol::gateway::Owner;
use tokio::sync::{mpsc, watch};

use super::Leases;

/// How a run's lease competes for room.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Urgency {
    /// Someone waits for the response. It waits for room in the pool, as a socket does.
    Foreground,
    /// A queued run that has begun. It never waits for room.
    Continuing,
    /// A queued run that has not. It never waits, and leaves an eighth of the user's leases and of the pool free.
    Background,
    /// It only saves a stopped run's turn. The caller's scopes and revocation are not checked, and it may go
    /// over the user's limits as a thread's lease may. It never waits for room.
    Closing,
}

/// Says that a lease's holder can give it up at any time. Dropping it withdraws the offer, and lets an
/// admission that has taken it up try again.
pub(crate) struct Offer;

impl Offer {
    /// Waits until its user needs the lease, or anyone needs its child's place in the pool. Cancel safe.
    pub(crate) async fn wanted(&mut self) {
        todo!()
    }
}

pub(crate) struct DeletedThread {
    pub(crate) owner: Owner,
    pub(crate) storage: String,
    pub(crate) thread_id: String,
}

impl Leases {
    pub(crate) fn offer_back(&self, owner: &Owner) -> Offer {
        todo!()
    }

    /// Changes whenever a lease has ended, a place in the pool is free again, or there is a new [`Offer`].
    pub(crate) fn room_changes(&self) -> watch::Receiver<()> {
        todo!()
    }

    /// The threads that clients have deleted over RPC. It can be taken once.
    pub(crate) fn take_deleted_threads(&self) -> Option<mpsc::Receiver<DeletedThread>> {
        todo!()
    }
}
