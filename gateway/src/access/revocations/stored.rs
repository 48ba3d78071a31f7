//! Revocations as the store has them, where a target is its JSON.

use jangate_store::{Error, StoredRevocation};
use serde_json::json;

use super::table::Revocation;

pub(super) fn write(
    &Revocation { ref target, in_force, changed_at }: &Revocation,
) -> StoredRevocation {
    StoredRevocation { target: json!(target).to_string(), in_force, changed_at }
}

pub(super) fn read(stored: Vec<StoredRevocation>) -> Result<Vec<Revocation>, Error> {
    let read = |StoredRevocation { target, in_force, changed_at }| {
        let target = serde_json::from_str(&target)
            .map_err(|why| Error::Failed(format!("a revocation is damaged: {why}")))?;
        Ok(Revocation { target, in_force, changed_at })
    };
    stored.into_iter().map(read).collect()
}
