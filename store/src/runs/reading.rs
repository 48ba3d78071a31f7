//! Runs as their viewers see them: one, a list, or a journal.

use std::fmt::Write;

use jangate_protocol::event::Usage;
use jangate_protocol::gateway::Owner;
use jangate_protocol::runs::{Run, RunStatus};

use super::row::head_columns;
use super::texts::{self, ERROR, HISTORY, METADATA, OUTPUT, RESULT, from_json};
use super::{JournalPage, ListPlace, ListViewer, Piece, RunHead, RunQuery, StoredRun, requests};
use crate::sql::{ToValue, Tx, Value, damaged, params};
use crate::{Result, Store};

const PAGE_BYTES: usize = 4 << 20;

impl Store {
    /// `None` if it is unknown, another user's or not yet accepted.
    pub async fn run(&self, owner: &Owner, id: &str) -> Result<Option<StoredRun>> {
        let (user_id, id) = (owner.digest(), id.to_owned());
        self.read(move |tx| {
            let is_visible = head(tx, &user_id, &id)?.is_some();
            is_visible.then(|| Ok(whole_run(tx, &id, true)?.0)).transpose()
        })
        .await
    }

    /// The same without its texts, which can be large.
    pub async fn run_head(&self, owner: &Owner, id: &str) -> Result<Option<RunHead>> {
        let (user_id, id) = (owner.digest(), id.to_owned());
        self.read(move |tx| head(tx, &user_id, &id)).await
    }

    /// Accepted runs, newest first, and whether there are more. A page ends early after about 4 MiB.
    pub async fn list_runs(&self, query: RunQuery) -> Result<(Vec<StoredRun>, bool)> {
        self.read(move |tx| list(tx, &query)).await
    }

    /// The pieces that have a record after this position, in order. It stops after about `max_bytes`.
    /// `None` if the run is gone.
    pub async fn journal(
        &self,
        id: &str,
        after: u64,
        max_bytes: usize,
    ) -> Result<Option<JournalPage>> {
        let id = id.to_owned();
        self.read(move |tx| {
            let sql = "SELECT status FROM runs WHERE id = $1";
            let Some(status) = tx.query_one::<RunStatus>(sql, params![id])? else {
                return Ok(None);
            };
            let sql = "SELECT first_position, last_position, body FROM run_pieces
                       WHERE run_id = $1 AND last_position > $2 ORDER BY last_position";
            let mut fills = filling(max_bytes);
            let rows =
                tx.query_until(sql, params![id, after], |it: &(u64, u64, String)| fills(&it.2))?;
            let pieces = rows.into_iter().map(|(first, last, lines)| Piece { first, last, lines });
            Ok(Some(JournalPage { pieces: pieces.collect(), has_ended: status.has_ended() }))
        })
        .await
    }

    /// The parts of the checkpoints' joined text after the first `skip`. It stops after about `max_bytes`.
    pub async fn checkpoints(&self, id: &str, skip: u64, max_bytes: usize) -> Result<Vec<String>> {
        let sql = "SELECT body FROM run_checkpoints WHERE run_id = $1 ORDER BY number, part LIMIT $2 OFFSET $3";
        let id = id.to_owned();
        self.read(move |tx| {
            let mut fills = filling(max_bytes);
            tx.query_until(sql, params![id, i64::MAX, skip], |body: &String| fills(body))
        })
        .await
    }

    /// [`Begun::history`], while the run is open.
    pub async fn run_history(&self, id: &str) -> Result<Option<String>> {
        let id = id.to_owned();
        self.read(move |tx| texts::text(tx, &id, HISTORY)).await
    }
}

/// Counts texts, and says when they have reached `max_bytes`.
fn filling(max_bytes: usize) -> impl FnMut(&str) -> bool {
    let mut bytes = 0;
    move |text| {
        bytes += text.len();
        bytes >= max_bytes
    }
}

fn head(tx: &mut Tx, user_id: &str, id: &str) -> Result<Option<RunHead>> {
    let sql = concat!("SELECT user_id, ", head_columns!(), " FROM runs WHERE id = $1");
    let found: Option<(String, RunHead)> = tx.query_one(sql, params![id])?;
    Ok(found.filter(|(owner, head)| owner == user_id && head.is_accepted).map(|it| it.1))
}

/// A run that is known to exist, with the length of its texts.
fn whole_run(tx: &mut Tx, id: &str, has_content: bool) -> Result<(StoredRun, usize)> {
    type Columns = (RunHead, Owner, u64, u64, Option<String>, Option<String>);
    let sql = concat!(
        "SELECT ",
        head_columns!(),
        ", issuer, tenant, subject, created_at, updated_at, usage, schedule_id
         FROM runs JOIN run_users ON run_users.id = user_id WHERE runs.id = $1"
    );
    let (head, owner, created_micros, updated_micros, usage, schedule_id): Columns =
        tx.query_one(sql, params![id])?.ok_or_else(|| damaged("a run has no user"))?;
    let has_ended = head.status.has_ended();
    let mut text = |name, is_wanted| if is_wanted { texts::text(tx, id, name) } else { Ok(None) };
    let (metadata, error) = (text(METADATA, has_content)?, text(ERROR, has_ended)?);
    let result = text(RESULT, has_content && has_ended)?;
    let output = text(OUTPUT, has_content && has_ended)?;
    let is_waiting = head.status == RunStatus::Waiting;
    let pending = if has_content && is_waiting { requests::events(tx, id)? } else { Vec::new() };
    let texts = [&metadata, &error, &result, &output].into_iter().flatten().chain(&pending);
    let bytes = texts.map(String::len).sum();

    let usage: Usage = usage.as_deref().map(from_json).transpose()?.unwrap_or_default();
    let run = Run {
        run_id: head.id.clone(),
        thread_id: head.thread_id.clone(),
        profile: head.profile.clone(),
        status: head.status,
        created_at: created_micros / 1000,
        updated_at: updated_micros / 1000,
        pending: pending.iter().map(|event| from_json(event)).collect::<Result<_>>()?,
        result,
        output: output.as_deref().map(from_json).transpose()?,
        error: error.as_deref().map(from_json).transpose()?,
        usage,
        cost: usage.cost.map(f64::from),
        metadata: metadata.as_deref().map(from_json).transpose()?,
        schedule_id,
    };
    let order = ListPlace { created_micros, id: head.id.clone() };
    Ok((StoredRun { run, owner, head, order }, bytes))
}

fn list(tx: &mut Tx, query: &RunQuery) -> Result<(Vec<StoredRun>, bool)> {
    let users = match &query.viewer {
        ListViewer::User { owner, .. } => vec![Some(owner.digest())],
        ListViewer::Operator { subject: None } => vec![None],
        ListViewer::Operator { subject: Some(subject) } => {
            tx.query("SELECT id FROM run_users WHERE subject = $1", params![subject])?
        }
    };
    let wanted = query.limit.saturating_add(1);
    let mut places = Vec::new();
    for user_id in &users {
        places.extend(newest(tx, query, user_id.as_deref(), wanted)?);
        places.sort_by(|one, other| other.cmp(one));
        places.truncate(wanted);
    }
    let has_content = matches!(query.viewer, ListViewer::User { .. });
    let (mut runs, mut page_bytes) = (Vec::new(), 0);
    for (_, id) in places.iter().take(query.limit) {
        let (run, bytes) = whole_run(tx, id, has_content)?;
        runs.push(run);
        page_bytes += bytes;
        if page_bytes >= PAGE_BYTES {
            break;
        }
    }
    let has_more = places.len() > runs.len();
    Ok((runs, has_more))
}

/// The times and ids of the newest runs that fit the query: one user's, or everyone's.
fn newest(
    tx: &mut Tx,
    query: &RunQuery,
    user_id: Option<&str>,
    limit: usize,
) -> Result<Vec<(u64, String)>> {
    let mut sql = String::from("SELECT created_at, id FROM runs WHERE is_accepted");
    let mut values = Vec::new();
    if let Some(user_id) = user_id {
        let _ = write!(sql, " AND user_id = {}", bind(&mut values, user_id));
    }
    // The first of these is the narrowest. `|| ''` keeps the others' indexes from being chosen.
    let mut no_index = "";
    for (column, value) in [
        ("thread_id", query.thread_id.as_deref()),
        ("status", query.status.map(RunStatus::as_str)),
        ("profile", query.profile.as_deref()),
    ] {
        if let Some(value) = value {
            let _ = write!(sql, " AND {column}{no_index} = {}", bind(&mut values, value));
            no_index = " || ''";
        }
    }
    if let Some(ListPlace { created_micros, id }) = &query.before {
        let (time, id) = (bind(&mut values, created_micros), bind(&mut values, id));
        let _ = write!(sql, " AND (created_at, id) < ({time}, {id})");
    }
    if let ListViewer::User { scopes, .. } = &query.viewer {
        let scopes: Vec<_> = scopes.iter().map(|scope| bind(&mut values, scope)).collect();
        let scopes = if scopes.is_empty() { "NULL".into() } else { scopes.join(", ") };
        let _ = write!(sql, " AND (scope IS NULL OR scope IN ({scopes}))");
    }
    let _ = write!(sql, " ORDER BY created_at DESC, id DESC LIMIT {}", bind(&mut values, &limit));
    tx.query(&sql, &values)
}

/// Adds a parameter, and returns its name.
fn bind<'a>(values: &mut Vec<Value<'a>>, value: &'a (impl ToValue + ?Sized)) -> String {
    values.push(value.to_value());
    format!("${}", values.len())
}
