//! API keys: their caps, whose they are, and revoking and forgetting them.

use futures_util::future::join_all;
use jangate_protocol::gateway::Owner;

use super::fixtures::*;
use super::store;
use crate::api_keys::*;
use crate::sql::params;
use crate::{Store, StoredRevocation, revocations};

const CAPS: KeyCaps = KeyCaps { live: 3, revoked: 2 };

fn alias() -> Owner {
    Owner { issuer: "alias".into(), ..ada() }
}

pub(super) async fn create(store: &Store, id: &str, owner: Owner) -> Result<(), TooManyKeys> {
    let names = if owner.subject == "ada" { vec![ada(), alias()] } else { vec![owner.clone()] };
    let (hash, name, grant) = (format!("hash of {id}"), "name".into(), "grant".into());
    let new = NewApiKey { id: id.into(), hash, owner, name, grant, expires_at: Some(7) };
    store.create_api_key(new, &names, CAPS).await.unwrap().map(drop)
}

async fn revoke(store: &Store, id: &str, names: Option<&[Owner]>) -> bool {
    let revocation =
        StoredRevocation { target: format!("key {id}"), in_force: true, changed_at: 1 };
    store.revoke_api_key(id, names, revocation).await.unwrap().is_some()
}

fn ids(keys: crate::Result<Vec<StoredApiKey>>) -> String {
    keys.unwrap().into_iter().map(|key| key.id).collect()
}

#[tokio::test]
async fn the_caps_count_all_of_a_users_names_even_in_a_race() {
    let store = store().await;
    let racing =
        ["a", "b", "c", "d", "e", "f"].into_iter().zip([ada(), alias()].into_iter().cycle());
    let made = join_all(racing.map(|(id, owner)| create(&store, id, owner))).await;
    assert_eq!(made.iter().filter(|it| **it == Err(TooManyKeys::Live)).count(), 3);
    let keys = store.api_keys_of(&[ada(), alias()]).await.unwrap();
    assert!(revoke(&store, &keys[0].id, None).await);
    assert_eq!(create(&store, "g", ada()).await, Ok(()));
    assert!(revoke(&store, "g", None).await);
    assert_eq!(create(&store, "h", ada()).await, Err(TooManyKeys::Revoked));
    assert_eq!(create(&store, "i", user("bob")).await, Ok(()));
}

#[tokio::test]
async fn a_key_is_listed_until_its_owner_revokes_it_and_is_found_until_it_is_forgotten() {
    let (store, names) = (store().await, [ada(), alias()]);
    for (id, owner) in [("a", ada()), ("b", alias()), ("c", user("bob")), ("d", ada())] {
        create(&store, id, owner).await.unwrap();
    }
    assert_eq!(ids(store.api_keys_of(&names).await), "dba");
    assert_eq!(ids(store.all_api_keys(None, None, 3).await), "dcb");
    assert_eq!(ids(store.all_api_keys(Some("ada".into()), Some("d".into()), 9).await), "ba");
    for (id, is_revoked) in [("c", false), ("x", false), ("b", true), ("b", false), ("a", true)] {
        assert_eq!(revoke(&store, id, Some(&names)).await, is_revoked, "{id}");
    }
    assert_eq!(ids(store.all_api_keys(None, None, 9).await), "dc");
    assert!(store.api_key_with_hash("hash of b").await.unwrap().unwrap().is_revoked);
    assert_eq!(store.revocations_since(0).await.unwrap().len(), 2);

    let both = ["a", "b"].map(|id| (id.into(), format!("key {id}")));
    store.forget_api_keys(both.into()).await.unwrap();
    assert_eq!(store.api_key_with_hash("hash of b").await.unwrap(), None);
    assert_eq!(store.revocations().await.unwrap(), []);
    let changes =
        store.read(|tx| tx.query::<u64>("SELECT number FROM revocation_changes", params![]));
    assert_eq!(changes.await.unwrap(), [2]);
    assert!(revoke(&store, "c", None).await);
    assert_eq!(store.read(revocations::last_change).await.unwrap(), 3);
}
