//! Answers, steers and stops, which wait here until the run's claimer has absorbed them.

use super::deletion::Room;
use super::row::{Place, RunRow};
use super::texts::{GRANT, row_bytes};
use super::{CommandEffect, Commanded, NewCommand, StoredCommand, Tie, requests};
use crate::sql::{Tx, params};
use crate::{Result, Store};

const MAX_UNABSORBED: u64 = 256;
/// A claimer reads all of a run's commands into memory.
const MAX_UNABSORBED_BYTES: u64 = 8 << 20;

impl Store {
    /// Adds a command to an open run, and makes the run ready if it is asleep.
    pub async fn add_command(&self, id: &str, command: NewCommand) -> Result<Commanded> {
        let id = id.to_owned();
        self.write(move |tx| add(tx, &id, &command)).await
    }

    /// The commands after this number that have not been absorbed, in order.
    pub async fn commands(&self, id: &str, after: u64) -> Result<Vec<StoredCommand>> {
        let sql = "SELECT number, body FROM run_commands WHERE run_id = $1 AND number > $2 ORDER BY number";
        let id = id.to_owned();
        let found = self.read(move |tx| tx.query(sql, params![id, after])).await?;
        Ok(found.into_iter().map(|(number, body)| StoredCommand { number, body }).collect())
    }
}

fn add(tx: &mut Tx, id: &str, NewCommand { body, effect, caps }: &NewCommand) -> Result<Commanded> {
    let run = RunRow::lock(tx, id)?.filter(|it| !it.has_ended() && !it.standing.is_stopping);
    let Some(mut run) = run else { return Ok(Commanded::TooLate) };
    let answered = match effect {
        CommandEffect::StopUnder(fence)
            if run.standing.place != Place::Claimed || run.head.fence != *fence =>
        {
            return Ok(Commanded::TooLate);
        }
        CommandEffect::Stop | CommandEffect::StopUnder(_) => {
            return run.stop(tx, body).map(|()| Commanded::Added);
        }
        CommandEffect::Answer { request_ids, .. } => request_ids.as_slice(),
        CommandEffect::Steer => &[],
    };
    for request_id in answered {
        if let Some(refusal) = requests::refusal(tx, id, request_id)? {
            return Ok(refusal);
        }
    }
    // Steers wait for the answer, so they must never keep it out. Each request has only one answer.
    if matches!(effect, CommandEffect::Steer) && has_backlog(tx, id)? {
        return Ok(Commanded::TooMany);
    }
    let room = Room::find(tx, &run.user_id, id, *caps, row_bytes(body))?;
    if room.is_lacking {
        return Ok(Commanded::TooMany);
    }
    room.make(tx)?;

    run.add_command(tx, body)?;
    let mut wakes = run.standing.has_begun && run.open_requests == 0;
    if let CommandEffect::Answer { grant, tied_to, .. } = effect {
        answered.iter().try_for_each(|request_id| run.close_request(tx, request_id))?;
        run.set_text(tx, GRANT, grant)?;
        (run.crashes, wakes) = (0, true);
        if run.standing.tie != Some(Tie::Always) {
            run.standing.tie = tied_to.as_ref().map(|_| Tie::UnlessWaiting);
            run.standing.tie_node.clone_from(tied_to);
        }
    }
    if wakes && run.standing.place == Place::Asleep {
        run.move_to(Place::Ready);
    }
    run.save(tx).map(|()| Commanded::Added)
}

fn has_backlog(tx: &mut Tx, id: &str) -> Result<bool> {
    let sql = "SELECT count(*), CAST(coalesce(sum(octet_length(body)), 0) AS BIGINT)
               FROM run_commands WHERE run_id = $1";
    let (count, bytes) = tx.query_one::<(u64, u64)>(sql, params![id])?.unwrap_or_default();
    Ok(count >= MAX_UNABSORBED || bytes >= MAX_UNABSORBED_BYTES)
}

impl RunRow {
    /// Tells an open run to stop, and saves it.
    pub(super) fn stop(&mut self, tx: &mut Tx, command: &str) -> Result<()> {
        self.add_command(tx, command)?;
        self.close_all_requests(tx)?;
        self.standing.is_stopping = true;
        if self.standing.place != Place::Claimed {
            self.move_to(Place::Ready);
        }
        self.save(tx)
    }

    fn add_command(&mut self, tx: &mut Tx, body: &str) -> Result<()> {
        self.last_command += 1;
        let (id, number) = (self.head.id.clone(), self.last_command);
        self.add(
            tx,
            "INSERT INTO run_commands VALUES ($1, $2, $3)",
            params![id, number, body],
            body,
        )
        .map(drop)
    }
}
