//! Runs as their viewers see them: one, a list, or a journal.

use std::fmt::Write;

use jangate_protocol::event::Usage;
use jangate_protocol::gateway::Owner;
use jangate_protocol::runs::{Run, RunStatus};

use super::row::head_columns;
use super::texts::{self, ERROR, HISTORY, METADATA, OUTPUT, RESULT, from_json};
use super::{
    JournalPage, ListPlace, ListViewer, Piece, RunHead, RunQuery, RunState, StoredRun, requests,
};
use crate::sql::{FromRow, Tx, bind, damaged, params};
use crate::{Result, Store};

const PAGE_BYTES: usize = 4 << 20;
/// The most pieces, or parts of checkpoints, in a page.
const PAGE_ROWS: usize = 256;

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
            let rest = "FROM run_pieces WHERE run_id = $1 AND last_position > $2
                        ORDER BY last_position LIMIT $3";
            let rows =
                page(tx, "first_position, last_position, body", rest, (&id, after), max_bytes)?;
            let pieces = rows.into_iter().map(|(first, last, lines)| Piece { first, last, lines });
            Ok(Some(JournalPage { pieces: pieces.collect(), has_ended: status.has_ended() }))
        })
        .await
    }

    /// The parts of the checkpoints' joined text after the first `skip`. It stops after about `max_bytes`.
    pub async fn checkpoints(&self, id: &str, skip: u64, max_bytes: usize) -> Result<Vec<String>> {
        let rest =
            "FROM run_checkpoints WHERE run_id = $1 ORDER BY number, part LIMIT $3 OFFSET $2";
        let id = id.to_owned();
        self.read(move |tx| page(tx, "body", rest, (&id, skip), max_bytes)).await
    }

    /// Of those among `ids` that exist, whoever's they are.
    pub async fn run_states(&self, ids: Vec<String>) -> Result<Vec<RunState>> {
        self.read(move |tx| {
            let mut states = Vec::new();
            for ids in ids.chunks(PAGE_ROWS) {
                let mut values = Vec::new();
                let ids: Vec<_> = ids.iter().map(|id| bind(&mut values, id)).collect();
                let (head, ids) = (head_columns!(), ids.join(", "));
                let sql = format!(
                    "SELECT {head}, CASE WHEN place = 'claimed' THEN node END, last_command
                     FROM runs WHERE id IN ({ids})"
                );
                let state =
                    |(head, claimed_by, last_command)| RunState { head, claimed_by, last_command };
                states.extend(tx.query(&sql, &values)?.into_iter().map(state));
            }
            Ok(states)
        })
        .await
    }

    /// [`Begun::history`], while the run is open.
    pub async fn run_history(&self, id: &str) -> Result<Option<String>> {
        let id = id.to_owned();
        self.read(move |tx| texts::text(tx, &id, HISTORY)).await
    }
}

/// The first rows of `rest` whose bodies reach `max_bytes`. Its parameters are the run, where to start, and
/// how many. Lengths are read first, since Postgres sends all that it is asked for.
fn page<T: FromRow>(
    tx: &mut Tx,
    columns: &str,
    rest: &str,
    (id, start): (&str, u64),
    max_bytes: usize,
) -> Result<Vec<T>> {
    let (lengths, mut bytes) = (format!("SELECT CAST(octet_length(body) AS BIGINT) {rest}"), 0);
    let lengths = tx.query_until(&lengths, params![id, start, PAGE_ROWS], |length: &usize| {
        bytes += length;
        bytes >= max_bytes
    })?;
    match lengths.len() {
        0 => Ok(Vec::new()),
        count => tx.query(&format!("SELECT {columns} {rest}"), params![id, start, count]),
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
