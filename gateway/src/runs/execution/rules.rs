//! What a claimed run does next: what it records, sends to its child and commits, and when it leaves. No I/O.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use bytes::Bytes;
use jangate_adapters::run::{
    Answered, Command, Ended, Entry, Failure, Note, Outcome, Record, Recorder, Reply,
};
use jangate_client::Error;
use jangate_protocol::checkpoints::Checkpoint;
use jangate_protocol::event::Event;
use jangate_protocol::gateway::{ErrorKind, Notice, NoticeKind};
use jangate_protocol::rpc::ToolRespondParams;
use jangate_store::runs::{Begun, Caps, Commit, Next};

use super::handover::OpenCalls;
use super::journal::Journal;
use super::new_turn::Beginning;
use super::requests::{Asked, Overdue, Requests, TOOL_TIMED_OUT, Timeouts, request_of};
use crate::runs::error::has_kind;

/// A run that writes more is stopped.
const MAX_JOURNAL_BYTES: usize = 32 * 1024 * 1024;
/// Text is stored this often, or once there is this much.
const COMMIT_INTERVAL: Duration = Duration::from_secs(1);
const COMMIT_BYTES: usize = 1024 * 1024;
/// Requests that are made together should be listed together.
const MORE_REQUESTS_WAIT: Duration = Duration::from_millis(10);

/// What to send to the child.
#[derive(Debug)]
pub(super) enum Action {
    Reply(Reply),
    Steer { command: u64, input: String },
    Interrupt,
    ConfirmCheckpoint(u64),
}

/// What the next commit has, beside its records.
#[derive(Default, Clone)]
struct Unstored {
    begun: Option<Begun>,
    checkpoint: Option<(u64, Bytes)>,
    asked: Vec<(String, String)>,
    withdrawn: Vec<String>,
    absorbed: Vec<u64>,
    made_progress: bool,
}

struct Steer {
    command: u64,
    input: String,
    is_accepted: bool,
}

pub(super) struct Rules {
    pub(super) recorder: Recorder,
    pub(super) journal: Journal,
    pub(super) requests: Requests,
    /// Only if the run ends with its client's calls, and does not wait for their results.
    open_calls: Option<OpenCalls>,
    pub(super) timeouts: Timeouts,
    pub(super) actions: VecDeque<Action>,
    /// The turn sends checkpoints, so nothing of it is stored before the first.
    pub(super) has_checkpoints: bool,
    /// The newest checkpoint of this claim, without its text, and whether it is stored.
    checkpoint: Option<(Checkpoint<Bytes>, bool)>,
    /// Those that no stored checkpoint has, in order, and how many came before them.
    steers: VecDeque<Steer>,
    absorbed_steers: u64,
    pub(super) last_command: u64,
    last_journaled_command: u64,
    /// The outcome that the run was told to stop with.
    pub(super) stop: Option<Outcome>,
    /// The store has a stop, or is being given one.
    is_stop_stored: bool,
    unstored: Unstored,
    commit_due: Option<Instant>,
    /// A new step has begun, or the model or a tool has answered, since the run was claimed.
    has_advanced: bool,
}

impl Rules {
    pub(super) fn new(fence: u64, requests: Requests, timeouts: Timeouts) -> Self {
        Self {
            recorder: Recorder::default(),
            journal: Journal::new(fence),
            requests,
            open_calls: None,
            timeouts,
            actions: VecDeque::new(),
            has_checkpoints: false,
            checkpoint: None,
            steers: VecDeque::new(),
            absorbed_steers: 0,
            last_command: 0,
            last_journaled_command: 0,
            stop: None,
            is_stop_stored: false,
            unstored: Unstored::default(),
            commit_due: None,
            has_advanced: false,
        }
    }

    /// Catches up with a record of an earlier claim.
    pub(super) fn restore(&mut self, record: &Record) {
        self.journal.bytes += record.line().len();
        let entry = record.entry();
        self.recorder.restore(&entry);
        match entry {
            Entry::Note(Note::Opened(opened)) => {
                self.open_calls = OpenCalls::of(&opened);
                self.requests.set_client_tools(opened.client_tools)
            }
            Entry::Note(Note::Answered(Answered { command: Some(number), .. })) => {
                self.last_journaled_command = number;
            }
            Entry::Note(Note::Steered) => self.absorbed_steers += 1,
            Entry::Event(event) => {
                self.open_calls.iter_mut().for_each(|it| it.see(&event));
                self.requests.restore(unwrapped(&event));
            }
            Entry::Note(_) | Entry::Other => {}
        }
    }

    /// The runtime has accepted the run's turn.
    pub(super) fn begin(&mut self, beginning: Beginning, now: Instant) {
        let Beginning { opened, session_id, tool_specs, approve, begun } = beginning;
        self.requests.set_approve(approve);
        self.requests.set_client_tools(opened.client_tools.clone());
        self.open_calls = OpenCalls::of(&opened);
        for record in self.recorder.open(opened, session_id, tool_specs) {
            self.journal.append_once_stored(record);
        }
        self.unstored.begun = Some(begun);
        self.commit_by(now);
    }

    /// A new child has gone on with the turn, in which these requests are open.
    pub(super) fn continued(&mut self, pending: Vec<Event>, now: Instant) {
        // These go first, so that even a turn that is stopping saves them, and so that a denial holds
        // for a tool that has since become trusted.
        for reply in self.requests.continued().into_iter().rev() {
            self.actions.push_front(Action::Reply(reply));
        }
        // Only steers go before them, or the model could be asked before one that was waiting has arrived.
        self.actions.make_contiguous().sort_by_key(|it| !matches!(it, Action::Steer { .. }));
        // An open approval comes again as an event.
        let calls = pending.into_iter().filter(|it| matches!(it, Event::ToolRequest(_)));
        calls.for_each(|call| self.event(call, now));
    }

    /// Whether the turn has begun, and a crash now would leave no trace of that.
    pub(super) fn lacks_first_checkpoint(&self) -> bool {
        self.has_checkpoints && self.unstored.begun.is_some() && self.checkpoint.is_none()
    }

    /// Drops such a turn, so that the run can begin again.
    pub(super) fn forget_beginning(&mut self, fence: u64) {
        (self.journal, self.unstored, self.recorder) =
            (Journal::new(fence), Unstored::default(), Recorder::default());
    }

    pub(super) fn commit_by(&mut self, time: Instant) {
        self.commit_due = Some(self.commit_due.map_or(time, |due| due.min(time)));
    }

    fn append(&mut self, records: impl IntoIterator<Item = Record>, now: Instant) {
        records.into_iter().for_each(|record| self.journal.append(record));
        let is_large = self.journal.unstored_bytes >= COMMIT_BYTES;
        self.commit_by(if is_large { now } else { now + COMMIT_INTERVAL });
        if self.journal.bytes > MAX_JOURNAL_BYTES {
            let why = format!("the turn's output is over {MAX_JOURNAL_BYTES} bytes");
            self.stop(Outcome::Failed(Failure::new(why)));
        }
    }

    /// So much waits for the store that the child should not be read.
    pub(super) fn is_backed_up(&self) -> bool {
        self.journal.unstored_bytes >= COMMIT_BYTES && !self.lacks_first_checkpoint()
    }

    pub(super) fn event(&mut self, event: Event, now: Instant) {
        if self.journal.bytes > MAX_JOURNAL_BYTES || self.keeps_for_handover(&event, now) {
            return;
        }
        let inner = unwrapped(&event);
        let asked = self.requests.ask(inner, now);
        if let Some(Asked::Again(reply)) = asked {
            return self.reply(reply);
        }
        let Some(record) = self.recorder.event(&event) else { return };
        match (asked, inner) {
            (Some(Asked::OfClient), _) => return self.ask_client(inner, record, now),
            (Some(Asked::OfGateway(reply)), _) if self.stop.is_none() => {
                self.append([record], now);
                self.note_own_answer(&reply, now);
                return self.reply([reply]);
            }
            (_, Event::ToolRequestCancelled { request_id, .. }) => self.withdraw(request_id, now),
            // A step that is asked for again has no new `step` event.
            (_, Event::Step { .. } | Event::ToolCall { .. } | Event::ToolResult { .. }) => {
                self.has_advanced = true
            }
            _ => {}
        }
        self.append([record], now);
    }

    /// True for a request that the client is not asked, since the run ends with its call.
    fn keeps_for_handover(&mut self, event: &Event, now: Instant) -> bool {
        let Some(calls) = &mut self.open_calls else { return false };
        calls.see(event);
        let request = match unwrapped(event) {
            Event::ToolRequest(request) if calls.is_for_caller(request) => Some(request),
            _ => None,
        };
        match request {
            // The result would come in a later run, which does not have this subagent.
            Some(request) if request.run_id.is_some() => {
                let why = "only the main agent can call this tool";
                self.reply([Reply::Tool(ToolRespondParams::error(&request.request_id, why))]);
                return true;
            }
            Some(request) => calls.ask(request, now),
            None => {}
        }
        if calls.are_ready() {
            self.hand_over();
        }
        request.is_some()
    }

    fn hand_over(&mut self) {
        if let Some(calls) = self.open_calls.as_mut().map(OpenCalls::take) {
            self.stop(Outcome::handed_over(calls, self.recorder.usage()));
        }
    }

    /// For a runtime that asks for one call at a time.
    fn handover_due(&self) -> Option<Instant> {
        self.open_calls.as_ref()?.since?.checked_add(self.timeouts.answer.0)
    }

    pub(super) fn notice(&mut self, notice: Notice, now: Instant) {
        let record = self.recorder.notice(notice);
        self.append([record], now);
    }

    fn ask_client(&mut self, request: &Event, record: Record, now: Instant) {
        let id = request_of(request).map_or("", |(id, _)| id).to_owned();
        if self.stop.is_some() {
            self.requests.withdraw(&id);
            return;
        }
        // A viewer can answer as soon as it sees the request, so the store has to know of it first.
        self.journal.append_once_stored(record);
        self.unstored
            .asked
            .push((id, serde_json::to_string(request).expect("events have string keys")));
        let pending = self.checkpoint.as_ref().map(|(checkpoint, _)| &checkpoint.pending);
        let has_all = pending.is_some_and(|ids| self.requests.are_all_journaled(ids));
        self.commit_by(if has_all { now } else { now + MORE_REQUESTS_WAIT });
    }

    fn note_own_answer(&mut self, reply: &Reply, now: Instant) {
        let answered =
            Answered { command: None, requests: vec![reply.settled()], marks: Vec::new() };
        self.append(Recorder::answered(answered), now);
    }

    /// A run that is stopping must not let another call go ahead.
    fn reply(&mut self, replies: impl IntoIterator<Item = Reply>) {
        if self.stop.is_none() {
            self.actions.extend(replies.into_iter().map(Action::Reply));
        }
    }

    fn withdraw(&mut self, id: &str, now: Instant) {
        if self.requests.withdraw(id) {
            self.unstored.withdrawn.push(id.into());
            self.commit_by(now);
        }
    }

    pub(super) fn checkpoint(&mut self, mut checkpoint: Checkpoint<Bytes>, now: Instant) {
        self.unstored.absorbed.extend(self.requests.absorb(&checkpoint.pending));
        // No event says that a stopped subagent's prompt is over, or that the lease has answered one.
        for id in self.requests.open_but_not(&checkpoint.pending) {
            self.withdraw(&id, now);
        }
        while self.absorbed_steers < checkpoint.steers && !self.steers.is_empty() {
            self.absorb_steer(0, now);
        }
        // A wait whose answer is at hand is no progress: it may be that answer which kills the child.
        let waits_for_client =
            checkpoint.waiting && self.requests.are_all_open(&checkpoint.pending);
        self.unstored.made_progress |= self.has_advanced || waits_for_client;
        self.unstored.checkpoint =
            Some((checkpoint.sequence, std::mem::take(&mut checkpoint.data)));
        self.checkpoint = Some((checkpoint, false));
        self.commit_by(now);
    }

    fn absorb_steer(&mut self, index: usize, now: Instant) {
        self.unstored.absorbed.extend(self.steers.remove(index).map(|steer| steer.command));
        self.absorbed_steers += 1;
        self.append([Record::note(&Note::Steered)], now);
    }

    pub(super) fn command(&mut self, number: u64, command: Command, now: Instant) {
        self.last_command = number;
        match command {
            Command::Answer { mut replies, marks } => {
                // One of these has just timed out.
                replies.retain(|reply| !self.requests.has_replied(reply.request_id()));
                if number > self.last_journaled_command && !replies.is_empty() {
                    let requests = replies.iter().map(Reply::settled).collect();
                    self.append(
                        Recorder::answered(Answered { command: Some(number), requests, marks }),
                        now,
                    );
                }
                let replies = self.requests.answer(number, replies);
                self.reply(replies);
            }
            Command::Steer(input) => {
                self.actions.push_back(Action::Steer { command: number, input: input.clone() });
                self.steers.push_back(Steer { command: number, input, is_accepted: false });
            }
            Command::Stop(outcome) => {
                self.is_stop_stored = true;
                self.stop(outcome);
            }
        }
    }

    /// Takes the child's answer to a steer.
    pub(super) fn steer_judged(&mut self, command: u64, verdict: Result<(), Error>, now: Instant) {
        let Some(index) = self.steers.iter().position(|steer| steer.command == command) else {
            return;
        };
        match verdict {
            Ok(()) if self.has_checkpoints => self.steers[index].is_accepted = true,
            Ok(()) => self.absorb_steer(index, now),
            // The lease has answered for a child that is gone, so the run's next claim sends it again.
            Err(why)
                if [ErrorKind::RuntimeExited, ErrorKind::Draining]
                    .iter()
                    .any(|it| has_kind(&why, it.as_str())) => {}
            Err(why) => {
                let why = why.to_string();
                self.unstored.absorbed.push(command);
                let unused =
                    self.steers.remove(index).map(|it| Recorder::unused_steer(it.input, &why));
                self.append(unused, now);
            }
        }
    }

    /// The first reason wins.
    pub(super) fn stop(&mut self, outcome: Outcome) {
        if self.stop.is_none() {
            self.stop = Some(outcome);
            self.unstored.withdrawn.extend(self.requests.withdraw_all());
            // An approval that has yet to be sent would start its call. Other answers are kept.
            self.actions.retain(|it| !matches!(it, Action::Reply(reply) if reply.is_approval()));
            self.actions.push_back(Action::Interrupt);
        }
    }

    /// A stop that this claim has decided on, once.
    pub(super) fn take_unstored_stop(&mut self) -> Option<Outcome> {
        self.stop.clone().filter(|_| !std::mem::replace(&mut self.is_stop_stored, true))
    }

    /// Deals with the requests whose time is up.
    pub(super) fn tick(&mut self, now: Instant) {
        if self.handover_due().is_some_and(|due| due <= now) {
            self.hand_over();
        }
        while let Some((_, overdue)) =
            self.requests.next_overdue(self.timeouts).filter(|it| it.0 <= now)
        {
            match overdue {
                Overdue::ToolCall(id) => {
                    let message = format!("{id} ran past limits.tool_timeout");
                    self.notice(Notice { kind: NoticeKind::ToolTimeout, message }, now);
                    self.withdraw(&id, now);
                    let reply = Reply::Tool(ToolRespondParams::error(&id, TOOL_TIMED_OUT));
                    self.note_own_answer(&reply, now);
                    let replies = self.requests.deliver(vec![reply]);
                    self.reply(replies);
                }
                Overdue::Answer(id) => {
                    let message = format!("{id} had no answer within {}", self.timeouts.answer.1);
                    let failure = Failure::of_kind("answer_timeout", &message);
                    self.notice(Notice { kind: NoticeKind::AnswerTimeout, message }, now);
                    self.stop(Outcome::Failed(failure));
                }
            }
        }
    }

    pub(super) fn next_timeout(&self) -> Option<Instant> {
        self.requests.next_overdue(self.timeouts).map(|(due, _)| due).or(self.handover_due())
    }

    pub(super) fn commit_due(&self) -> Option<Instant> {
        self.commit_due.filter(|_| !self.lacks_first_checkpoint())
    }

    pub(super) fn take_commit(&mut self, id: &str, fence: u64, caps: Caps, next: Next) -> Commit {
        self.commit_due = None;
        let (piece, unstored) = (self.journal.take_piece(), std::mem::take(&mut self.unstored));
        Commit { piece, ..self.commit_of(unstored, id, fence, caps, next) }
    }

    /// The last records, with any steers that were never used. This takes nothing, since the store
    /// refuses to end a run that has a new command.
    pub(super) fn ending(&self, outcome: Outcome, took: Duration) -> Ended {
        let unused = self.steers.iter().filter(|steer| !steer.is_accepted);
        let unused =
            unused.map(|it| Recorder::unused_steer(it.input.clone(), "the run ended first"));
        let mut ended = self.recorder.end(outcome, took);
        ended.records.splice(..0, unused);
        ended
    }

    pub(super) fn last_commit(
        &self,
        id: &str,
        fence: u64,
        caps: Caps,
        last: &[Record],
        next: Next,
    ) -> Commit {
        Commit {
            piece: self.journal.piece(last),
            ..self.commit_of(self.unstored.clone(), id, fence, caps, next)
        }
    }

    fn commit_of(
        &self,
        unstored: Unstored,
        id: &str,
        fence: u64,
        caps: Caps,
        next: Next,
    ) -> Commit {
        let Unstored { begun, checkpoint, asked, withdrawn, absorbed, made_progress } = unstored;
        let (id, usage) = (id.into(), self.recorder.usage());
        Commit {
            id,
            fence,
            begun,
            piece: None,
            checkpoint,
            asked,
            withdrawn,
            absorbed,
            made_progress,
            usage,
            caps,
            next,
        }
    }

    /// With `wants_pause`, a checkpoint at which the turn can rest is not confirmed, and this returns true.
    pub(super) fn committed(&mut self, commit: &Commit, wants_pause: bool) -> bool {
        self.journal.stored = commit.piece.as_ref().map_or(self.journal.stored, |piece| piece.last);
        let Some((checkpoint, is_stored)) =
            self.checkpoint.as_mut().filter(|_| commit.checkpoint.is_some())
        else {
            return false;
        };
        *is_stored = true;
        let can_rest = checkpoint.pausable && checkpoint.pending.is_empty() && self.stop.is_none();
        if !(wants_pause && can_rest) {
            self.actions.push_back(Action::ConfirmCheckpoint(checkpoint.sequence));
        }
        wants_pause && can_rest
    }

    /// The child waits for a checkpoint to be stored.
    pub(super) fn is_checkpoint_open(&self) -> bool {
        matches!(self.checkpoint, Some((_, false)))
    }

    /// The turn waits only for the client, and loses nothing if its process ends.
    pub(super) fn can_park(&self) -> bool {
        let Some((checkpoint, true)) = &self.checkpoint else { return false };
        checkpoint.parkable
            && self.requests.any_open()
            && self.requests.are_all_open(&checkpoint.pending)
    }
}

fn unwrapped(event: &Event) -> &Event {
    if let Event::Subagent { event, .. } = event { event } else { event }
}
