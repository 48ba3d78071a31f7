//! Counting connections: in the lobby while they have no token, and against their user once they do.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use jangate_auth::Owner;
use jangate_protocol::gateway::Refusal;
use tokio::sync::OwnedSemaphorePermit;
use tokio_util::sync::CancellationToken;

use crate::accounts::{Accounts, user};

#[derive(Default)]
struct Waiting {
    arrivals: u64,
    by_arrival: BTreeMap<u64, CancellationToken>,
}

pub(super) struct Lobby {
    capacity: usize,
    waiting: Mutex<Waiting>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Lobby {
    pub(super) fn new(capacity: usize) -> Arc<Self> {
        Arc::new(Self { capacity, waiting: Mutex::default() })
    }

    /// When it is full the oldest goes, or a few silent sockets could keep everyone out.
    pub(super) fn enter(self: &Arc<Self>) -> Arc<Visit> {
        let mut waiting = lock(&self.waiting);
        if waiting.by_arrival.len() >= self.capacity {
            waiting.by_arrival.pop_first().inspect(|(_, oldest)| oldest.cancel());
        }
        waiting.arrivals += 1;
        let (arrival, turned_out) = (waiting.arrivals, CancellationToken::new());
        waiting.by_arrival.insert(arrival, turned_out.clone());
        Arc::new(Visit {
            lobby: self.clone(),
            arrival,
            turned_out,
            place: Mutex::default(),
            is_node: AtomicBool::new(false),
        })
    }
}

/// A connection's place. Each of its requests carries it as an extension.
pub(super) struct Visit {
    lobby: Arc<Lobby>,
    arrival: u64,
    pub(super) turned_out: CancellationToken,
    /// Its last user's, since a proxy's connection serves many.
    place: Mutex<Option<OwnedSemaphorePermit>>,
    is_node: AtomicBool,
}

impl Visit {
    pub(super) fn sign_in(&self, accounts: &Accounts, owner: &Owner) -> Result<(), Refusal> {
        let (account, mut place) = (accounts.of(owner), lock(&self.place));
        if place.as_ref().is_none_or(|held| !account.owns(held)) {
            *place = Some(account.open_connection().map_err(|refusal| refusal.of(user(owner)))?);
            self.leave_lobby();
        }
        Ok(())
    }

    pub(super) fn admit_as_node(&self) {
        self.is_node.store(true, Ordering::Relaxed);
        self.leave_lobby();
    }

    pub(super) fn is_node(&self) -> bool {
        self.is_node.load(Ordering::Relaxed)
    }

    fn leave_lobby(&self) {
        lock(&self.lobby.waiting).by_arrival.remove(&self.arrival);
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        self.leave_lobby();
    }
}
