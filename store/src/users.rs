//! The users who have signed in.

use jangate_protocol::gateway::Owner;

use crate::sql::params;
use crate::{Result, Store};

impl Store {
    pub async fn add_users(&self, mut users: Vec<Owner>) -> Result<()> {
        // Nodes that take rows in the same order cannot deadlock.
        users.sort_by_cached_key(Owner::digest);
        let sql = "INSERT INTO users VALUES ($1, $2, coalesce($3, '')) ON CONFLICT DO NOTHING";
        self.write(move |tx| {
            for Owner { issuer, tenant, subject } in &users {
                tx.execute(sql, params![subject, issuer, tenant])?;
            }
            Ok(())
        })
        .await
    }

    pub async fn users_with_subject(&self, subject: &str) -> Result<Vec<Owner>> {
        let sql = "SELECT issuer, nullif(tenant, ''), subject FROM users WHERE subject = $1";
        let subject = subject.to_owned();
        self.read(move |tx| tx.query(sql, params![subject])).await
    }
}
