//! Connections that have not signed in yet.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio_util::sync::CancellationToken;

#[derive(Default)]
struct Waiting {
    arrivals: u64,
    by_arrival: BTreeMap<u64, CancellationToken>,
}

pub(super) struct Lobby {
    capacity: usize,
    waiting: Mutex<Waiting>,
}

impl Lobby {
    pub(super) fn new(capacity: usize) -> Arc<Self> {
        Arc::new(Self { capacity, waiting: Mutex::default() })
    }

    fn waiting(&self) -> MutexGuard<'_, Waiting> {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// When it is full the oldest goes, or a few silent sockets could keep everyone out.
    pub(super) fn enter(self: &Arc<Self>) -> Arc<Visit> {
        let mut waiting = self.waiting();
        if waiting.by_arrival.len() >= self.capacity {
            waiting.by_arrival.pop_first().inspect(|(_, oldest)| oldest.cancel());
        }
        waiting.arrivals += 1;
        let (arrival, turned_out) = (waiting.arrivals, CancellationToken::new());
        waiting.by_arrival.insert(arrival, turned_out.clone());
        Arc::new(Visit { lobby: self.clone(), arrival, turned_out })
    }
}

/// A connection's place. Each of its requests carries it as an extension.
pub(super) struct Visit {
    lobby: Arc<Lobby>,
    arrival: u64,
    pub(super) turned_out: CancellationToken,
}

impl Visit {
    pub(super) fn leave(&self) {
        self.lobby.waiting().by_arrival.remove(&self.arrival);
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        self.leave();
    }
}
