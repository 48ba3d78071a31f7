//! `agent run`: one task in one process, as text, as JSON, or as stream-json records.

mod printer;
mod records;

use std::fmt::Display;
use std::io;

use jangate_protocol::PROTOCOL_VERSION;
use jangate_protocol::content::{Content, ContentCaps};
use jangate_protocol::event::{CancelReason, Event};
use jangate_protocol::lines::Line;
use jangate_protocol::rpc::{Decision, FailureKind, ToolRespondParams};
use jangate_protocol::stream_json::{INPUT_KINDS, Input as InputRecord, Record, RunError};

pub use self::printer::Format;
use self::printer::Printer;
use self::records::InputError;
use super::input::Input;
use crate::agent::{Failure, Outcome};
use crate::session::{Ending, RunningTurn, Session};
use crate::store::Opening;

const SHORT_ID: usize = 8;
const FAILED: u8 = 1;
const OUT_OF_STEPS: u8 = 53;

pub(crate) struct Options {
    pub(crate) format: Format,
    /// Whether to read stream-json records from stdin.
    pub(crate) reads_records: bool,
    /// A run that uses more model tokens than this gets a notice, and goes on.
    pub(crate) max_session_tokens: Option<u64>,
}

/// A session whose one turn is ready to start.
pub(crate) struct Prepared {
    pub(crate) session: Session,
    pub(crate) opening: Opening,
    /// To be printed before the turn's events.
    pub(crate) notice: Option<String>,
}

/// A request that has been printed, by its id.
enum Printed {
    Approval(String),
    Call(String),
}

struct Run {
    printer: Printer,
    turn: RunningTurn,
    /// Requests that may still be open. Once stdin has ended, the run answers them itself.
    requests: Vec<Printed>,
    is_aborted: bool,
}

pub(crate) async fn run<E: Display>(
    options: Options,
    prepare: impl Future<Output = Result<Prepared, E>>,
) -> io::Result<u8> {
    let mut printer = Printer::new(options.format);
    let Prepared { mut session, opening, notice } = match prepare.await.map_err(|it| it.to_string())
    {
        Ok(prepared) => prepared,
        Err(message) => {
            let error = RunError { code: "setup_error".into(), kind: None, message };
            return printer.finish("error", Some(error)).await.map(|()| FAILED);
        }
    };
    session.agent.connect().await;
    printer.tally.model = session.agent.model().into();
    printer.record(init_record(&session, options.reads_records)).await?;
    if let Some(text) = notice {
        printer.event(Event::Notice { text }).await?;
    }

    let turn = RunningTurn::start(&session, opening, None, None);
    let mut run = Run { printer, turn, requests: Vec::new(), is_aborted: false };
    let input = options.reads_records.then(Input::stdin);
    let cut_short = tokio::select! {
        followed = run.follow(input, options.max_session_tokens) => followed.err().map(Err),
        code = super::stop_signal()? => Some(Ok(code)),
    };
    let Run { mut printer, turn, .. } = run;
    if let Some(outcome) = cut_short {
        turn.abandon().await;
        return outcome;
    }
    let ending = turn.join(Some(&mut session)).await;
    let thread = &session.conversation;
    printer.tally.session_id =
        thread.is_saved().then(|| thread.id.chars().take(SHORT_ID).collect());
    finish(printer, ending).await
}

fn init_record(session: &Session, reads_records: bool) -> Record {
    let view = session.agent.tools();
    Record::Init {
        protocol_version: PROTOCOL_VERSION,
        session_id: session.conversation.id.clone(),
        model: session.agent.model().into(),
        cwd: Some(session.agent.project()),
        tools: view.tools,
        tool_specs: view.tool_specs,
        input_kinds: if reads_records { INPUT_KINDS.map(String::from).into() } else { Vec::new() },
        input_content_parts: reads_records.then(ContentCaps::default),
    }
}

impl Run {
    /// Prints the turn's events until it has ended. The end of `input` does not abort it.
    async fn follow(
        &mut self,
        mut input: Option<Input>,
        mut max_tokens: Option<u64>,
    ) -> io::Result<()> {
        loop {
            if self.turn.events.is_empty() {
                if input.is_none() {
                    self.answer_for_absent_client().await?;
                }
                self.printer.flush().await?;
            }
            let reads = input.is_some() && !self.is_aborted;
            tokio::select! {
                event = self.turn.events.recv() => {
                    let Some(event) = event else { return Ok(()) };
                    self.requests.extend(request_in(&event));
                    self.printer.event(event).await?;
                }
                line = async { input.as_mut()?.next().await }, if reads => match (line, &input) {
                    (Some(Line::Complete(line)), _) => {
                        let reply = self.take_line(&line);
                        if let Some(record) = reply.unwrap_or_else(|why| Some(why.record(&line))) {
                            self.printer.record(record).await?;
                        }
                    }
                    (Some(Line::TooLong), Some(input)) => {
                        let record = InputError::TooLong.record(input.overlong_head());
                        self.printer.record(record).await?;
                    }
                    _ => input = None,
                },
            }
            let used = self.printer.tally.usage.total_tokens.unwrap_or(0);
            if let Some(max) = max_tokens.take_if(|max| used > *max) {
                let text =
                    format!("this run has used {used} tokens, over --max-session-tokens {max}");
                self.printer.event(Event::Notice { text }).await?;
            }
        }
    }

    /// Returns the record that confirms the line, if its kind has one.
    fn take_line(&mut self, line: &[u8]) -> Result<Option<Record>, InputError> {
        let control = &self.turn.control;
        match records::parse(line)? {
            None => {}
            Some(InputRecord::Abort) => {
                self.is_aborted = true;
                control.interrupt();
            }
            Some(InputRecord::User { text, content }) => {
                let message = text.map(Content::Text).xor(content.map(Content::Parts));
                let message = message.ok_or(InputError::TextOrContent)?;
                message.check_as_input()?;
                control.steer(message)?;
            }
            Some(InputRecord::Permission { request_id, decision }) => {
                control.decide(&request_id, decision, None)?;
                self.forget(&request_id);
                return Ok(Some(Record::PermissionDecision { request_id, decision }));
            }
            Some(InputRecord::ToolResult { request_id, content, is_error, details }) => {
                content.check_parts()?;
                let (id, details) = (request_id.clone(), details.map(Into::into));
                control.answer_call(ToolRespondParams {
                    request_id,
                    content,
                    is_error,
                    details,
                })?;
                self.forget(&id);
            }
        }
        Ok(None)
    }

    fn forget(&mut self, request_id: &str) {
        self.requests.retain(|(Printed::Approval(id) | Printed::Call(id))| id != request_id);
    }

    /// Denies each open approval, and cancels each open call.
    async fn answer_for_absent_client(&mut self) -> io::Result<()> {
        for request in std::mem::take(&mut self.requests) {
            let (decision, reason) = (Decision::Deny, CancelReason::ClientGone);
            match request {
                Printed::Approval(request_id) => {
                    if self.turn.control.decide(&request_id, decision, None).is_ok() {
                        let record = Record::PermissionDecision { request_id, decision };
                        self.printer.record(record).await?;
                    }
                }
                Printed::Call(request_id) => {
                    if self.turn.control.cancel_call(&request_id).is_ok() {
                        let event = Event::ToolRequestCancelled { request_id, reason };
                        self.printer.event(event).await?;
                    }
                }
            }
        }
        Ok(())
    }
}

fn request_in(event: &Event) -> Option<Printed> {
    match event {
        Event::PermissionRequest(request) => Some(Printed::Approval(request.request_id.clone())),
        Event::ToolRequest(request) => Some(Printed::Call(request.request_id.clone())),
        Event::Subagent { event, .. } => request_in(event),
        _ => None,
    }
}

/// Prints the last records, and returns the exit code.
async fn finish(mut printer: Printer, Ending { outcome, leftovers, .. }: Ending) -> io::Result<u8> {
    for request_id in leftovers.calls {
        let reason = CancelReason::Aborted;
        printer.event(Event::ToolRequestCancelled { request_id, reason }).await?;
    }
    for message in leftovers.steers {
        printer.record(InputError::TooLate.record(records::user_line(&message).as_bytes())).await?;
    }
    let (stop_reason, usage) = match outcome {
        Outcome::Completed { stop_reason, usage, output } => {
            printer.tally.output = output;
            (stop_reason, usage)
        }
        Outcome::Interrupted => ("aborted".into(), None),
        Outcome::Failed(failure) => return fail(printer, failure).await,
    };
    printer.event(Event::Done { stop_reason: stop_reason.clone(), usage }).await?;
    printer.finish(&stop_reason, None).await.map(|()| 0)
}

/// Reports a failure with Jan's error code and exit code for it.
async fn fail(mut printer: Printer, Failure { kind, message, .. }: Failure) -> io::Result<u8> {
    let (code, message, exit_code) = match kind {
        FailureKind::MaxSteps => {
            ("error", "the model was still calling tools at --max-turns".into(), OUT_OF_STEPS)
        }
        FailureKind::NotSaved | FailureKind::Internal => ("error", message, FAILED),
        FailureKind::ContextOverflow => ("context_overflow", message, FAILED),
        FailureKind::InvalidOutput => ("invalid_output", message, FAILED),
        _ => ("upstream_error", message, FAILED),
    };
    printer.event(Event::error(&message)).await?;
    printer
        .finish("error", Some(RunError { code: code.into(), kind: Some(kind.name()), message }))
        .await
        .map(|()| exit_code)
}
