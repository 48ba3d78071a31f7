//! Runs that have an `Idempotency-Key`, kept in memory so that a repeated request runs nothing.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use dashmap::DashMap;
use jangate_protocol::gateway::Owner;
use sha2::{Digest, Sha256};
use tokio::sync::OnceCell;

use super::RunError;
use super::run::Run;

pub(super) const KEY_LIFE: Duration = Duration::from_secs(3600);
const MAX_KEYS_PER_USER: usize = 1000;
const MAX_BYTES_PER_USER: usize = 16 * 1024 * 1024;

#[derive(Clone)]
pub(crate) struct IdempotencyKey {
    name: String,
    /// A digest of the request. A repeat must have the same one.
    request: [u8; 32],
}

impl IdempotencyKey {
    pub(crate) fn new(name: &str, profile: &str, body_digest: &[u8]) -> Self {
        let request = Sha256::new().chain_update(body_digest).chain_update(profile).finalize();
        Self { name: name.into(), request: request.into() }
    }

    /// The name under which one node of a cluster claims the key.
    pub(super) fn claim_name(&self, owner: &Owner) -> String {
        format!("run:{}:{}", owner.digest(), hex::encode(Sha256::digest(&self.name)))
    }
}

/// Empty until a start has succeeded, so a refused request can be tried again under its key.
type Slot = Arc<OnceCell<Arc<Run>>>;

struct KeyedRun {
    key: IdempotencyKey,
    first_used: Instant,
    slot: Slot,
}

impl KeyedRun {
    /// Its run has ended, or never started and is not being started now.
    fn is_over(&self) -> bool {
        self.slot.get().map_or(Arc::strong_count(&self.slot) == 1, |run| run.journal.has_ended())
    }

    fn is_short_of_room(&self) -> bool {
        self.slot.get().is_some_and(|run| run.journal.is_short_of_room())
    }

    fn bytes(&self) -> usize {
        self.slot.get().map_or(0, |run| run.journal.bytes())
    }
}

/// Each user's keyed runs, oldest first.
#[derive(Default)]
pub(super) struct KeyedRuns(DashMap<Owner, VecDeque<KeyedRun>>);

impl KeyedRuns {
    pub(super) fn slot(&self, owner: &Owner, key: &IdempotencyKey) -> Result<Slot, RunError> {
        let mut runs = self.0.entry(owner.clone()).or_default();
        runs.retain(|it| it.slot.initialized() || !it.is_over());
        match runs.iter().find(|it| it.key.name == key.name) {
            Some(known) if known.key.request == key.request => Ok(known.slot.clone()),
            Some(_) => Err(RunError::KeyIsTaken),
            None => {
                let (key, slot) = (key.clone(), Slot::default());
                runs.push_back(KeyedRun { key, first_used: Instant::now(), slot: slot.clone() });
                Ok(slot)
            }
        }
    }

    /// Forgets the ended runs that are too old, or too many.
    pub(super) fn sweep(&self) {
        self.0.retain(|_, runs| {
            let mut bytes = runs.iter().map(KeyedRun::bytes).sum::<usize>();
            let mut count = runs.len();
            runs.retain(|it| {
                let is_excess = (bytes > MAX_BYTES_PER_USER || it.is_short_of_room()) && count > 1
                    || count > MAX_KEYS_PER_USER;
                let is_forgotten =
                    it.is_over() && (is_excess || it.first_used.elapsed() > KEY_LIFE);
                if is_forgotten {
                    (bytes, count) = (bytes.saturating_sub(it.bytes()), count - 1);
                }
                !is_forgotten
            });
            !runs.is_empty()
        });
    }
}
