//! Which runs are ready, and how they get there, and how a node takes one.

use std::time::Duration;

use jangate_protocol::event::Usage;

use super::row::{Place, RunRow};
use super::texts::{self, INPUT, SETUP};
use super::{Claimed, OpenGrant, ReadyRun, requests, tally};
use crate::sql::{Tx, micros, params};
use crate::{Need, Result, Store};

/// The most runs that one transaction changes.
pub(super) const BATCH: usize = 256;

impl Store {
    /// The first ready run of each of up to `limit` users. One that is stopping comes first, since it
    /// needs less room than the others, then one that has begun, and then their oldest.
    /// Users are taken in the order of [`Owner::digest`], from the one after `after` and round again.
    /// The cost does not grow with the number of runs.
    pub async fn ready_runs(&self, after: &str, limit: usize) -> Result<Vec<ReadyRun>> {
        let after = after.to_owned();
        self.read(move |tx| {
            let mut found = Vec::new();
            for (mut from, until) in [(after.clone(), None), (String::new(), Some(&after))] {
                while found.len() < limit
                    && until.is_none_or(|until| from < *until)
                    && let Some((user_id, run)) = first_ready_after(tx, &from)?
                    && until.is_none_or(|until| user_id <= *until)
                {
                    found.push(run);
                    from = user_id;
                }
            }
            Ok(found)
        })
        .await
    }

    /// Takes a ready run under a new fencing number. `None` if it is not ready.
    pub async fn claim_run(&self, id: &str, node: &str) -> Result<Option<Claimed>> {
        let (id, node) = (id.to_owned(), node.to_owned());
        self.write(move |tx| {
            let run = RunRow::lock(tx, &id)?.filter(|it| it.standing.place == Place::Ready);
            run.map(|run| claim(tx, run, &node)).transpose()
        })
        .await
    }

    /// Keeps other nodes from starting a child for a ready run, for `time`. False if it is not ready, or
    /// another live node has reserved it.
    pub async fn reserve_run(&self, id: &str, node: &str, time: Duration) -> Result<bool> {
        let sql = "UPDATE runs SET node = $2, wake_at = $3 WHERE id = $1 AND place = 'ready'
                   AND (node IS NULL OR node = $2 OR node NOT IN (SELECT id FROM nodes))";
        let (id, node) = (id.to_owned(), node.to_owned());
        let reserve = move |tx: &mut Tx| {
            let until = tx.now_micros()?.saturating_add(micros(time));
            Ok(tx.execute(sql, params![id, node, until])? > 0)
        };
        self.write_as(Need::RepeatableWrite, self.prepare(reserve)).await
    }

    /// Ends this node's reservation or claim, for which it has no executor.
    pub async fn give_up_run(&self, id: &str, node: &str) -> Result<()> {
        let (id, node) = (id.to_owned(), Some(node.to_owned()));
        self.write(move |tx| {
            let run = RunRow::lock(tx, &id)?.filter(|it| it.standing.node == node);
            let Some(mut run) = run else { return Ok(()) };
            run.move_to(Place::Ready);
            run.save(tx)
        })
        .await
    }

    /// Makes ready the runs whose sleep or reservation is over, and says whether there were any. It writes nothing if not.
    pub async fn wake_runs(&self) -> Result<bool> {
        let find = |tx: &mut Tx| {
            let sql = "SELECT user_id, id FROM runs WHERE wake_at <= $1 ORDER BY wake_at LIMIT $2";
            let now = tx.now_micros()?;
            tx.query(sql, params![now, BATCH])
        };
        Ok(self.make_ready(find, wake).await? > 0)
    }

    /// The grants of up to `limit` open runs that are not stopping, in the order of their ids from `after` on.
    pub async fn open_grants(&self, after: &str, limit: usize) -> Result<Vec<OpenGrant>> {
        let sql = "SELECT id, profile, (SELECT body FROM run_texts WHERE run_id = id AND name = 'grant')
                   FROM runs WHERE ended_at IS NULL AND NOT is_stopping AND id > $1 ORDER BY id LIMIT $2";
        let after = after.to_owned();
        let found = self.read(move |tx| tx.query(sql, params![after, limit])).await?;
        Ok(found.into_iter().map(|(id, profile, grant)| OpenGrant { id, profile, grant }).collect())
    }

    /// Reads batches of users' and runs' ids with `find`, and gives each run to `change`. That has to
    /// check again, under the lock, and says whether the run became ready. Returns how many did.
    pub(super) async fn make_ready(
        &self,
        find: impl Fn(&mut Tx) -> Result<Vec<(String, String)>> + Clone + Send + 'static,
        change: impl Fn(&mut Tx, RunRow) -> Result<bool> + Clone + Send + 'static,
    ) -> Result<u64> {
        let mut count = 0;
        loop {
            let (mut found, change) = (self.read(find.clone()).await?, change.clone());
            let is_last = found.len() < BATCH;
            if !found.is_empty() {
                // Users share the rows of the totals, which are then taken in one order too.
                found.sort();
                let change_all = move |tx: &mut Tx| {
                    tx.lock_users(found.iter().map(|(user_id, _)| user_id))?;
                    found.iter().try_fold(0, |count, (_, id)| match RunRow::lock(tx, id)? {
                        Some(run) => Ok(count + u64::from(change(tx, run)?)),
                        None => Ok(count),
                    })
                };
                count += self.write(change_all).await?;
            }
            if is_last {
                return Ok(count);
            }
        }
    }
}

/// One step through the index, to the next user who has a ready run.
fn first_ready_after(tx: &mut Tx, user_id: &str) -> Result<Option<(String, ReadyRun)>> {
    let sql =
        "SELECT user_id, id, profile, scope, can_continue, has_begun, is_stopping, node FROM runs
               WHERE place = 'ready' AND user_id > $1
               ORDER BY user_id, is_stopping DESC, is_urgent DESC, created_at LIMIT 1";
    let Some((user_id, id, profile, scope, can_continue, has_begun, is_stopping, reserved_by)) =
        tx.query_one::<(String, String, _, _, _, _, _, _)>(sql, params![user_id])?
    else {
        return Ok(None);
    };
    let (owner, grant) = (tally::owner(tx, &user_id)?, texts::grant(tx, &id)?);
    let run = ReadyRun {
        id,
        owner,
        profile,
        scope,
        grant,
        can_continue,
        has_begun,
        is_stopping,
        reserved_by,
    };
    Ok(Some((user_id, run)))
}

fn claim(tx: &mut Tx, mut run: RunRow, node: &str) -> Result<Claimed> {
    run.head.fence += 1;
    run.claim(node);
    run.save(tx)?;
    let id = &run.head.id;
    let usage: Option<Usage> = run.usage.as_deref().map(texts::from_json).transpose()?;
    Ok(Claimed {
        cost: usage.and_then(|it| it.cost),
        grant: texts::grant(tx, id)?,
        tie: run.standing.tie,
        crashes: run.crashes,
        age: Duration::from_micros(tx.now_micros()?.saturating_sub(run.created_at)),
        input: texts::text(tx, id, INPUT)?,
        setup: texts::text(tx, id, SETUP)?,
        can_continue: run.can_continue,
        is_stopping: run.standing.is_stopping,
        requests: requests::ages(tx, id)?,
        last_command: run.last_command,
        head: run.head,
    })
}

fn wake(tx: &mut Tx, mut run: RunRow) -> Result<bool> {
    let now = tx.now_micros()?;
    if run.standing.wake_at.is_none_or(|at| at > now) {
        return Ok(false);
    }
    run.move_to(Place::Ready);
    run.save(tx).map(|()| true)
}
