//! Schedules, as their users see and change them. `firing.rs` has what the gateway does with them.
//!
//! A schedule is paused while it has no next time. Its times are in milliseconds since the Unix epoch,
//! as the routes show them. A user is given as all of their `names`, since `same_as` can add one.

mod firing;

use jangate_protocol::gateway::Owner;
use jangate_protocol::json::Object;
use jangate_protocol::schedules::{Schedule, ScheduleFailure};

pub use self::firing::{DueSchedule, DueSchedules, Renewal, ScheduleGrant, Skip};
pub(crate) use self::firing::{is_due, note_firing};
use crate::runs::ListPlace;
use crate::sql::{FromRow, Row, Tx, damaged, params};
use crate::{Result, Store};

/// The body has a table of its own, so that a firing does not write it again.
pub(crate) const TABLES: &str = "
    CREATE TABLE schedules (
        id TEXT PRIMARY KEY,
        owner TEXT NOT NULL,
        profile TEXT NOT NULL,
        scope TEXT,
        cron TEXT NOT NULL,
        time_zone TEXT NOT NULL,
        created_micros BIGINT NOT NULL,
        renewed_micros BIGINT NOT NULL,
        next_at BIGINT,
        last_run_id TEXT,
        last_run_at BIGINT,
        error_kind TEXT,
        error_message TEXT,
        error_at BIGINT,
        grant_text TEXT NOT NULL);
    CREATE INDEX schedules_by_owner ON schedules (owner, created_micros, id);
    CREATE INDEX schedules_by_next_time ON schedules (next_at, id);
    CREATE TABLE schedule_bodies (id TEXT PRIMARY KEY, body TEXT NOT NULL);";

pub(crate) const WITH_KEYS: &str = "
    ALTER TABLE schedules ADD COLUMN key_id TEXT;
    CREATE INDEX schedules_by_key ON schedules (key_id) WHERE key_id IS NOT NULL;";

const SELECT: &str = "
    SELECT s.id, cron, time_zone, profile, body, created_micros, next_at, last_run_id, last_run_at,
        error_kind, error_message, error_at, scope
    FROM schedules s JOIN schedule_bodies b ON b.id = s.id";
const PAGE_BYTES: usize = 4 << 20;

#[derive(Clone)]
pub struct NewSchedule {
    pub id: String,
    pub owner: Owner,
    pub profile: String,
    /// The profile's scope when it was made.
    pub scope: Option<String>,
    /// Opaque.
    pub grant: String,
    /// The API key whose grant that is.
    pub key_id: Option<String>,
    pub cron: String,
    pub time_zone: String,
    pub run: Object,
    pub next_at: u64,
}

pub struct StoredSchedule {
    pub schedule: Schedule,
    pub scope: Option<String>,
    pub order: ListPlace,
}

pub struct ScheduleQuery {
    pub names: Vec<Owner>,
    /// Only schedules that need no scope, or one of these, are listed.
    pub scopes: Vec<String>,
    pub before: Option<ListPlace>,
    pub limit: usize,
}

impl FromRow for StoredSchedule {
    fn from_row(row: &mut Row) -> Result<Self> {
        let (id, cron, time_zone, profile, body): (String, _, _, _, String) = row.take()?;
        let (created_micros, next_at, last_run_id, last_run_at): (u64, Option<u64>, _, _) =
            row.take()?;
        let error = match row.take()? {
            (Some(kind), Some(message), Some(at)) => Some(ScheduleFailure { kind, message, at }),
            _ => None,
        };
        let schedule = Schedule {
            schedule_id: id.clone(),
            cron,
            time_zone,
            profile,
            run: serde_json::from_str(&body)
                .map_err(|_| damaged("a schedule's run is not JSON"))?,
            paused: next_at.is_none(),
            created_at: created_micros / 1000,
            next_at,
            last_run_id,
            last_run_at,
            error,
        };
        Ok(Self { schedule, scope: row.take()?, order: ListPlace { created_micros, id } })
    }
}

impl Store {
    /// `None` if the user has `cap` schedules already. 0 is no limit.
    pub async fn create_schedule(
        &self,
        new: NewSchedule,
        names: &[Owner],
        cap: u64,
    ) -> Result<Option<Schedule>> {
        let owners = digests(names);
        self.write(move |tx| {
            let NewSchedule { id, profile, scope, grant, cron, time_zone, run, next_at, .. } = &new;
            let (owner, now, mut count) = (new.owner.digest(), tx.now_micros()?, 0);
            tx.lock_user(&owner)?;
            for owner in &owners {
                let sql = "SELECT count(*) FROM schedules WHERE owner = $1";
                count += tx.query_one::<u64>(sql, params![owner])?.unwrap_or(0);
            }
            if cap != 0 && count >= cap {
                return Ok(None);
            }
            tx.execute(
                "INSERT INTO schedules (id, owner, profile, scope, cron, time_zone, created_micros,
                    renewed_micros, next_at, grant_text, key_id)
                 VALUES ($1, $2, $3, $4, $5, $6, $7, $7, $8, $9, $10)",
                params![
                    id, owner, profile, scope, cron, time_zone, now, next_at, grant, new.key_id
                ],
            )?;
            let sql = "INSERT INTO schedule_bodies (id, body) VALUES ($1, $2)";
            tx.execute(sql, params![id, run.get()])?;
            read_schedule(tx, id)
        })
        .await
    }

    /// `None` if it is unknown or another user's.
    pub async fn schedule(&self, names: &[Owner], id: &str) -> Result<Option<StoredSchedule>> {
        let (owners, id) = (digests(names), id.to_owned());
        self.read(move |tx| {
            let sql = format!("{SELECT} WHERE s.id = $1 AND owner = $2");
            let mut found = owners.iter().map(|owner| tx.query_one(&sql, params![id, owner]));
            found.find_map(Result::transpose).transpose()
        })
        .await
    }

    /// Newest first, and whether there are more. A page ends early after about 4 MiB.
    pub async fn list_schedules(
        &self,
        query: ScheduleQuery,
    ) -> Result<(Vec<StoredSchedule>, bool)> {
        let ScheduleQuery { names, scopes, before, limit } = query;
        let before = before.unwrap_or(ListPlace { created_micros: u64::MAX, id: String::new() });
        self.read(move |tx| {
            let mut places = Vec::new();
            for owner in digests(&names) {
                let is_visible = |(.., scope): &(u64, String, Option<String>)| {
                    scope.as_ref().is_none_or(|scope| scopes.contains(scope))
                };
                let mut visible = 0;
                let rows = tx.query_until(
                    "SELECT created_micros, id, scope FROM schedules
                     WHERE owner = $1 AND (created_micros, id) < ($2, $3)
                     ORDER BY created_micros DESC, id DESC",
                    params![owner, before.created_micros, before.id],
                    |row| {
                        visible += usize::from(is_visible(row));
                        visible > limit
                    },
                )?;
                places.extend(rows.into_iter().filter(is_visible));
            }
            places.sort_by(|one, other| other.cmp(one));
            let (mut page, mut bytes) = (Vec::new(), 0);
            for (_, id, _) in places.iter().take(limit) {
                let stored =
                    read_stored(tx, id)?.ok_or_else(|| damaged("a schedule has no run"))?;
                bytes += stored.schedule.run.get().len();
                page.push(stored);
                if bytes >= PAGE_BYTES {
                    break;
                }
            }
            let has_more = page.len() < places.len();
            Ok((page, has_more))
        })
        .await
    }

    /// `None` if it is gone.
    pub async fn pause_schedule(&self, id: &str) -> Result<Option<Schedule>> {
        let id = id.to_owned();
        self.write(move |tx| {
            let sql = "UPDATE schedules SET next_at = NULL WHERE id = $1 AND next_at IS NOT NULL";
            tx.execute(sql, params![id])?;
            read_schedule(tx, &id)
        })
        .await
    }

    /// Gives it a new grant, and clears its error. One that was not paused keeps its next time.
    /// `None` if it is gone.
    pub async fn resume_schedule(
        &self,
        id: &str,
        owner: &Owner,
        grant: String,
        key_id: Option<String>,
        next_at: u64,
    ) -> Result<Option<Schedule>> {
        let (id, owner) = (id.to_owned(), owner.digest());
        self.write(move |tx| {
            let now = tx.now_micros()?;
            tx.execute(
                "UPDATE schedules SET owner = $2, grant_text = $3, next_at = coalesce(next_at, $4),
                    renewed_micros = $5, key_id = $6, error_kind = NULL, error_message = NULL,
                    error_at = NULL
                 WHERE id = $1",
                params![id, owner, grant, next_at, now, key_id],
            )?;
            read_schedule(tx, &id)
        })
        .await
    }

    /// Says whether it was there. Its runs stay.
    pub async fn delete_schedule(&self, id: &str) -> Result<bool> {
        let id = id.to_owned();
        self.write(move |tx| {
            tx.erase_deleted();
            tx.execute("DELETE FROM schedule_bodies WHERE id = $1", params![id])?;
            Ok(tx.execute("DELETE FROM schedules WHERE id = $1", params![id])? > 0)
        })
        .await
    }
}

/// One that was stored just as its key was revoked may have been missed then, and not been due since.
pub(crate) fn pause_those_of_key(tx: &mut Tx, key_id: &str) -> Result<()> {
    tx.execute("UPDATE schedules SET next_at = NULL WHERE key_id = $1", params![key_id]).map(drop)
}

fn digests(names: &[Owner]) -> Vec<String> {
    names.iter().map(Owner::digest).collect()
}

fn read_stored(tx: &mut Tx, id: &str) -> Result<Option<StoredSchedule>> {
    tx.query_one(&format!("{SELECT} WHERE s.id = $1"), params![id])
}

fn read_schedule(tx: &mut Tx, id: &str) -> Result<Option<Schedule>> {
    Ok(read_stored(tx, id)?.map(|stored| stored.schedule))
}
