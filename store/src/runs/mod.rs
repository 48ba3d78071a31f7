//! Runs, with their journals, checkpoints, open requests and commands.
//!
//! An open run is in one of four places:
//!
//! | Place | Until |
//! | --- | --- |
//! | Behind another run of its thread | All earlier ones have ended, or it is told to stop |
//! | Ready | A node claims it |
//! | Claimed, under a fencing number | That node releases or ends it, or is gone |
//! | Asleep | It gets a command, or its time is up |
//!
//! Its status is `waiting` while it has an unanswered request, else `running` while it is claimed,
//! else `queued`. Texts that are called opaque are the gateway's, and are never parsed here.

mod types;

use std::sync::Arc;
use std::time::Duration;

use jangate_protocol::gateway::Owner;
use jangate_protocol::runs::RunStatus;

pub use self::types::*;
use crate::{Error, Store};

impl Store {
    /// Admits a run, or says why not. It checks the key, the firing, the thread and the caps, in that order.
    pub async fn create_run(&self, run: NewRun) -> Result<Created, Error> {
        todo!()
    }

    /// Deletes a run that was never accepted, which frees its key and lets the next run of its thread go.
    pub async fn discard_run(&self, id: &str) -> Result<(), Error> {
        todo!()
    }

    /// The run that has this key, if that is open or ended less than [`KEY_LIFE`] ago.
    pub async fn run_of_key(&self, owner: &Owner, name: &str) -> Result<Option<KeyedRun>, Error> {
        todo!()
    }

    /// `None` if it is unknown, another user's or not yet accepted.
    pub async fn run(&self, owner: &Owner, id: &str) -> Result<Option<StoredRun>, Error> {
        todo!()
    }

    /// The same without its texts, which can be large.
    pub async fn run_head(&self, owner: &Owner, id: &str) -> Result<Option<RunHead>, Error> {
        todo!()
    }

    /// Accepted runs, newest first, and whether there are more. A page ends early after about 4 MiB.
    pub async fn list_runs(&self, query: RunQuery) -> Result<(Vec<StoredRun>, bool), Error> {
        todo!()
    }

    /// The thread's open runs, oldest first, accepted or not. Without a storage, those of every storage.
    pub async fn open_runs_of_thread(
        &self,
        owner: &Owner,
        storage: Option<&str>,
        thread_id: &str,
    ) -> Result<Vec<RunHead>, Error> {
        todo!()
    }

    /// Adds a command to an open run, and makes the run ready if it is asleep.
    pub async fn add_command(&self, id: &str, command: NewCommand) -> Result<Commanded, Error> {
        todo!()
    }

    /// The commands after this number that have not been absorbed, in order.
    pub async fn commands(&self, id: &str, after: u64) -> Result<Vec<StoredCommand>, Error> {
        todo!()
    }

    /// The first ready run of each of up to `limit` users: an urgent one, or else their oldest.
    /// Users are taken in the order of [`Owner::digest`], from the one after `after` and round again.
    /// The cost does not grow with the number of runs.
    pub async fn ready_runs(&self, after: &str, limit: usize) -> Result<Vec<ReadyRun>, Error> {
        todo!()
    }

    /// Takes a ready run under a new fencing number. `None` if it is not ready.
    pub async fn claim_run(&self, id: &str, node: &str) -> Result<Option<Claimed>, Error> {
        todo!()
    }

    /// Stores all of it or none. Sending it again after an error does no harm, even if the first took effect.
    pub async fn commit_run(&self, commit: Arc<Commit>) -> Result<Committed, Error> {
        todo!()
    }

    /// The pieces that have a record after this position, in order. It stops after about `max_bytes`.
    /// `None` if the run is gone.
    pub async fn journal(
        &self,
        id: &str,
        after: u64,
        max_bytes: usize,
    ) -> Result<Option<JournalPage>, Error> {
        todo!()
    }

    /// The texts of the checkpoints after the first `skip`, in order. It stops after about `max_bytes`.
    pub async fn checkpoints(
        &self,
        id: &str,
        skip: u64,
        max_bytes: usize,
    ) -> Result<Vec<String>, Error> {
        todo!()
    }

    /// [`Begun::history`], while the run is open.
    pub async fn run_history(&self, id: &str) -> Result<Option<String>, Error> {
        todo!()
    }

    /// Takes over from every node but `node`. Runs that they had claimed, or that are tied to them with
    /// [`Tie::Always`] or while not waiting, count a crash and become ready. Those never accepted are deleted.
    /// Returns how many became ready.
    pub async fn recover_runs(&self, node: &str) -> Result<u64, Error> {
        todo!()
    }

    /// Makes ready the runs whose sleep is over, and says whether there were any. It writes nothing if not.
    pub async fn wake_runs(&self) -> Result<bool, Error> {
        todo!()
    }

    /// The grants of up to `limit` open runs that are not stopping, in the order of their ids from `after` on.
    pub async fn open_grants(&self, after: &str, limit: usize) -> Result<Vec<OpenGrant>, Error> {
        todo!()
    }

    /// Deletes all that is stored of the thread's runs, open or ended, and returns the open ones' ids.
    /// Their claimers' next commits are [`Committed::Fenced`].
    pub async fn delete_runs_of_thread(
        &self,
        owner: &Owner,
        storage: &str,
        thread_id: &str,
    ) -> Result<Vec<String>, Error> {
        todo!()
    }

    /// Deletes a bounded batch of ended runs: those older than `retention`, and then the oldest while the
    /// store has more than `max_bytes`. Says whether there may be more. It writes nothing if there are none.
    pub async fn forget_runs(
        &self,
        retention: Duration,
        max_bytes: Option<u64>,
    ) -> Result<bool, Error> {
        todo!()
    }

    /// How many runs are queued, running and waiting.
    pub async fn count_open_runs(&self) -> Result<Vec<(RunStatus, u64)>, Error> {
        todo!()
    }
}
