//! The lease's one turn, from `turn/start` or `turn/continue` to `turn/completed`.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Instant;

use jangate_protocol::gateway::TurnRecord;
use serde_json::value::RawValue;

use crate::frame::RequestId;
use crate::stopwatch::earliest;
use crate::{Settings, Stopwatch};

/// Far more lines than a runtime's queue and its pipe can have held when an interrupt came.
const LINES_TO_WIND_DOWN: u64 = 8192;

/// Whether a turn has checkpoints, and whether it began in this lease.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum TurnKind {
    #[default]
    Plain,
    WithCheckpoints,
    Continued,
}

/// A `turn/start` or a `turn/continue`, as far as the lease follows it.
#[derive(Debug)]
pub(crate) struct NewTurn {
    pub(super) session_id: String,
    pub(super) kind: TurnKind,
    /// Kept only in a resumable lease, to be shown to a reloaded page.
    pub(super) input: Option<Arc<Box<RawValue>>>,
    /// The request's own step limit, if the child cannot apply it.
    pub(super) max_steps: Option<NonZeroU32>,
}

#[derive(Debug, Default)]
enum State {
    #[default]
    Free,
    /// `turn/start` has been forwarded, and not yet answered.
    Starting {
        request: RequestId,
        record: TurnRecord,
        unanswered: Stopwatch,
    },
    Running(Running),
}

#[derive(Debug)]
struct Running {
    record: TurnRecord,
    /// When the gateway will interrupt it.
    deadline: Option<Instant>,
    /// Set once the child has been asked to interrupt it.
    interrupt: Option<Interrupt>,
    /// The gateway has asked for an interrupt itself, and told the client why.
    was_stopped: bool,
    has_output: bool,
    /// The child waits until the client has stored a checkpoint.
    awaits_store: bool,
}

#[derive(Debug, Default)]
struct Interrupt {
    lines_since: u64,
    ignored: Stopwatch,
}

#[derive(Debug, Default)]
pub(super) struct TurnSlot {
    state: State,
    /// Of the active turn, if there is one.
    kind: TurnKind,
    /// The last turn to end, until another is accepted.
    last: Option<TurnRecord>,
    /// The most steps that the turn may take, with the name of the setting that says so.
    step_limit: Option<(NonZeroU32, &'static str)>,
    steps: u32,
}

impl TurnSlot {
    pub(super) fn is_free(&self) -> bool {
        matches!(self.state, State::Free)
    }

    pub(super) fn is_starting(&self) -> bool {
        matches!(self.state, State::Starting { .. })
    }

    pub(super) fn has_checkpoints(&self) -> bool {
        !self.is_free() && self.kind != TurnKind::Plain
    }

    pub(super) fn is_continued(&self) -> bool {
        !self.is_free() && self.kind == TurnKind::Continued
    }

    pub(super) fn running_session(&self) -> Option<&str> {
        self.running().map(|turn| &*turn.record.session_id)
    }

    /// Whether a turn runs that the child has not been asked to interrupt.
    pub(super) fn can_be_interrupted(&self) -> bool {
        self.running().is_some_and(|turn| turn.interrupt.is_none())
    }

    fn running(&self) -> Option<&Running> {
        if let State::Running(turn) = &self.state { Some(turn) } else { None }
    }

    fn running_mut(&mut self) -> Option<&mut Running> {
        if let State::Running(turn) = &mut self.state { Some(turn) } else { None }
    }

    /// The turn's own step limit can only lower the operator's.
    pub(super) fn start(&mut self, request: RequestId, turn: NewTurn, settings: &Settings) {
        let NewTurn { session_id, kind, input, max_steps } = turn;
        self.kind = kind;
        let limits =
            [settings.max_steps.zip(Some("limits.max_steps")), max_steps.zip(Some("maxSteps"))];
        (self.step_limit, self.steps) = (limits.into_iter().flatten().min(), 0);
        let record = TurnRecord { session_id, turn_id: None, input };
        self.state = State::Starting { request, record, unanswered: Stopwatch::default() };
    }

    /// Takes the child's answer to `turn/start`: a turn id, or `None` for a refusal.
    /// Returns the turn if it now runs.
    pub(super) fn start_answered(
        &mut self,
        answered: &RequestId,
        turn_id: Option<String>,
        deadline: Option<Instant>,
    ) -> Option<&TurnRecord> {
        let record = match &self.state {
            State::Starting { request, record, .. } if request == answered => record.clone(),
            _ => return None,
        };
        self.state = State::Free;
        let record = TurnRecord { turn_id: Some(turn_id?), ..record };
        let turn = Running {
            record,
            deadline,
            interrupt: None,
            was_stopped: false,
            has_output: false,
            awaits_store: false,
        };
        (self.state, self.last) = (State::Running(turn), None);
        self.running().map(|turn| &turn.record)
    }

    /// Frees the slot, unless the completion is of some other turn.
    pub(super) fn complete(&mut self, turn_id: &str) -> bool {
        let is_this_turn = match &self.state {
            State::Free => false,
            // It is out of order, but waiting for a second completion would hold the slot for ever.
            State::Starting { .. } => true,
            State::Running(turn) => {
                turn.record.turn_id.as_deref().is_none_or(|id| id.is_empty() || id == turn_id)
            }
        };
        if is_this_turn {
            self.last = self.abort().or(self.last.take());
        }
        is_this_turn
    }

    /// Frees the slot, and returns the turn if it was running.
    pub(super) fn abort(&mut self) -> Option<TurnRecord> {
        match std::mem::take(&mut self.state) {
            State::Running(turn) => Some(turn.record),
            State::Free | State::Starting { .. } => None,
        }
    }

    pub(super) fn note_interrupt(&mut self) {
        if let Some(turn) = self.running_mut() {
            turn.interrupt.get_or_insert_default();
        }
    }

    /// The child refused the client's interrupt, so it is not ignoring one, unless the gateway has
    /// sent its own.
    pub(super) fn forget_interrupt(&mut self) {
        if let Some(turn) = self.running_mut().filter(|turn| !turn.was_stopped) {
            turn.interrupt = None;
        }
    }

    /// The gateway wants to interrupt the turn. Returns its session the first time only.
    pub(super) fn stop(&mut self) -> Option<String> {
        let turn = self.running_mut().filter(|turn| !turn.was_stopped)?;
        turn.was_stopped = true;
        turn.interrupt.get_or_insert_default();
        Some(turn.record.session_id.clone())
    }

    pub(super) fn note_child_line(&mut self) {
        if let Some(Running { interrupt: Some(interrupt), .. }) = self.running_mut() {
            interrupt.lines_since += 1;
        }
    }

    pub(super) fn set_awaits_store(&mut self, awaits_store: bool) {
        if let Some(turn) = self.running_mut() {
            turn.awaits_store = awaits_store;
        }
    }

    /// Returns whether it is the turn's first output.
    pub(super) fn note_output(&mut self) -> bool {
        self.running_mut().is_some_and(|turn| !std::mem::replace(&mut turn.has_output, true))
    }

    /// Counts a request to the model, a subagent's too. An error says why the turn must stop.
    pub(super) fn note_step(&mut self, index: u32) -> Result<(), String> {
        self.steps = self.steps.saturating_add(1);
        // Only the step's number says how many steps earlier leases have had.
        if self.is_continued() {
            self.steps = self.steps.max(index);
        }
        match self.step_limit {
            Some((limit, name)) if self.steps > limit.get() => {
                Err(format!("the turn has made {limit} requests to the model, which is {name}"))
            }
            _ => Ok(()),
        }
    }

    /// True once for a turn that has run past its deadline.
    pub(super) fn has_timed_out(&mut self, now: Instant) -> bool {
        self.running_mut().is_some_and(|turn| turn.deadline.take_if(|due| *due <= now).is_some())
    }

    /// Gives the turn's next deadline, or an error if the child has failed to meet one.
    /// A child is not timed while the gateway is not reading its output, since that can block it.
    /// Nor is it while its checkpoint waits for the store.
    pub(super) fn check(
        &mut self,
        child_is_read: bool,
        settings: &Settings,
        now: Instant,
    ) -> Result<Option<Instant>, &'static str> {
        match &mut self.state {
            State::Free => Ok(None),
            State::Starting { unanswered, .. } => {
                let why = "the runtime did not answer turn/start";
                unanswered.check(child_is_read, settings.stall_timeout, now, why)
            }
            State::Running(Running { interrupt: None, deadline, .. }) => Ok(*deadline),
            State::Running(Running {
                interrupt: Some(interrupt), deadline, awaits_store, ..
            }) => {
                let is_at_fault =
                    !*awaits_store && (child_is_read || interrupt.lines_since > LINES_TO_WIND_DOWN);
                let why = "the runtime ignored an interrupt";
                let due =
                    interrupt.ignored.check(is_at_fault, settings.interrupt_grace, now, why)?;
                Ok(earliest([due, *deadline]))
            }
        }
    }

    pub(super) fn active(&self) -> Option<&TurnRecord> {
        match &self.state {
            State::Free => None,
            State::Starting { record, .. } | State::Running(Running { record, .. }) => Some(record),
        }
    }

    /// The last turn, while none is active.
    pub(super) fn last(&self) -> Option<&TurnRecord> {
        self.last.as_ref().filter(|_| self.is_free())
    }

    pub(super) fn forget_last(&mut self) {
        self.last = None;
    }

    /// The size of the inputs that are kept for a reloaded page.
    pub(super) fn kept_bytes(&self) -> usize {
        let inputs = self.active().into_iter().chain(&self.last).filter_map(|it| it.input.as_ref());
        inputs.map(|input| input.get().len()).sum()
    }

    pub(super) fn drop_inputs_over(&mut self, bytes: usize) {
        let active = match &mut self.state {
            State::Free => None,
            State::Starting { record, .. } | State::Running(Running { record, .. }) => Some(record),
        };
        for record in active.into_iter().chain(&mut self.last) {
            record.input.take_if(|input| input.get().len() > bytes);
        }
    }
}
