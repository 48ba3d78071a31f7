//! Finding an API key by its hash. A key never changes, and its end is a revocation, so one that has
//! been read once needs no store again.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use jangate_auth::{ApiKey, Rejected};
use jangate_protocol::gateway::{ErrorKind, Refusal};
use jangate_store::Store;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::{KeyRecord, store_refusal, to_its_end};
use crate::access::refusal_of;
use crate::access::revocations::REVOKED;

const MAX_REMEMBERED: usize = 10_000;
/// Anybody can send made-up keys, so those get one reader of the store, and take turns.
const LOOKUPS_AT_ONCE: usize = 1;
const LOOKUP_WAIT: Duration = Duration::from_secs(5);

/// By hash, with the time of each one's last use.
type Remembered = HashMap<String, (Arc<KeyRecord>, Instant)>;

pub(in crate::access) struct KnownKeys {
    store: Store,
    remembered: Mutex<Remembered>,
    lookups: Arc<Semaphore>,
}

impl KnownKeys {
    pub(in crate::access) fn new(store: Store) -> Self {
        Self {
            store,
            remembered: Mutex::default(),
            lookups: Semaphore::new(LOOKUPS_AT_ONCE).into(),
        }
    }

    fn remembered(&self) -> MutexGuard<'_, Remembered> {
        self.remembered.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn recall(&self, hash: &str) -> Option<Arc<KeyRecord>> {
        let mut remembered = self.remembered();
        let (record, used_at) = remembered.get_mut(hash)?;
        *used_at = Instant::now();
        Some(record.clone())
    }

    /// When there is no room, the half that has been idle for longest goes.
    pub(super) fn remember(&self, hash: String, record: Arc<KeyRecord>) {
        let mut remembered = self.remembered();
        if remembered.len() >= MAX_REMEMBERED {
            let mut times: Vec<_> = remembered.values().map(|(_, used_at)| *used_at).collect();
            let median = *times.select_nth_unstable(MAX_REMEMBERED / 2).1;
            remembered.retain(|_, (_, used_at)| *used_at > median);
        }
        remembered.insert(hash, (record, Instant::now()));
    }

    pub(super) fn forget(&self, ids: &[String]) {
        self.remembered().retain(|_, (record, _)| !ids.contains(&record.id));
    }

    /// The caller still has to check revocations.
    pub(super) async fn find(self: &Arc<Self>, key: &ApiKey) -> Result<Arc<KeyRecord>, Refusal> {
        let hash = key.hash();
        if let Some(record) = self.recall(&hash) {
            return Ok(record);
        }
        let this = self.clone();
        let look_up = async {
            let turn = self.lookups.clone().acquire_owned().await;
            // The turn lasts as long as the read, so hanging up does not let a sender start more.
            to_its_end(async move {
                let _turn = turn;
                this.read(hash).await
            })
            .await
        };
        let late = || ErrorKind::NoCapacity.because("the gateway cannot look up API keys just now");
        timeout(LOOKUP_WAIT, look_up).await.ok().flatten().ok_or_else(late)?
    }

    async fn read(&self, hash: String) -> Result<Arc<KeyRecord>, Refusal> {
        // A request that was ahead in the queue may have had the same key.
        if let Some(record) = self.recall(&hash) {
            return Ok(record);
        }
        let stored = self.store.api_key_with_hash(&hash).await.map_err(store_refusal)?;
        let stored = stored.ok_or_else(|| refusal_of(Rejected::UnknownApiKey))?;
        let (is_revoked, record) = (stored.is_revoked, Arc::new(KeyRecord::read(stored)?));
        // This node may not have heard of the revocation yet.
        if is_revoked {
            let refusal = ErrorKind::Unauthenticated.because(REVOKED);
            return Err(record.grant.as_admitted().attribute(refusal));
        }
        self.remember(hash, record.clone());
        Ok(record)
    }
}

#[cfg(test)]
mod tests {
    use jangate_store::api_keys::StoredApiKey;

    use super::*;

    fn record() -> Arc<KeyRecord> {
        let grants = include_str!("../../../../tests/formats/grants-v2.jsonl");
        let (id, name, grant) = ("id".into(), "".into(), grants.lines().next().unwrap().into());
        let stored =
            StoredApiKey { id, name, grant, created_at: 0, expires_at: None, is_revoked: false };
        Arc::new(KeyRecord::read(stored).unwrap())
    }

    #[test]
    fn a_key_in_use_outlasts_any_number_of_idle_ones() {
        let (known, record) = (KnownKeys::new(Store::in_memory()), record());
        known.remember("busy".into(), record.clone());
        for idle in 0..3 * MAX_REMEMBERED {
            known.remember(idle.to_string(), record.clone());
            assert!(known.recall("busy").is_some() && known.remembered().len() <= MAX_REMEMBERED);
        }
        known.forget(&["id".into()]);
        assert!(known.recall("busy").is_none());
    }

    #[tokio::test]
    async fn while_lookups_are_taken_a_remembered_key_works_and_another_is_told_to_retry() {
        let known = Arc::new(KnownKeys::new(Store::in_memory()));
        let [old, new] = [(); 2].map(|()| ApiKey::generate().unwrap());
        known.remember(old.hash(), record());
        let taken = known.lookups.acquire_many(LOOKUPS_AT_ONCE as u32).await;
        assert!(known.find(&old).await.is_ok());
        assert_eq!(known.find(&new).await.err().unwrap().kind, ErrorKind::NoCapacity);
        drop(taken);
        assert_eq!(known.find(&new).await.err().unwrap().kind, ErrorKind::Unauthenticated);
    }
}
