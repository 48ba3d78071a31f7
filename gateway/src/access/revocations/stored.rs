//! Revocations as the store has them, where a target is its JSON.

use jangate_store::{Error, Store, StoredRevocation};
use serde_json::json;

use super::table::Revocation;

pub(super) async fn add(store: &Store, revocations: Vec<Revocation>) -> Result<(), Error> {
    let stored = |Revocation { target, in_force, changed_at }| StoredRevocation {
        target: json!(target).to_string(),
        in_force,
        changed_at,
    };
    store.add_revocations(revocations.into_iter().map(stored).collect()).await
}

pub(super) async fn all(store: &Store) -> Result<Vec<Revocation>, Error> {
    let read = |StoredRevocation { target, in_force, changed_at }| {
        let target = serde_json::from_str(&target)
            .map_err(|why| Error::Failed(format!("a revocation is damaged: {why}")))?;
        Ok(Revocation { target, in_force, changed_at })
    };
    store.revocations().await?.into_iter().map(read).collect()
}
