//! Admitting a run: its key, its thread and its user's caps.

use jangate_protocol::gateway::Owner;
use jangate_protocol::runs::RunStatus;

use super::deletion::Room;
use super::row::{Place, RunRow, head_columns};
use super::texts::{GRANT, INPUT, METADATA, row_bytes};
use super::{Created, IfBusy, KEY_LIFE, KeyedRun, NewRun, RunHead, Start, tally};
use crate::sql::{Tx, damaged, micros, params};
use crate::{Result, Store, schedules};

/// About what a run's row and its index entries take.
const RUN_BYTES: u64 = 512;

impl Store {
    /// Admits a run, or says why not. It checks the key, the firing, the thread and the caps, in that order.
    pub async fn create_run(&self, run: NewRun) -> Result<Created> {
        self.write(move |tx| admit(tx, &run)).await
    }

    /// The run that has this key, if that is open or ended less than [`KEY_LIFE`] ago.
    pub async fn run_of_key(&self, owner: &Owner, name: &str) -> Result<Option<KeyedRun>> {
        let (user_id, name) = (owner.digest(), name.to_owned());
        self.read(move |tx| run_of_key(tx, &user_id, &name)).await
    }

    /// The thread's open runs, oldest first, accepted or not. Without a storage, those of every storage.
    pub async fn open_runs_of_thread(
        &self,
        owner: &Owner,
        storage: Option<&str>,
        thread_id: &str,
    ) -> Result<Vec<RunHead>> {
        let (user_id, thread_id) = (owner.digest(), thread_id.to_owned());
        let storage = storage.map(String::from);
        self.read(move |tx| {
            open_in_thread(tx, &user_id, storage.as_deref(), &thread_id, usize::MAX)
        })
        .await
    }
}

fn admit(tx: &mut Tx, new: &NewRun) -> Result<Created> {
    let user_id = new.owner.digest();
    tx.lock_user(&user_id)?;
    if let Some(key) = &new.key
        && let Some(known) = run_of_key(tx, &user_id, &key.name)?
    {
        return Ok(Created::KeyIsKnown(known));
    }
    if let Some(firing) = &new.firing
        && !schedules::is_due(tx, firing)?
    {
        return Ok(Created::NotDue);
    }
    let (input, if_busy) = match &new.start {
        Start::Now => (None, &IfBusy::Refuse),
        Start::Queued { input, if_busy } => (Some(input.as_str()), if_busy),
    };
    let limit = if matches!(if_busy, IfBusy::Stop(_)) { usize::MAX } else { 1 };
    let earlier = match &new.thread_id {
        Some(thread_id) => open_in_thread(tx, &user_id, Some(&new.storage), thread_id, limit)?,
        None => Vec::new(),
    };
    if !earlier.is_empty() && matches!(if_busy, IfBusy::Refuse) {
        return Ok(Created::ThreadIsBusy);
    }
    if new.caps.open_runs != 0 && tally::of_user(tx, &user_id)?.0 >= new.caps.open_runs {
        return Ok(Created::TooManyOpen);
    }
    let metadata = new.metadata.as_ref().map(|it| it.get());
    let texts = [(GRANT, Some(new.grant.as_str())), (METADATA, metadata), (INPUT, input)];
    let texts = texts.into_iter().filter_map(|(name, body)| Some((name, body?)));
    let bytes = RUN_BYTES + texts.clone().map(|(_, body)| row_bytes(body)).sum::<u64>();
    let room = Room::find(tx, &user_id, &new.id, new.caps, bytes)?;
    if room.is_lacking {
        return Ok(Created::TooManyBytes);
    }
    room.make(tx)?;

    let mut run = insert(tx, &user_id, new)?;
    run.bytes += RUN_BYTES;
    for (name, body) in texts {
        run.add_text(tx, name, body)?;
    }
    (run.standing.tie, run.standing.tie_node) = (new.tie, new.tie.map(|_| new.node.clone()));
    run.head.is_accepted = input.is_some();
    match new.start {
        Start::Now => run.claim(&new.node),
        Start::Queued { .. } if earlier.is_empty() => run.move_to(Place::Ready),
        Start::Queued { .. } => {}
    }
    run.save(tx)?;
    if let Some(firing) = &new.firing {
        schedules::note_firing(tx, firing, &new.id)?;
    }
    let stopped = match if_busy {
        IfBusy::Stop(command) => stop_each(tx, earlier, command)?,
        IfBusy::Refuse | IfBusy::Wait => Vec::new(),
    };
    Ok(Created::New { stopped })
}

/// Adds the row of a run that is behind others and holds nothing.
fn insert(tx: &mut Tx, user_id: &str, new: &NewRun) -> Result<RunRow> {
    // A user's runs keep their order even if the clock stands still or goes back.
    let sql = "SELECT created_at FROM runs WHERE user_id = $1 ORDER BY created_at DESC LIMIT 1";
    let latest: Option<u64> = tx.query_one(sql, params![user_id])?;
    let created_at = tx.now_micros()?.max(latest.map_or(0, |at| at + 1));
    let schedule_id = new.firing.as_ref().map(|it| &it.schedule_id);
    let (key_name, key_request) = new.key.as_ref().map(|it| (&it.name, &it.request)).unzip();
    let sql =
        "INSERT INTO runs (id, user_id, profile, scope, storage, thread_id, is_chat, schedule_id,
                   key_name, key_request, created_at, updated_at)
               VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $11)";
    let values = params![
        new.id,
        user_id,
        new.profile,
        new.scope,
        new.storage,
        new.thread_id,
        new.is_chat,
        schedule_id,
        key_name,
        key_request,
        created_at
    ];
    tx.execute(sql, values)?;
    tally::add_user(tx, user_id, &new.owner)?;
    tally::replace(tx, user_id, None, Some((RunStatus::Queued, 0)))?;
    RunRow::load(tx, &new.id)?.ok_or_else(|| damaged("a new run is missing"))
}

fn stop_each(tx: &mut Tx, runs: Vec<RunHead>, command: &str) -> Result<Vec<String>> {
    let mut stopped = Vec::new();
    for RunHead { id, .. } in runs {
        if let Some(mut run) = RunRow::load(tx, &id)?.filter(|it| !it.standing.is_stopping) {
            run.stop(tx, command)?;
            stopped.push(id);
        }
    }
    Ok(stopped)
}

fn run_of_key(tx: &mut Tx, user_id: &str, name: &str) -> Result<Option<KeyedRun>> {
    let sql = concat!(
        "SELECT key_request, ",
        head_columns!(),
        " FROM runs WHERE user_id = $1 AND key_name = $2 AND coalesce(ended_at > $3, TRUE)
          ORDER BY created_at DESC LIMIT 1"
    );
    let ended_after = tx.now_micros()?.saturating_sub(micros(KEY_LIFE));
    let found = tx.query_one(sql, params![user_id, name, ended_after])?;
    Ok(found.map(|(request, head)| KeyedRun { request, head }))
}

/// Oldest first.
pub(super) fn open_in_thread(
    tx: &mut Tx,
    user_id: &str,
    storage: Option<&str>,
    thread_id: &str,
    limit: usize,
) -> Result<Vec<RunHead>> {
    let sql = concat!(
        "SELECT ",
        head_columns!(),
        " FROM runs WHERE user_id = $1 AND thread_id = $2 AND ended_at IS NULL
          AND storage = coalesce($3, storage) ORDER BY created_at LIMIT $4"
    );
    tx.query(sql, params![user_id, thread_id, storage, limit])
}

/// Makes the oldest open run in the thread of `left` ready, if it was only waiting for its turn.
pub(super) fn let_next_go(tx: &mut Tx, user_id: &str, left: &RunHead) -> Result<()> {
    let Some(thread_id) = &left.thread_id else { return Ok(()) };
    if let Some(next) = open_in_thread(tx, user_id, Some(&left.storage), thread_id, 1)?.pop()
        && let Some(mut next) = RunRow::load(tx, &next.id)?
        && next.standing.place == Place::Behind
    {
        next.move_to(Place::Ready);
        next.save(tx)?;
    }
    Ok(())
}
