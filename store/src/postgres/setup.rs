//! Making and migrating the tables. Nodes that start together take turns, under a lock.

use std::path::PathBuf;
use std::sync::Arc;

use super::{Postgres, import, receipts};
use crate::schema::{VERSION, added_since};
use crate::sql::{Backend, Tx, params};
use crate::webhooks::EventQueue;
use crate::{Error, Result, failed, job};

/// Taken like a user's lock.
const LOCK: &str = "setup";
const OLDEST_SERVER: u32 = 13;

const VERSION_1: &str = "
    CREATE TABLE format (version BIGINT NOT NULL);
    INSERT INTO format VALUES (1);
    CREATE TABLE imports (id TEXT PRIMARY KEY);
    CREATE TABLE usage (
        day BIGINT, issuer TEXT, tenant TEXT, subject TEXT, tokens BIGINT NOT NULL, turns BIGINT NOT NULL,
        PRIMARY KEY (day, issuer, tenant, subject));
    CREATE TABLE revocations (
        target TEXT PRIMARY KEY, in_force BOOLEAN NOT NULL, changed_at BIGINT NOT NULL);
    CREATE TABLE users (subject TEXT, issuer TEXT, tenant TEXT, PRIMARY KEY (subject, issuer, tenant));";

impl Postgres {
    /// Migrates the database and imports `file`, all or nothing.
    pub(super) async fn set_up(self: &Arc<Self>, file: PathBuf) -> Result<()> {
        // This comes first since its wait is short, and the set-up's is not.
        self.ping().await?;
        let (schema, events) = (self.schema.clone(), EventQueue::new(Arc::default()));
        let (job, outcome) = job::of(Box::new(move |backend: &mut dyn Backend| {
            let tx = &mut Tx::new(backend, 0, &events);
            check_server(tx)?;
            tx.lock_user(LOCK)?;
            migrate(tx, &schema)?;
            tx.execute(receipts::FORGET_OLD, params![])?;
            import::once(tx, &file)
        }));
        self.carry_out(None, job).await;
        if let Some(file) = outcome.await? {
            tracing::info!(?file, "imported into Postgres; the file is no longer used");
        }
        Ok(())
    }
}

fn check_server(tx: &mut Tx) -> Result<()> {
    let sql = "SELECT CAST(current_setting('server_version_num') AS BIGINT) / 10000,
                   current_setting('server_encoding')";
    match tx.query_one::<(u32, String)>(sql, params![])?.unwrap_or_default() {
        (version @ ..OLDEST_SERVER, _) => {
            Err(failed(format!("Postgres {version} is too old; use {OLDEST_SERVER} or later")))
        }
        (_, encoding) if encoding != "UTF8" => Err(failed(format!(
            "the database's encoding is {encoding}, which cannot hold all text; make one with UTF8"
        ))),
        _ => Ok(()),
    }
}

fn migrate(tx: &mut Tx, schema: &str) -> Result<()> {
    let mut finds = |sql| tx.query_one::<bool>(sql, params![schema]).map(|it| it.is_some());
    let has_schema = finds("SELECT TRUE FROM pg_namespace WHERE nspname = $1")?;
    let has_tables =
        finds("SELECT TRUE FROM pg_tables WHERE schemaname = $1 AND tablename = 'format'")?;
    // `IF NOT EXISTS` would need the right to create one even where an operator has made it.
    if !has_schema {
        tx.execute(&format!("CREATE SCHEMA \"{schema}\""), params![])?;
    }
    if !has_tables {
        create(tx, VERSION_1)?;
        create(tx, receipts::TABLE)?;
    }
    match tx.query_one("SELECT version FROM format", params![])?.unwrap_or(VERSION) {
        VERSION => Ok(()),
        older @ ..VERSION => {
            added_since(older).try_for_each(|tables| create(tx, tables))?;
            tx.execute("UPDATE format SET version = $1", params![VERSION]).map(drop)
        }
        newer => Err(Error::TooNew(newer)),
    }
}

/// Text sorts by its bytes, as in SQLite and Rust, whatever the database's locale.
fn create(tx: &mut Tx, statements: &str) -> Result<()> {
    let statements = statements.replace(" TEXT", " TEXT COLLATE \"C\"");
    let mut statements = statements.split(';').filter(|it| !it.trim().is_empty());
    statements.try_for_each(|statement| tx.execute(statement, params![]).map(drop))
}
