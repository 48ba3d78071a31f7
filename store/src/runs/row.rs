//! A run's row. Every change loads it under its user's lock, edits it, and calls [`RunRow::save`],
//! which works out the status and keeps the counters right.

use jangate_protocol::runs::RunStatus;

use super::{RunHead, Tie, report, tally};
use crate::Result;
use crate::sql::{FromRow, Row, ToValue, Tx, Value, damaged, params};

/// The columns that a [`RunHead`] is read from.
macro_rules! head_columns {
    () => {
        "runs.id, profile, scope, storage, thread_id, is_chat, is_accepted, status, fence, journal_end"
    };
}
pub(super) use head_columns;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Place {
    Behind,
    Ready,
    Claimed,
    Asleep,
    Ended,
}

/// How a claimer gave up its claim.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Release {
    Sleep,
    HandOn,
    End,
}

pub(super) struct RunRow {
    pub(super) head: RunHead,
    /// Its owner's digest.
    pub(super) user_id: String,
    pub(super) created_at: u64,
    pub(super) standing: Standing,
    /// Since the last claim. It tells a repeated commit from one that lost its claim.
    pub(super) released_by: Option<Release>,
    pub(super) crashes: u32,
    pub(super) can_continue: bool,
    pub(super) last_command: u64,
    /// Counts the requests that have ever been open.
    pub(super) last_request: u64,
    pub(super) open_requests: u64,
    /// All that is stored of it.
    pub(super) bytes: u64,
    /// As JSON.
    pub(super) usage: Option<String>,
    saved: Saved,
}

/// The columns that indexes are built on. Most commits leave them, and so the indexes, alone.
#[derive(Clone, PartialEq)]
pub(super) struct Standing {
    pub(super) place: Place,
    /// The node that has claimed it, or that has reserved it until `wake_at`.
    pub(super) node: Option<String>,
    pub(super) tie: Option<Tie>,
    /// `None` once that node is known to be gone.
    pub(super) tie_node: Option<String>,
    pub(super) has_begun: bool,
    pub(super) is_stopping: bool,
    pub(super) wake_at: Option<u64>,
    pub(super) ended_at: Option<u64>,
}

/// What the row was when it was read.
struct Saved {
    standing: Standing,
    status: RunStatus,
    is_accepted: bool,
    last_request: u64,
    bytes: u64,
}

impl RunRow {
    pub(super) fn lock(tx: &mut Tx, id: &str) -> Result<Option<Self>> {
        tx.lock_run(id)?;
        loop {
            match Self::load(tx, id)? {
                // It was made, or moved to another user, while this waited.
                Some(run) if !tx.has_locked(&run.user_id) => tx.lock_user(&run.user_id)?,
                found => return Ok(found),
            }
        }
    }

    /// The caller has the lock on its user.
    pub(super) fn load(tx: &mut Tx, id: &str) -> Result<Option<Self>> {
        let sql = concat!(
            "SELECT ",
            head_columns!(),
            ", place, node, tie, tie_node, has_begun, is_stopping, wake_at, ended_at, last_request, bytes,
               user_id, created_at, released_by, crashes, can_continue, last_command, open_requests, usage
             FROM runs WHERE id = $1"
        );
        tx.query_one(sql, params![id])
    }

    pub(super) fn has_ended(&self) -> bool {
        self.standing.place == Place::Ended
    }

    pub(super) fn move_to(&mut self, place: Place) {
        self.standing.place = place;
        (self.standing.node, self.standing.wake_at) = (None, None);
    }

    pub(super) fn claim(&mut self, node: &str) {
        self.move_to(Place::Claimed);
        (self.standing.node, self.released_by) = (Some(node.into()), None);
    }

    /// The nodes whose loss it has to be recovered from.
    pub(super) fn needed_nodes(&self) -> impl Iterator<Item = &str> {
        let Standing { node, tie, tie_node, .. } = &self.standing;
        let is_tied = !self.has_ended() && (*tie == Some(Tie::Always) || self.open_requests == 0);
        let claimer = node.as_deref().filter(|_| self.standing.place == Place::Claimed);
        claimer.into_iter().chain(tie_node.as_deref().filter(|_| is_tied))
    }

    /// An ended run's status is the one that the caller has put in its head.
    pub(super) fn save(&mut self, tx: &mut Tx) -> Result<()> {
        self.head.status = match self.standing.place {
            Place::Ended => self.head.status,
            _ if self.open_requests > 0 => RunStatus::Waiting,
            Place::Claimed => RunStatus::Running,
            _ => RunStatus::Queued,
        };
        self.write_progress(tx)?;
        let (status, saved) = (self.head.status, &self.saved);
        if self.standing != saved.standing || status != saved.status {
            self.write_standing(tx)?;
        }
        let (before, after) = ((saved.status, saved.bytes), (status, self.bytes));
        tally::replace(tx, &self.user_id, Some(before), Some(after))?;

        let has_new_requests = self.last_request > saved.last_request || !saved.is_accepted;
        let is_news = match status {
            RunStatus::Waiting => has_new_requests,
            _ => status.has_ended() && !saved.status.has_ended(),
        };
        if is_news && self.head.is_accepted {
            report::status_change(tx, self)?;
        }
        self.saved = Saved::of(&self.head, &self.standing, self.last_request, self.bytes);
        Ok(())
    }

    /// The counters lose what the row had when it was read.
    pub(super) fn delete(self, tx: &mut Tx) -> Result<()> {
        tx.execute("DELETE FROM runs WHERE id = $1", params![self.head.id])?;
        tally::replace(tx, &self.user_id, Some((self.saved.status, self.saved.bytes)), None)?;
        tally::forget_if_empty(tx, &self.user_id)
    }

    fn write_progress(&self, tx: &mut Tx) -> Result<()> {
        let updated_at = tx.now_micros()?.max(self.created_at);
        let sql =
            "UPDATE runs SET is_accepted = $2, fence = $3, journal_end = $4, released_by = $5,
                       crashes = $6, can_continue = $7, last_command = $8, last_request = $9,
                       open_requests = $10, bytes = $11, usage = $12, updated_at = $13
                   WHERE id = $1";
        let values = params![
            self.head.id,
            self.head.is_accepted,
            self.head.fence,
            self.head.journal_end,
            self.released_by,
            self.crashes,
            self.can_continue,
            self.last_command,
            self.last_request,
            self.open_requests,
            self.bytes,
            self.usage,
            updated_at
        ];
        tx.execute(sql, values).map(drop)
    }

    fn write_standing(&self, tx: &mut Tx) -> Result<()> {
        let it = &self.standing;
        let (is_urgent, needs_a_node) =
            (it.has_begun || it.is_stopping, self.needed_nodes().next().is_some());
        let sql = "UPDATE runs SET status = $2, place = $3, node = $4, tie = $5, tie_node = $6,
                       has_begun = $7, is_stopping = $8, wake_at = $9, ended_at = $10,
                       is_urgent = $11, needs_a_node = $12
                   WHERE id = $1";
        let values = params![
            self.head.id,
            self.head.status,
            it.place,
            it.node,
            it.tie,
            it.tie_node,
            it.has_begun,
            it.is_stopping,
            it.wake_at,
            it.ended_at,
            is_urgent,
            needs_a_node
        ];
        tx.execute(sql, values).map(drop)
    }
}

impl Saved {
    fn of(head: &RunHead, standing: &Standing, last_request: u64, bytes: u64) -> Self {
        let (status, is_accepted) = (head.status, head.is_accepted);
        Self { standing: standing.clone(), status, is_accepted, last_request, bytes }
    }
}

impl FromRow for RunRow {
    fn from_row(row: &mut Row) -> Result<Self> {
        let (head, standing, last_request, bytes) = row.take()?;
        Ok(Self {
            saved: Saved::of(&head, &standing, last_request, bytes),
            head,
            standing,
            last_request,
            bytes,
            user_id: row.take()?,
            created_at: row.take()?,
            released_by: row.take()?,
            crashes: row.take()?,
            can_continue: row.take()?,
            last_command: row.take()?,
            open_requests: row.take()?,
            usage: row.take()?,
        })
    }
}

impl FromRow for Standing {
    fn from_row(row: &mut Row) -> Result<Self> {
        let (place, node, tie, tie_node, has_begun, is_stopping, wake_at, ended_at) = row.take()?;
        Ok(Self { place, node, tie, tie_node, has_begun, is_stopping, wake_at, ended_at })
    }
}

impl FromRow for RunHead {
    fn from_row(row: &mut Row) -> Result<Self> {
        let (id, profile, scope, storage, thread_id) = row.take()?;
        let (is_chat, is_accepted, status, fence, journal_end) = row.take()?;
        Ok(Self {
            id,
            profile,
            scope,
            storage,
            thread_id,
            is_chat,
            is_accepted,
            status,
            fence,
            journal_end,
        })
    }
}

/// Stores an enum as a word.
macro_rules! words {
    ($kind:ty: $($variant:ident = $word:literal),*) => {
        impl ToValue for $kind {
            fn to_value(&self) -> Value<'_> {
                Value::Text(match self { $(Self::$variant => $word),* })
            }
        }

        impl FromRow for $kind {
            fn from_row(row: &mut Row) -> Result<Self> {
                match row.take::<String>()?.as_str() {
                    $($word => Ok(Self::$variant),)*
                    _ => Err(damaged(concat!("a run has an unknown ", stringify!($kind)))),
                }
            }
        }
    };
}
words!(Place: Behind = "behind", Ready = "ready", Claimed = "claimed", Asleep = "asleep", Ended = "ended");
words!(Release: Sleep = "sleep", HandOn = "hand_on", End = "end");
words!(Tie: Always = "always", UnlessWaiting = "unless_waiting");
words!(RunStatus: Queued = "queued", Running = "running", Waiting = "waiting",
    Completed = "completed", Failed = "failed", Cancelled = "cancelled");
