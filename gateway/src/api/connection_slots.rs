//! Counting connections: against `auth.max_pending` until they send a token, and then against their user.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use jangate_protocol::gateway::{Owner, Refusal};
use tokio_util::sync::CancellationToken;

use crate::quota::{Permit, Quota};

/// The connections of one listener that have not sent a token yet.
#[derive(Clone, Default)]
pub(crate) struct PendingConnections(Arc<Mutex<Pending>>);

#[derive(Default)]
struct Pending {
    arrivals: u64,
    by_arrival: BTreeMap<u64, CancellationToken>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl PendingConnections {
    /// At `capacity` the oldest is evicted. Refusing the newest would let a few silent sockets keep everyone out.
    pub(crate) fn add(&self, capacity: usize) -> Arc<ConnectionSlot> {
        let mut pending = lock(&self.0);
        while pending.by_arrival.len() >= capacity
            && let Some((_, oldest)) = pending.by_arrival.pop_first()
        {
            oldest.cancel();
        }
        pending.arrivals += 1;
        let (arrival, evicted) = (pending.arrivals, CancellationToken::new());
        pending.by_arrival.insert(arrival, evicted.clone());
        Arc::new(ConnectionSlot {
            pending: self.clone(),
            arrival,
            evicted,
            permit: Mutex::default(),
            is_node: AtomicBool::new(false),
        })
    }
}

/// Where one connection is counted. Each of its requests carries this as an extension.
pub(crate) struct ConnectionSlot {
    pending: PendingConnections,
    arrival: u64,
    pub(crate) evicted: CancellationToken,
    /// It counts against the user of its latest request, since a proxy's connection serves many users.
    permit: Mutex<Option<Permit>>,
    is_node: AtomicBool,
}

impl ConnectionSlot {
    pub(super) fn count_against(&self, quota: &Quota, owner: &Owner) -> Result<(), Refusal> {
        let (account, mut permit) = (quota.account(owner), lock(&self.permit));
        if permit.as_ref().is_none_or(|held| !account.owns_connection(held)) {
            *permit = Some(account.take_connection().map_err(|refusal| refusal.of(owner))?);
            self.stop_pending();
        }
        Ok(())
    }

    pub(super) fn admit_as_node(&self) {
        self.is_node.store(true, Ordering::Relaxed);
        self.stop_pending();
    }

    /// Whether the peer has proved that it is another node of the cluster.
    pub(super) fn is_node(&self) -> bool {
        self.is_node.load(Ordering::Relaxed)
    }

    fn stop_pending(&self) {
        lock(&self.pending.0).by_arrival.remove(&self.arrival);
    }
}

impl Drop for ConnectionSlot {
    fn drop(&mut self) {
        self.stop_pending();
    }
}
