//! Finding the schedules that are due, and moving them on.
//!
//! Each step names the time that it found due, and does nothing if the schedule has another by then.
//! So a time is used once, however many nodes try.

use std::time::Duration;

use jangate_protocol::gateway::Owner;
use jangate_protocol::runs::RunFailure;

use super::digests;
use crate::runs::Firing;
use crate::sql::{FromRow, Row, Tx, micros, params};
use crate::{Result, Store};

#[derive(Debug)]
pub struct DueSchedule {
    pub id: String,
    /// [`Owner::digest`] of the name that it is stored under.
    pub owner: String,
    pub profile: String,
    pub grant: String,
    pub cron: String,
    pub time_zone: String,
    pub body: String,
    pub due_at: u64,
    pub last_run_at: Option<u64>,
    pub is_last_run_open: bool,
    /// The time since it was made or renewed.
    pub unattended_for: Duration,
}

#[derive(Debug, Default)]
pub struct DueSchedules {
    pub schedules: Vec<DueSchedule>,
    /// The database's time.
    pub now: u64,
    /// The first time that is still to come.
    pub next_at: Option<u64>,
}

/// Moves a schedule on without a run.
pub struct Skip {
    /// With no next time, it pauses the schedule.
    pub firing: Firing,
    pub why: RunFailure,
}

pub struct ScheduleGrant {
    pub id: String,
    pub grant: String,
}

/// A user's last request with a token that could use this profile.
pub struct Renewal {
    pub names: Vec<Owner>,
    pub profile: String,
    /// If the token was an API key. It renews only the schedules that have its grant.
    pub key_id: Option<String>,
    pub ago: Duration,
}

impl FromRow for DueSchedule {
    fn from_row(row: &mut Row) -> Result<Self> {
        let (id, owner, profile, grant, cron, time_zone, body) = row.take()?;
        let (due_at, last_run_at, is_last_run_open, unattended): (_, _, _, i64) = row.take()?;
        let unattended_for = Duration::from_micros(unattended.try_into().unwrap_or(0));
        Ok(Self {
            id,
            owner,
            profile,
            grant,
            cron,
            time_zone,
            body,
            due_at,
            last_run_at,
            is_last_run_open,
            unattended_for,
        })
    }
}

impl Store {
    /// Up to `limit` due schedules, in the order of their times and ids from `after` on.
    pub async fn due_schedules(&self, after: (u64, String), limit: usize) -> Result<DueSchedules> {
        self.read(move |tx| {
            let now_micros = tx.now_micros()?;
            let now = now_micros / 1000;
            let schedules = tx.query(
                "SELECT s.id, s.owner, s.profile, s.grant_text, cron, time_zone, body, next_at, last_run_at,
                    EXISTS (SELECT 1 FROM runs WHERE runs.id = last_run_id AND ended_at IS NULL),
                    $1 - renewed_micros
                 FROM schedules s JOIN schedule_bodies b ON b.id = s.id
                 WHERE next_at <= $2 AND (next_at, s.id) > ($3, $4) ORDER BY next_at, s.id LIMIT $5",
                params![now_micros, now, after.0, after.1, limit],
            )?;
            let next = "SELECT next_at FROM schedules WHERE next_at > $1 ORDER BY next_at LIMIT 1";
            Ok(DueSchedules { schedules, now, next_at: tx.query_one(next, params![now])? })
        })
        .await
    }

    /// Says whether the schedule was still due.
    pub async fn skip_firing(&self, Skip { firing, why }: Skip) -> Result<bool> {
        self.write(move |tx| {
            let Firing { schedule_id, due_at, next_at } = &firing;
            let now = tx.now_micros()? / 1000;
            let changed = tx.execute(
                "UPDATE schedules SET next_at = $3, error_kind = $4, error_message = $5, error_at = $6
                 WHERE id = $1 AND next_at = $2",
                params![schedule_id, due_at, next_at, why.kind, why.message, now],
            )?;
            Ok(changed > 0)
        })
        .await
    }

    /// The grants of up to `limit` schedules that are not paused, in the order of their ids from `after` on.
    pub async fn schedule_grants(&self, after: &str, limit: usize) -> Result<Vec<ScheduleGrant>> {
        let after = after.to_owned();
        self.read(move |tx| {
            let rows = tx.query(
                "SELECT id, grant_text FROM schedules WHERE id > $1 AND next_at IS NOT NULL
                 ORDER BY id LIMIT $2",
                params![after, limit],
            )?;
            Ok(rows.into_iter().map(|(id, grant)| ScheduleGrant { id, grant }).collect())
        })
        .await
    }

    /// Pauses the schedule unless it is paused or has another grant by now, and says whether it did.
    pub async fn stop_schedule(&self, found: ScheduleGrant, why: RunFailure) -> Result<bool> {
        self.write(move |tx| {
            let now = tx.now_micros()? / 1000;
            let changed = tx.execute(
                "UPDATE schedules SET next_at = NULL, error_kind = $3, error_message = $4, error_at = $5
                 WHERE id = $1 AND grant_text = $2 AND next_at IS NOT NULL",
                params![found.id, found.grant, why.kind, why.message, now],
            )?;
            Ok(changed > 0)
        })
        .await
    }

    /// Renews each user's schedules of that profile, if that gains them more than `slack`. It writes
    /// nothing if none gains.
    pub async fn renew_schedules(&self, renewals: Vec<Renewal>, slack: Duration) -> Result<()> {
        const STALE: &str = "owner = $1 AND profile = $2 AND renewed_micros < $3
                             AND (key_id = $4 OR $4 IS NULL)";
        let stale = self.read(move |tx| {
            let (now, mut stale) = (tx.now_micros()?, Vec::new());
            let sql = format!("SELECT 1 FROM schedules WHERE {STALE} LIMIT 1");
            for Renewal { names, profile, key_id, ago } in &renewals {
                let seen = now.saturating_sub(micros(*ago));
                let before = seen.saturating_sub(micros(slack));
                for owner in digests(names) {
                    if tx.query_one::<i64>(&sql, params![owner, profile, before, key_id])?.is_some()
                    {
                        stale.push((owner, profile.clone(), seen, key_id.clone()));
                    }
                }
            }
            Ok(stale)
        });
        let mut stale = stale.await?;
        if stale.is_empty() {
            return Ok(());
        }
        // Nodes that take rows in the same order cannot deadlock.
        stale.sort();
        self.write(move |tx| {
            let sql = format!("UPDATE schedules SET renewed_micros = $3 WHERE {STALE}");
            for (owner, profile, seen, key_id) in &stale {
                tx.execute(&sql, params![owner, profile, seen, key_id])?;
            }
            Ok(())
        })
        .await
    }
}

/// Whether the firing may go ahead. If so, nobody else changes the schedule until the transaction ends.
pub(crate) fn is_due(tx: &mut Tx, firing: &Firing) -> Result<bool> {
    let sql = "UPDATE schedules SET next_at = next_at WHERE id = $1 AND next_at = $2";
    Ok(tx.execute(sql, params![firing.schedule_id, firing.due_at])? > 0)
}

/// Moves on a schedule that [`is_due`], in the transaction that makes its run.
pub(crate) fn note_firing(tx: &mut Tx, firing: &Firing, run_id: &str) -> Result<()> {
    let now = tx.now_micros()? / 1000;
    tx.execute(
        "UPDATE schedules SET next_at = $2, last_run_id = $3, last_run_at = $4, error_kind = NULL,
            error_message = NULL, error_at = NULL
         WHERE id = $1",
        params![firing.schedule_id, firing.next_at, run_id, now],
    )
    .map(drop)
}
