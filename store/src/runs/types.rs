//! What goes into the store about a run, and what comes out.

use std::time::Duration;

use bytes::Bytes;
use jangate_protocol::event::{Cost, Usage};
use jangate_protocol::gateway::Owner;
use jangate_protocol::json::{Object, Unparsed};
use jangate_protocol::runs::{Run, RunFailure, RunStatus};

/// How long after its run's end an idempotency key still names it.
pub const KEY_LIFE: Duration = Duration::from_secs(3600);

pub struct NewRun {
    pub id: String,
    pub owner: Owner,
    pub profile: String,
    /// The profile's scope at admission.
    pub scope: Option<String>,
    pub storage: String,
    pub thread_id: Option<String>,
    pub is_chat: bool,
    /// Opaque.
    pub grant: String,
    pub metadata: Option<Object>,
    pub key: Option<RunKey>,
    pub firing: Option<Firing>,
    /// The node that admits it.
    pub node: String,
    pub tie: Option<Tie>,
    pub start: Start,
    pub caps: Caps,
}

pub enum Start {
    /// Claimed by its node under the fencing number 0, and accepted once a commit has [`Commit::begun`].
    /// It is refused if its thread has an open run.
    Now,
    /// Accepted at once. `input` is opaque.
    Queued { input: String, if_busy: IfBusy },
}

pub enum IfBusy {
    Refuse,
    Wait,
    /// Gives each open run of the thread this command to stop, and waits.
    Stop(String),
}

/// A run that is tied to a response is cancelled when that is cut, and so when its node is gone.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Tie {
    Always,
    /// Its responses end whenever it waits for an answer.
    UnlessWaiting,
}

#[derive(Clone)]
pub struct RunKey {
    pub name: String,
    /// A digest of the request. A repeat must have the same one.
    pub request: String,
}

/// Makes the run one firing of a schedule, which moves on in the same transaction.
pub struct Firing {
    pub schedule_id: String,
    /// The schedule's next time as it was read, and the one after that, in milliseconds since the Unix epoch.
    pub due_at: u64,
    pub next_at: Option<u64>,
}

/// What one user may have. 0 is no limit.
#[derive(Debug, Clone, Copy)]
pub struct Caps {
    pub open_runs: u64,
    /// All that is stored of their runs. Above it, their oldest ended runs are deleted first.
    pub bytes: u64,
    /// A run that ended more recently than this is never deleted to make room.
    pub kept_at_least: Duration,
}

pub enum Created {
    /// With the open runs that [`IfBusy::Stop`] has told to stop.
    New {
        stopped: Vec<String>,
    },
    KeyIsKnown(KeyedRun),
    /// The schedule has fired for this time already, or is paused or gone.
    NotDue,
    ThreadIsBusy,
    TooManyOpen,
    TooManyBytes,
}

pub struct KeyedRun {
    /// [`RunKey::request`].
    pub request: String,
    pub head: RunHead,
}

/// What it takes to judge a request about a run.
#[derive(Debug, Clone, PartialEq)]
pub struct RunHead {
    pub id: String,
    pub profile: String,
    pub scope: Option<String>,
    pub storage: String,
    pub thread_id: Option<String>,
    pub is_chat: bool,
    pub is_accepted: bool,
    pub status: RunStatus,
    /// The current fencing number.
    pub fence: u64,
    /// The position of its last stored record, or 0.
    pub journal_end: u64,
}

pub struct StoredRun {
    pub run: Run,
    pub owner: Owner,
    pub head: RunHead,
    /// Its place in lists, for [`RunQuery::before`].
    pub order: ListPlace,
}

/// Runs sort by when they were made, in microseconds since the Unix epoch, and then by id. No two
/// runs of one thread have the same time.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct ListPlace {
    pub created_micros: u64,
    pub id: String,
}

pub struct RunQuery {
    pub viewer: ListViewer,
    pub thread_id: Option<String>,
    pub status: Option<RunStatus>,
    pub profile: Option<String>,
    pub before: Option<ListPlace>,
    pub limit: usize,
}

pub enum ListViewer {
    /// Sees their own runs that needed no scope, or one of these.
    User { owner: Owner, scopes: Vec<String> },
    /// Sees everyone's, or one subject's, without `pending`, `result`, `output` or `metadata`.
    Operator { subject: Option<String> },
}

pub struct NewCommand {
    /// Opaque.
    pub body: String,
    pub effect: CommandEffect,
    pub caps: Caps,
}

pub enum CommandEffect {
    /// Closes these requests, all of which have to be open. It also replaces the grant, and clears the
    /// count of crashes. A tie that is not [`Tie::Always`] is replaced with `tied_to`: that node's
    /// [`Tie::UnlessWaiting`], or none.
    Answer { request_ids: Vec<String>, grant: String, tied_to: Option<String> },
    /// Wakes no run that has yet to begin, or that waits.
    Steer,
    /// Closes every request, and makes the run urgent even if it is behind another. Only the first is
    /// kept. Caps do not apply.
    Stop,
    /// The same from its claimer, which is too late once that has lost the claim with this fencing number.
    StopUnder(u64),
}

#[derive(Debug, PartialEq)]
pub enum Commanded {
    Added,
    /// This request of the run has had its answer, or was withdrawn.
    NotOpen(String),
    /// The run has never made this request.
    UnknownRequest(String),
    /// The run has ended, is stopping, or is gone.
    TooLate,
    /// Its user is over [`Caps::bytes`], or a steer finds 256 commands, or 8 MiB, that are not absorbed.
    TooMany,
}

pub struct StoredCommand {
    /// Counts the run's commands from 1.
    pub number: u64,
    pub body: String,
}

pub struct ReadyRun {
    pub id: String,
    pub owner: Owner,
    pub profile: String,
    pub scope: Option<String>,
    pub grant: String,
    /// It has a checkpoint.
    pub can_continue: bool,
    /// A commit has had [`Commit::begun`]. A run that has begun or is stopping is urgent.
    pub has_begun: bool,
    pub is_stopping: bool,
    pub reserved_by: Option<String>,
}

/// What a node watches of a run that another node may change.
#[derive(Debug, Clone, PartialEq)]
pub struct RunState {
    pub head: RunHead,
    pub claimed_by: Option<String>,
    pub last_command: u64,
}

pub struct Claimed {
    pub head: RunHead,
    pub grant: String,
    pub tie: Option<Tie>,
    /// How often its process or node was lost since it last made progress.
    pub crashes: u32,
    pub age: Duration,
    /// The queued input, until the run has begun.
    pub input: Option<String>,
    /// [`Begun::setup`].
    pub setup: Option<String>,
    pub can_continue: bool,
    pub is_stopping: bool,
    /// The unanswered requests' ids, each with how long ago it was made.
    pub requests: Vec<(String, Duration)>,
    /// As of its last commit.
    pub cost: Option<Cost>,
    /// The number of its last command, absorbed or not.
    pub last_command: u64,
}

pub struct Commit {
    pub id: String,
    pub fence: u64,
    pub begun: Option<Begun>,
    pub piece: Option<Piece>,
    /// Its sequence number and text.
    pub checkpoint: Option<(u64, Bytes)>,
    /// New requests: each id, and its event as JSON. An id that the run has had before is ignored.
    /// In a run that is stopping they are closed at once.
    pub asked: Vec<(String, String)>,
    /// Requests that need no answer any more. They may be in `asked` too.
    pub withdrawn: Vec<String>,
    /// Commands that will never be needed again.
    pub absorbed: Vec<u64>,
    /// Clears the count of crashes.
    pub made_progress: bool,
    pub usage: Usage,
    pub caps: Caps,
    pub next: Next,
}

/// The runtime has accepted the turn. This replaces the queued input.
#[derive(Clone)]
pub struct Begun {
    pub thread_id: Option<String>,
    /// Opaque: what a new process needs to go on with the run.
    pub setup: String,
    /// Opaque: what its thread lacks until it has ended.
    pub history: String,
}

pub enum Next {
    GoOn,
    /// Gives up the claim for at most this long. If there is a command after `seen_command`, the run is ready at once.
    Sleep {
        time: Duration,
        seen_command: u64,
    },
    /// Gives up the claim, and makes the run ready.
    HandOn {
        is_crash: bool,
    },
    /// Deletes its input, setup, history, checkpoints, requests and commands, and lets the thread's next
    /// run go. Nothing is stored if there is a command after `seen_command`.
    End {
        ending: Ending,
        seen_command: u64,
    },
}

pub struct Ending {
    pub status: RunStatus,
    pub result: String,
    pub output: Option<Unparsed>,
    pub error: Option<RunFailure>,
}

#[derive(Debug, PartialEq)]
pub enum Committed {
    /// `is_over_cap` says that its user has more than [`Caps::bytes`], with nothing left to delete.
    Stored {
        is_over_cap: bool,
    },
    /// The run has been claimed again, or is gone.
    Fenced,
    HasNewCommands,
}

/// Consecutive records of a journal.
#[derive(Debug, Clone, PartialEq)]
pub struct Piece {
    /// The positions of its first and last records.
    pub first: u64,
    pub last: u64,
    /// One record a line.
    pub lines: String,
}

pub struct JournalPage {
    pub pieces: Vec<Piece>,
    /// The run had ended when the pieces were read.
    pub has_ended: bool,
}

pub struct OpenGrant {
    pub id: String,
    pub profile: String,
    pub grant: String,
}
