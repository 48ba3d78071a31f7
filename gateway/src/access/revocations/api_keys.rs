//! The revocations of API keys. Users make these at will, so they are not kept for ever.

use std::time::Duration;

use jangate_protocol::gateway::Owner;
use jangate_store::Error as StoreError;
use jangate_store::api_keys::StoredApiKey;

use super::table::Revocation;
use super::{Revocations, Target, stored};
use crate::clock::shared_time;

const FORGOTTEN_AT_ONCE: usize = 500;

fn revocation_of(id: &str) -> Revocation {
    let changed_at = shared_time().as_millis() as u64;
    Revocation { target: Target::of_key(id), in_force: true, changed_at }
}

impl Revocations {
    /// With `names`, the key has to be that user's. Returns the key, if this revoked it. Not cancel safe.
    pub(in crate::access) async fn revoke_key(
        &self,
        id: &str,
        names: Option<&[Owner]>,
    ) -> Result<Option<StoredApiKey>, StoreError> {
        let revocation = revocation_of(id);
        let key = self.store.revoke_api_key(id, names, stored::write(&revocation)).await?;
        Ok(key.inspect(|_| self.spread(revocation)))
    }

    /// Deletes some of the keys that have been revoked for `time`, with their revocations. `evict`
    /// gets their ids while they are still barred.
    pub(in crate::access) async fn forget_keys(
        &self,
        time: Duration,
        evict: impl FnOnce(&[String]),
    ) -> Result<(), StoreError> {
        let before = shared_time().saturating_sub(time).as_millis() as u64;
        let ids: Vec<String> = {
            let table = self.table.borrow();
            table.keys_revoked_before(before).take(FORGOTTEN_AT_ONCE).map(Into::into).collect()
        };
        if ids.is_empty() {
            return Ok(());
        }
        let keys = ids.iter().map(|id| (id.clone(), stored::write(&revocation_of(id)).target));
        self.store.forget_api_keys(keys.collect()).await?;
        evict(&ids);
        // This can end no token, so nobody is woken.
        self.table.send_if_modified(|table| {
            ids.iter().for_each(|id| table.forget_key(id));
            false
        });
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use jangate_config::Aliases;
    use jangate_store::Store;
    use jangate_store::api_keys::{KeyCaps, NewApiKey};

    use super::*;

    #[tokio::test]
    async fn a_key_that_was_revoked_long_ago_leaves_the_store_and_memory_together() {
        let store = Store::in_memory();
        let owner = Owner { issuer: "i".into(), tenant: None, subject: "ada".into() };
        for (id, age) in [("old", 7_200_000), ("new", 0)] {
            let [id, hash, name, grant] = [id; 4].map(String::from);
            let mut revocation = revocation_of(&id);
            revocation.changed_at -= age;
            let owner = owner.clone();
            let key = NewApiKey { id: id.clone(), hash, owner, name, grant, expires_at: None };
            store.create_api_key(key, &[], KeyCaps { live: 1, revoked: 1 }).await.unwrap().unwrap();
            store.revoke_api_key(&id, None, stored::write(&revocation)).await.unwrap();
        }
        let revocations = Revocations::restore(Aliases::default(), store.clone(), None);
        let (revocations, mut evicted) = (revocations.await.unwrap(), Vec::new());
        revocations
            .forget_keys(Duration::from_secs(3600), |ids| evicted = ids.into())
            .await
            .unwrap();
        assert_eq!((evicted, store.revocations().await.unwrap().len()), (vec!["old".into()], 1));
        for (id, is_kept) in [("old", false), ("new", true)] {
            assert_eq!(store.api_key_with_hash(id).await.unwrap().is_some(), is_kept);
            assert_eq!(revocations.check_parts(&owner, Some(id), None, None).is_err(), is_kept);
        }
    }
}
