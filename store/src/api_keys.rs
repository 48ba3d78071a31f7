//! API keys, by their hashes. A user is given as all of their `names`, since `same_as` can add one.
//!
//! A revoked key stays, with its revocation, until both are forgotten together.

use jangate_protocol::gateway::Owner;

use crate::sql::{FromRow, Row, Tx, bind, params};
use crate::{Result, Store, StoredRevocation, revocations, schedules};

pub(crate) const TABLES: &str = "
    CREATE TABLE api_keys (
        id TEXT PRIMARY KEY,
        hash TEXT NOT NULL UNIQUE,
        owner TEXT NOT NULL,
        subject TEXT NOT NULL,
        name TEXT NOT NULL,
        grant_text TEXT NOT NULL,
        created_at BIGINT NOT NULL,
        expires_at BIGINT,
        is_revoked BOOLEAN NOT NULL);
    CREATE INDEX api_keys_by_owner ON api_keys (owner);";

const SELECT: &str =
    "SELECT id, name, grant_text, created_at, expires_at, is_revoked FROM api_keys";

#[derive(Clone)]
pub struct NewApiKey {
    /// Lists are in the order of these.
    pub id: String,
    pub hash: String,
    pub owner: Owner,
    pub name: String,
    /// Opaque.
    pub grant: String,
    pub expires_at: Option<u64>,
}

/// Its times are in seconds since the Unix epoch.
#[derive(Debug, Clone, PartialEq)]
pub struct StoredApiKey {
    pub id: String,
    pub name: String,
    pub grant: String,
    pub created_at: u64,
    pub expires_at: Option<u64>,
    pub is_revoked: bool,
}

/// How many keys of each kind stop a user from getting another.
#[derive(Clone, Copy)]
pub struct KeyCaps {
    pub live: u64,
    pub revoked: u64,
}

#[derive(Debug, PartialEq)]
pub enum TooManyKeys {
    Live,
    Revoked,
}

impl FromRow for StoredApiKey {
    fn from_row(row: &mut Row) -> Result<Self> {
        let (id, name, grant, created_at, expires_at, is_revoked) = row.take()?;
        Ok(Self { id, name, grant, created_at, expires_at, is_revoked })
    }
}

impl Store {
    pub async fn create_api_key(
        &self,
        new: NewApiKey,
        names: &[Owner],
        caps: KeyCaps,
    ) -> Result<Result<StoredApiKey, TooManyKeys>> {
        let owners: Vec<_> = names.iter().map(Owner::digest).collect();
        self.write(move |tx| {
            tx.lock_users(owners.iter())?;
            if count(tx, &owners, false)? >= caps.live {
                return Ok(Err(TooManyKeys::Live));
            } else if count(tx, &owners, true)? >= caps.revoked {
                return Ok(Err(TooManyKeys::Revoked));
            }
            let NewApiKey { id, hash, owner, name, grant, expires_at } = new.clone();
            let (digest, created_at) = (owner.digest(), tx.now_micros()? / 1_000_000);
            tx.execute(
                "INSERT INTO api_keys VALUES ($1, $2, $3, $4, $5, $6, $7, $8, FALSE)",
                params![id, hash, digest, owner.subject, name, grant, created_at, expires_at],
            )?;
            Ok(Ok(StoredApiKey { id, name, grant, created_at, expires_at, is_revoked: false }))
        })
        .await
    }

    /// It may be a revoked one.
    pub async fn api_key_with_hash(&self, hash: &str) -> Result<Option<StoredApiKey>> {
        let (sql, hash) = (format!("{SELECT} WHERE hash = $1"), hash.to_owned());
        self.read(move |tx| tx.query_one(&sql, params![hash])).await
    }

    /// Those that are not revoked, from the highest id down.
    pub async fn api_keys_of(&self, names: &[Owner]) -> Result<Vec<StoredApiKey>> {
        let owners: Vec<_> = names.iter().map(Owner::digest).collect();
        self.read(move |tx| {
            let sql = format!("{SELECT} WHERE owner = $1 AND NOT is_revoked");
            let mut keys: Vec<StoredApiKey> = Vec::new();
            for owner in &owners {
                keys.extend(tx.query(&sql, params![owner])?);
            }
            keys.sort_by(|one, other| other.id.cmp(&one.id));
            Ok(keys)
        })
        .await
    }

    /// The same for everybody, or for each user with this subject, from below the id `before`.
    pub async fn all_api_keys(
        &self,
        subject: Option<String>,
        before: Option<String>,
        limit: usize,
    ) -> Result<Vec<StoredApiKey>> {
        self.read(move |tx| {
            let (mut sql, mut values) = (format!("{SELECT} WHERE NOT is_revoked"), Vec::new());
            if let Some(subject) = &subject {
                sql += &format!(" AND subject = {}", bind(&mut values, subject));
            }
            if let Some(id) = &before {
                sql += &format!(" AND id < {}", bind(&mut values, id));
            }
            sql += &format!(" ORDER BY id DESC LIMIT {}", bind(&mut values, &limit));
            tx.query(&sql, &values)
        })
        .await
    }

    /// Marks the key and adds its revocation, both or neither. With `names`, it has to be that
    /// user's. `None` if there is no such key, or it was revoked already.
    pub async fn revoke_api_key(
        &self,
        id: &str,
        names: Option<&[Owner]>,
        revocation: StoredRevocation,
    ) -> Result<Option<StoredApiKey>> {
        let owners = names.map(|names| names.iter().map(Owner::digest).collect::<Vec<_>>());
        let id = id.to_owned();
        self.write(move |tx| {
            let owner = tx.query_one("SELECT owner FROM api_keys WHERE id = $1", params![id])?;
            let is_theirs = |owner: String| owners.as_ref().is_none_or(|it| it.contains(&owner));
            let mark = "UPDATE api_keys SET is_revoked = TRUE WHERE id = $1 AND NOT is_revoked";
            if !owner.is_some_and(is_theirs) || tx.execute(mark, params![id])? == 0 {
                return Ok(None);
            }
            revocations::add(tx, std::slice::from_ref(&revocation))?;
            tx.query_one(&format!("{SELECT} WHERE id = $1"), params![id])
        })
        .await
    }

    /// Deletes revoked keys, each given as its id and its revocation's target.
    pub async fn forget_api_keys(&self, keys: Vec<(String, String)>) -> Result<()> {
        self.write(move |tx| {
            // This takes a lock, so nodes that forget the same keys take turns.
            revocations::forget(tx, keys.iter().map(|(_, target)| target))?;
            for (id, _) in &keys {
                tx.execute("DELETE FROM api_keys WHERE id = $1", params![id])?;
                schedules::pause_those_of_key(tx, id)?;
            }
            Ok(())
        })
        .await
    }
}

fn count(tx: &mut Tx, owners: &[String], is_revoked: bool) -> Result<u64> {
    let sql = "SELECT count(*) FROM api_keys WHERE owner = $1 AND is_revoked = $2";
    let of_name = |owner| Ok(tx.query_one::<u64>(sql, params![owner, is_revoked])?.unwrap_or(0));
    owners.iter().map(of_name).sum()
}
