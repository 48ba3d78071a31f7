//! Writes a run's records, and keeps the counts that its result needs.

use std::time::Duration;

use jangate_protocol::PROTOCOL_VERSION;
use jangate_protocol::event::{Cost, Event, Usage};
use jangate_protocol::gateway::{Notice, NoticeKind};
use jangate_protocol::json::Unparsed;
use jangate_protocol::rpc::{FailureKind, StopReason, TurnCompleted};
use jangate_protocol::runs::{RunFailure, RunStatus};
use jangate_protocol::stream_json::{self, RunError, RunResult, without_reasoning};
use jangate_protocol::tools::ToolSpec;

use super::{Answered, Entry, Failure, Note, Opened, Outcome, Record, Settled};

/// The code of the error event, and the kind of the notice, that end a turn at its step limit.
const MAX_STEPS: &str = "max_steps";
const INVALID_OUTPUT: &str = "invalid_output";

pub struct Recorder {
    result: RunResult,
    finish_reason: Option<String>,
    backup_thread_id: Option<String>,
    is_out_of_steps: bool,
    needs_call: bool,
    /// Why the lease is interrupting the turn.
    limit_reached: Option<Failure>,
}

/// A run's last records, and what they say.
pub struct Ended {
    pub records: Vec<Record>,
    pub status: RunStatus,
    pub result: String,
    pub output: Option<Unparsed>,
    pub error: Option<RunFailure>,
}

impl Default for Recorder {
    fn default() -> Self {
        let (finish_reason, backup_thread_id, is_out_of_steps, limit_reached) = Default::default();
        let (result, needs_call) = (RunResult::new(), false);
        Self { result, finish_reason, backup_thread_id, is_out_of_steps, needs_call, limit_reached }
    }
}

impl Recorder {
    /// Catches up with a record that an earlier recorder of the run wrote.
    pub fn restore(&mut self, entry: &Entry) {
        match entry {
            Entry::Note(Note::Opened(opened)) => self.note_opened(opened),
            Entry::Event(event) => self.count(event),
            Entry::Note(_) | Entry::Other => {}
        }
    }

    fn note_opened(&mut self, opened: &Opened) {
        self.result.model.clone_from(&opened.model);
        self.result.session_id.clone_from(&opened.thread_id);
        self.backup_thread_id.clone_from(&opened.backup_thread_id);
        self.needs_call = opened.handover.is_some_and(|it| it.needs_call);
    }

    fn count(&mut self, event: &Event) {
        self.result.count(event);
        match event {
            Event::Done { stop_reason, .. } => self.finish_reason = Some(stop_reason.clone()),
            Event::Error { code, .. } => self.is_out_of_steps |= code == MAX_STEPS,
            _ => {}
        }
    }

    pub fn usage(&self) -> Usage {
        self.result.usage
    }

    pub fn set_cost(&mut self, cost: Option<Cost>) {
        self.result.usage.cost = cost;
    }

    /// The size of the answer so far.
    pub fn text_bytes(&self) -> usize {
        self.result.result.len()
    }

    pub fn open(
        &mut self,
        opened: Opened,
        session_id: String,
        tool_specs: Vec<ToolSpec>,
    ) -> [Record; 2] {
        self.note_opened(&opened);
        let init = Record::of(&stream_json::Record::Init {
            protocol_version: PROTOCOL_VERSION,
            session_id,
            model: opened.model.clone(),
            cwd: None,
            tools: opened.tools.clone(),
            tool_specs,
            input_kinds: Vec::new(),
            input_content_parts: None,
        });
        [Record::note(&Note::Opened(opened)), init]
    }

    /// `None` for an event that a journal leaves out.
    pub fn event(&mut self, event: &Event) -> Option<Record> {
        // A turn that is continued after its end sends `done` again.
        let is_repeat = matches!(event, Event::Done { .. }) && self.finish_reason.is_some();
        self.count(event);
        let inner = if let Event::Subagent { event, .. } = event { event } else { event };
        // The turn's error is written by `end`, so that it comes just before the result.
        let is_left_out = is_repeat
            || matches!(event, Event::Error { .. })
            || matches!(
                inner,
                Event::MessagesUpdated { .. } | Event::Checkpoint(_) | Event::Unknown
            );
        (!is_left_out).then(|| Record::of(event))
    }

    pub fn notice(&mut self, Notice { kind, message }: Notice) -> Record {
        // The turn goes on after these.
        if !matches!(kind, NoticeKind::TokenExpiring | NoticeKind::ToolTimeout) {
            self.is_out_of_steps |= kind == NoticeKind::MaxSteps;
            let kind = serde_json::json!(kind).as_str().map(String::from);
            self.limit_reached = Some(Failure { kind, ..Failure::new(&message) });
        }
        Record::of(&Event::Notice { text: message })
    }

    pub fn answered(answered: Answered) -> Vec<Record> {
        let shown = |Settled { request_id, decision }: &Settled| {
            let (request_id, decision) = (request_id.clone(), (*decision)?);
            Some(Record::of(&stream_json::Record::PermissionDecision { request_id, decision }))
        };
        let decisions: Vec<_> = answered.requests.iter().filter_map(shown).collect();
        [vec![Record::note(&Note::Answered(answered))], decisions].concat()
    }

    /// Gives back a steer that the turn never took.
    pub fn unused_steer(input: String, why: &str) -> Record {
        let message = format!("this steer was not used: {why}");
        Record::of(&stream_json::Record::InputError { message, line: input, line_truncated: false })
    }

    /// `asked` is the outcome that the run was stopped with, if it was.
    pub fn outcome(&self, completed: TurnCompleted, asked: Option<&Outcome>) -> Outcome {
        match completed.stop_reason {
            StopReason::Completed if self.needs_call => Outcome::Failed(Failure::of_kind(
                INVALID_OUTPUT,
                "the model answered without the call that tool_choice asks for",
            )),
            StopReason::Completed => Outcome::Completed {
                finish_reason: self.finish_reason.clone().unwrap_or_else(|| "stop".into()),
                usage: self.result.usage,
                backup_thread_id: completed.backup_thread_id.or(self.backup_thread_id.clone()),
                output: completed.output,
                calls: Vec::new(),
            },
            StopReason::Interrupted => (asked.cloned())
                .or(self.limit_reached.clone().map(Outcome::Failed))
                .unwrap_or_else(Outcome::cancelled),
            StopReason::Error => Outcome::Failed(Failure {
                kind: self
                    .is_out_of_steps
                    .then(|| MAX_STEPS.into())
                    .or(completed.kind.map(FailureKind::name)),
                message: completed.error.unwrap_or_else(|| "the turn failed".into()),
                is_upstream: true,
            }),
        }
    }

    pub fn end(&self, outcome: Outcome, took: Duration) -> Ended {
        let mut records = vec![Record::note(&Note::Ended(outcome.clone()))];
        let (status, stop_reason, output, failure) = match outcome {
            Outcome::Completed { finish_reason, output, .. } => {
                (RunStatus::Completed, finish_reason, output, None)
            }
            Outcome::Stopped(why) => (RunStatus::Cancelled, "error".into(), None, Some(why)),
            Outcome::Failed(why) => (RunStatus::Failed, "error".into(), None, Some(why)),
        };
        records.extend(failure.iter().map(|it| Record::of(&Event::error(&it.message))));
        let result = RunResult { output: output.clone(), ..self.result.clone() };
        records.push(Record::of(&result.finish(&stop_reason, failure.clone().map(coded), took)));
        let error = failure.map(|Failure { kind, message, .. }| RunFailure {
            kind: kind.unwrap_or_else(|| "error".into()),
            message,
        });
        let result = without_reasoning(&self.result.result).to_owned();
        Ended { records, status, result, output, error }
    }
}

fn coded(Failure { kind, message, is_upstream }: Failure) -> RunError {
    let code = match kind.as_deref() {
        Some(code @ (MAX_STEPS | INVALID_OUTPUT)) => code,
        _ if is_upstream => "upstream_error",
        _ => "error",
    };
    RunError { code: code.into(), kind, message }
}
