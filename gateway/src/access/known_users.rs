//! The users who have signed in on this node. An operator names one by subject alone, and this
//! says whether that could be more than one person.

use std::collections::HashSet;
use std::sync::{Mutex, MutexGuard, PoisonError};

use jangate_protocol::gateway::Owner;
use rusqlite::{Connection, params};

use crate::records::{Records, RecordsError};

/// The table is made at its first use, so that a file without it still opens on a full disk.
const TABLE: &str = "CREATE TABLE IF NOT EXISTS users (
    subject TEXT, issuer TEXT, tenant TEXT, PRIMARY KEY (subject, issuer, tenant)) WITHOUT ROWID";
const MAX_UNSTORED: usize = 100_000;

pub(super) struct KnownUsers {
    records: Records,
    unstored: Mutex<HashSet<Owner>>,
}

impl KnownUsers {
    pub(super) fn new(records: Records) -> Self {
        Self { records, unstored: Mutex::default() }
    }

    fn unstored(&self) -> MutexGuard<'_, HashSet<Owner>> {
        self.unstored.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Does not wait for the disk.
    pub(super) fn note(&self, owner: &Owner) {
        let mut unstored = self.unstored();
        if unstored.len() < MAX_UNSTORED && !unstored.contains(owner) {
            unstored.insert(owner.clone());
        }
    }

    pub(super) async fn store(&self) -> Result<(), RecordsError> {
        let users = self.unstored().clone();
        // Returning early spares an idle gateway a blocking thread.
        if users.is_empty() {
            return Ok(());
        }
        let stored = self.records.run(|db| insert(db, &users).map(move |()| users)).await?;
        self.unstored().retain(|user| !stored.contains(user));
        Ok(())
    }

    /// A user may be listed more than once.
    pub(super) async fn with_subject(&self, subject: &str) -> Result<Vec<Owner>, RecordsError> {
        // Memory is read first: a user leaves it only after they are in the table.
        let mut found: Vec<_> =
            self.unstored().iter().filter(|it| it.subject == subject).cloned().collect();
        let subject = subject.to_owned();
        found.extend(self.records.run(move |db| select(db, &subject)).await?);
        Ok(found)
    }
}

fn insert(db: &mut Connection, users: &HashSet<Owner>) -> rusqlite::Result<()> {
    let batch = db.transaction()?;
    batch.execute(TABLE, [])?;
    for Owner { issuer, tenant, subject } in users {
        let row = params![subject, issuer, tenant.as_deref().unwrap_or_default()];
        batch.execute("INSERT OR IGNORE INTO users VALUES (?, ?, ?)", row)?;
    }
    batch.commit()
}

fn select(db: &Connection, subject: &str) -> rusqlite::Result<Vec<Owner>> {
    let mut found = Vec::new();
    // A file from before the `users` table knows its users only by their usage.
    for table in ["usage", "users"] {
        if db.table_exists(None, table)? {
            let mut rows = db.prepare(&format!(
                "SELECT DISTINCT issuer, nullif(tenant, '') FROM {table} WHERE subject = ?"
            ))?;
            let read = |row: &rusqlite::Row| {
                Ok(Owner { issuer: row.get(0)?, tenant: row.get(1)?, subject: subject.into() })
            };
            found.extend(rows.query_map([subject], read)?.collect::<Result<Vec<_>, _>>()?);
        }
    }
    Ok(found)
}
