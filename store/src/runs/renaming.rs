//! Runs follow their users when an issuer becomes another name of a second one.

use jangate_protocol::gateway::Owner;
use jangate_protocol::runs::RunStatus;

use super::tally;
use crate::sql::{Tx, params};
use crate::{Result, Store};

const USERS_A_READ: usize = 256;

impl Store {
    /// Moves each user's runs to the issuer that `resolve` gives for theirs, beside any that they have
    /// there. Each user is one transaction. It writes nothing if no issuer has another name.
    pub async fn rename_issuers(&self, resolve: impl Fn(&str) -> String) -> Result<()> {
        for issuer in self.read(issuers).await? {
            let new_issuer = resolve(&issuer);
            if new_issuer != issuer {
                self.rename_issuer(&issuer, &new_issuer).await?;
            }
        }
        Ok(())
    }

    async fn rename_issuer(&self, issuer: &str, new_issuer: &str) -> Result<()> {
        let sql = "SELECT issuer, tenant, subject FROM run_users WHERE issuer = $1 LIMIT $2";
        loop {
            let issuer = issuer.to_owned();
            let users: Vec<Owner> =
                self.read(move |tx| tx.query(sql, params![issuer, USERS_A_READ])).await?;
            if users.is_empty() {
                return Ok(());
            }
            for old in users {
                let new = Owner { issuer: new_issuer.into(), ..old.clone() };
                self.write(move |tx| move_runs(tx, &old, &new)).await?;
            }
        }
    }
}

/// It steps through the index, so the number of users does not matter.
fn issuers(tx: &mut Tx) -> Result<Vec<String>> {
    let sql = "SELECT issuer FROM run_users WHERE issuer > $1 ORDER BY issuer LIMIT 1";
    let mut found = Vec::new();
    while let Some(next) = tx.query_one(sql, params![found.last().map_or("", String::as_str)])? {
        found.push(next);
    }
    Ok(found)
}

fn move_runs(tx: &mut Tx, old: &Owner, new: &Owner) -> Result<()> {
    let (from, to) = (old.digest(), new.digest());
    tx.lock_user((&from).min(&to))?;
    tx.lock_user((&from).max(&to))?;
    tally::add_user(tx, &to, new)?;
    let sql = "UPDATE runs SET user_id = $2 WHERE user_id = $1 RETURNING status, bytes";
    for run in tx.query::<(RunStatus, u64)>(sql, params![from, to])? {
        tally::replace(tx, &from, Some(run), None)?;
        tally::replace(tx, &to, None, Some(run))?;
    }
    [from, to].iter().try_for_each(|user_id| tally::forget_if_empty(tx, user_id))
}
