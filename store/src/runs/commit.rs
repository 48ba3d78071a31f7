//! What a run's claimer stores, under its fencing number.

use std::collections::HashSet;
use std::sync::Arc;

use super::admission::let_next_go;
use super::deletion::Room;
use super::row::{Place, Release, RunRow};
use super::texts::{ERROR, HISTORY, OUTPUT, RESULT, SETUP, parts, removal, to_json};
use super::{Begun, Commit, Committed, Ending, Next, Piece};
use crate::sql::{Tx, micros, params};
use crate::{Error, Result, Store};

impl Store {
    /// Stores all of it or none. Sending it again after an error does no harm, even if the first took effect.
    pub async fn commit_run(&self, commit: Arc<Commit>) -> Result<Committed> {
        self.write(move |tx| store(tx, &commit)).await
    }
}

fn store(tx: &mut Tx, commit: &Commit) -> Result<Committed> {
    let run = RunRow::lock(tx, &commit.id)?.filter(|it| it.head.fence == commit.fence);
    let Some(mut run) = run else { return Ok(Committed::Fenced) };
    let release = match commit.next {
        Next::GoOn => None,
        Next::Sleep { .. } => Some(Release::Sleep),
        Next::HandOn { .. } => Some(Release::HandOn),
        Next::End { .. } => Some(Release::End),
    };
    if run.standing.place == Place::Claimed {
        if matches!(commit.next, Next::End { seen_command, .. } if run.last_command > seen_command)
        {
            return Ok(Committed::HasNewCommands);
        }
        run.released_by = release;
        apply(tx, &mut run, commit)?;
    } else if release.is_none() || release != run.released_by {
        return Ok(Committed::Fenced);
    }
    let room = Room::find(tx, &run.user_id, &commit.id, commit.caps, 0)?;
    let is_over_cap = room.is_lacking;
    room.make(tx).map(|()| Committed::Stored { is_over_cap })
}

/// Each part does nothing when it comes a second time.
fn apply(tx: &mut Tx, run: &mut RunRow, commit: &Commit) -> Result<()> {
    if let Some(begun) = &commit.begun {
        begin(tx, run, begun)?;
    }
    if let Some(piece) = &commit.piece {
        append(tx, run, piece)?;
    }
    if let Some((number, body)) = &commit.checkpoint {
        let sql = "INSERT INTO run_checkpoints VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING";
        let text =
            str::from_utf8(body).map_err(|_| Error::Failed("a checkpoint is not text".into()))?;
        for (part, body) in parts(text) {
            run.add(tx, sql, params![commit.id, number, part, body], body)?;
        }
        run.can_continue = true;
    }
    let withdrawn: HashSet<_> = commit.withdrawn.iter().collect();
    for (request_id, event) in &commit.asked {
        let is_open = !run.standing.is_stopping && !withdrawn.contains(request_id);
        run.add_request(tx, request_id, is_open.then_some(event.as_str()))?;
    }
    for request_id in withdrawn {
        run.close_request(tx, request_id)?;
    }
    for number in &commit.absorbed {
        run.remove(
            tx,
            removal!("run_commands WHERE run_id = $1 AND number = $2"),
            params![number],
        )?;
    }
    if commit.made_progress {
        run.crashes = 0;
    }
    run.usage = Some(to_json(&commit.usage)?);

    match &commit.next {
        Next::GoOn => {}
        Next::Sleep { seen_command, .. } if run.last_command > *seen_command => {
            run.move_to(Place::Ready)
        }
        Next::Sleep { time, .. } => {
            run.move_to(Place::Asleep);
            run.standing.wake_at = Some(tx.now_micros()?.saturating_add(micros(*time)));
        }
        Next::HandOn { is_crash } => {
            run.move_to(Place::Ready);
            run.crashes = run.crashes.saturating_add((*is_crash).into());
        }
        Next::End { ending, .. } => return end(tx, run, ending),
    }
    run.save(tx)
}

fn begin(tx: &mut Tx, run: &mut RunRow, Begun { thread_id, setup, history }: &Begun) -> Result<()> {
    (run.head.is_accepted, run.standing.has_begun) = (true, true);
    run.remove_beginning(tx)?;
    run.add_text(tx, SETUP, setup)?;
    run.add_text(tx, HISTORY, history)?;
    if thread_id.is_some() && *thread_id != run.head.thread_id {
        tx.execute(
            "UPDATE runs SET thread_id = $2 WHERE id = $1",
            params![run.head.id, thread_id],
        )?;
        let_next_go(tx, &run.user_id, &run.head)?;
        run.head.thread_id.clone_from(thread_id);
    }
    Ok(())
}

fn append(tx: &mut Tx, run: &mut RunRow, Piece { first, last, lines }: &Piece) -> Result<()> {
    let (id, end) = (run.head.id.clone(), run.head.journal_end);
    // A new journal's end is 0, which can also be the position of its first record.
    if end > 0 && *last <= end {
        return Ok(());
    }
    if end > 0 && *first <= end {
        return Err(Error::Failed(format!(
            "a piece from {first} overlaps a journal that ends at {end}"
        )));
    }
    run.head.journal_end = *last;
    let sql = "INSERT INTO run_pieces VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING";
    run.add(tx, sql, params![id, last, first, lines], lines).map(drop)
}

fn end(
    tx: &mut Tx,
    run: &mut RunRow,
    Ending { status, result, output, error }: &Ending,
) -> Result<()> {
    if !status.has_ended() {
        return Err(Error::Failed(format!("a run cannot end as {}", status.as_str())));
    }
    run.remove_working_state(tx)?;
    run.add_text(tx, RESULT, result)?;
    if let Some(output) = output {
        run.add_text(tx, OUTPUT, output.get())?;
    }
    if let Some(error) = error {
        run.add_text(tx, ERROR, &to_json(error)?)?;
    }
    run.move_to(Place::Ended);
    (run.head.status, run.standing.ended_at) = (*status, Some(tx.now_micros()?));
    run.save(tx)?;
    let_next_go(tx, &run.user_id, &run.head)
}
