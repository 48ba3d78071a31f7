//! `agent run`: one task in one process, as text, as JSON, or as stream-json records.

mod printer;
mod setup;

use std::io;
use std::sync::Arc;

use jangate_protocol::content::{Content, ContentCaps, MAX_ECHO_BYTES};
use jangate_protocol::event::{CancelReason, Event};
use jangate_protocol::lines::Line;
use jangate_protocol::rpc::{Decision, ToolRespondParams};
use jangate_protocol::stream_json::{INPUT_KINDS, Input as InputRecord, Record, RunError};
use jangate_protocol::{MAX_LINE_BYTES, PROTOCOL_VERSION, excerpt, json};
use serde_json::json;

pub use self::printer::Format;
use self::printer::Printer;
use self::setup::Prepared;
pub use self::setup::RunSettings;
use super::active_turn::{ActiveTurn, Ending};
use super::input::Input;
use crate::host::Host;
use crate::provider::ErrorKind;
use crate::steering::NotTaken;
use crate::turn::Outcome;

const SHORT_ID: usize = 8;
const TOO_LATE: &str = "the run ended before it reached this message";
const FAILED: u8 = 1;
const OUT_OF_STEPS: u8 = 53;

struct Run {
    printer: Printer,
    host: Arc<Host>,
    turn: ActiveTurn,
}

pub(crate) async fn run(settings: RunSettings) -> io::Result<u8> {
    let mut printer = Printer::new(settings.format);
    let Prepared { mut session, cwd, opening, notice } = match settings.prepare() {
        Ok(prepared) => prepared,
        Err(message) => {
            let error = RunError { code: "setup_error".into(), message };
            return printer.finish("error", Some(error)).await.map(|()| FAILED);
        }
    };
    session.options.tools.connect().await;
    let (session_id, view) = (session.conversation.id.clone(), session.options.view());
    printer.tally.model.clone_from(&session.options.model);
    let init = Record::Init {
        protocol_version: PROTOCOL_VERSION,
        session_id: session_id.clone(),
        model: session.options.model.clone(),
        cwd: Some(cwd),
        tools: view.tools,
        tool_specs: view.tool_specs,
        input_kinds: if settings.reads_records {
            INPUT_KINDS.map(String::from).into()
        } else {
            Vec::new()
        },
        input_content_parts: settings.reads_records.then(ContentCaps::default),
    };
    printer.record(init).await?;
    if let Some(text) = notice {
        printer.event(Event::Notice { text }).await?;
    }

    let host = Arc::new(Host::default());
    let mut run =
        Run { printer, turn: ActiveTurn::start(&mut session, opening, host.clone()), host };
    let cut_short = tokio::select! {
        followed = run.follow(settings.reads_records.then(Input::stdin), settings.max_session_tokens) => followed.err().map(Err),
        code = super::stop_signal()? => Some(Ok(code)),
    };
    if let Some(outcome) = cut_short {
        run.turn.abandon().await;
        return outcome;
    }
    let ending = run.turn.join(&mut session).await;
    run.printer.tally.session_id =
        session.conversation.is_saved().then(|| session_id.chars().take(SHORT_ID).collect());
    run.finish(ending).await
}

impl Run {
    /// Until the turn has ended. `input` becomes `None` at its end, which is not an abort.
    async fn follow(
        &mut self,
        mut input: Option<Input>,
        mut token_advice: Option<u64>,
    ) -> io::Result<()> {
        loop {
            if self.turn.events.is_empty() {
                // Only now, so that a request is always printed before its cancellation.
                if input.is_none() {
                    self.answer_for_absent_host().await?;
                }
                self.printer.flush().await?;
            }
            let reads = input.is_some() && !self.turn.cancel.is_cancelled();
            tokio::select! {
                event = self.turn.events.recv() => match event {
                    Some(event) => self.printer.event(event).await?,
                    None => return Ok(()),
                },
                line = async { input.as_mut()?.next().await }, if reads => match (line, &input) {
                    (Some(Line::Complete(line)), _) => match self.take_record(&line) {
                        Ok(None) => {}
                        Ok(Some(echo)) => self.printer.record(echo).await?,
                        Err(why) => self.printer.record(input_error(&why, &line, false)).await?,
                    },
                    (Some(Line::TooLong), Some(input)) => {
                        let why = format!("the line is over the limit of {MAX_LINE_BYTES} bytes");
                        self.printer.record(input_error(&why, input.overlong_head(), true)).await?;
                    }
                    _ => input = None,
                },
            }
            let used = self.printer.tally.usage.total_tokens.unwrap_or(0);
            if let Some(advice) = token_advice.take_if(|advice| used > *advice) {
                let text =
                    format!("this run has used {used} tokens, over --max-session-tokens {advice}");
                self.printer.event(Event::Notice { text }).await?;
            }
        }
    }

    /// Returns the record that echoes it, if it has one.
    fn take_record(&self, line: &[u8]) -> Result<Option<Record>, String> {
        if line.trim_ascii().is_empty() {
            return Ok(None);
        }
        let not_pending = |id: &str| format!("request `{id}` is not pending");
        let line = json::repaired(str::from_utf8(line).map_err(|it| it.to_string())?.into());
        json::check_values(&line).map_err(|error| error.to_string())?;
        match serde_json::from_str(&line).map_err(|error| error.to_string())? {
            InputRecord::Abort => self.turn.cancel.cancel(),
            InputRecord::User { text, content } => {
                let message = text.map(Content::Text).xor(content.map(Content::Parts));
                let message =
                    message.ok_or("a user record needs exactly one of text and content")?;
                message.check_as_input().map_err(|error| error.to_string())?;
                self.turn.steering.offer(message).map_err(|why| match why {
                    NotTaken::Full => "too many messages wait for the next step",
                    NotTaken::TurnHasEnded => TOO_LATE,
                })?;
            }
            InputRecord::Permission { request_id, decision }
                if self.host.permissions.answer(&request_id, (decision, None)) =>
            {
                return Ok(Some(Record::PermissionDecision { request_id, decision }));
            }
            InputRecord::Permission { request_id, .. } => return Err(not_pending(&request_id)),
            InputRecord::ToolResult { request_id, content, is_error, details } => {
                content.check_parts().map_err(|error| error.to_string())?;
                let answer = ToolRespondParams {
                    request_id: request_id.clone(),
                    content,
                    is_error,
                    details: details.map(Into::into),
                };
                self.host
                    .calls
                    .answer(&request_id, answer)
                    .then_some(())
                    .ok_or_else(|| not_pending(&request_id))?;
            }
        }
        Ok(None)
    }

    /// A withdrawn prompt counts as denied.
    async fn answer_for_absent_host(&mut self) -> io::Result<()> {
        for request_id in self.host.permissions.withdraw_all() {
            self.printer
                .record(Record::PermissionDecision { request_id, decision: Decision::Deny })
                .await?;
        }
        self.cancel_calls(CancelReason::ClientGone).await
    }

    async fn cancel_calls(&mut self, reason: CancelReason) -> io::Result<()> {
        for request_id in self.host.calls.withdraw_all() {
            self.printer.event(Event::ToolRequestCancelled { request_id, reason }).await?;
        }
        Ok(())
    }

    async fn finish(mut self, Ending { outcome, unsaved, .. }: Ending) -> io::Result<u8> {
        self.cancel_calls(CancelReason::Aborted).await?;
        for message in self.turn.steering.take() {
            let key = if matches!(message, Content::Text(_)) { "text" } else { "content" };
            let line = json!({"type": "user", key: message}).to_string();
            self.printer.record(input_error(TOO_LATE, line.as_bytes(), false)).await?;
        }
        let (code, message, exit_code) = match outcome {
            _ if let Some(why) = unsaved => ("error", why, FAILED),
            Outcome::Completed { stop_reason, usage } => {
                return self.succeed(stop_reason, usage).await;
            }
            Outcome::Interrupted => return self.succeed("aborted".into(), None).await,
            Outcome::OutOfSteps(_) => {
                ("error", "the model was still calling tools at --max-turns".into(), OUT_OF_STEPS)
            }
            Outcome::Failed(error) if error.kind == ErrorKind::ContextOverflow => {
                ("context_overflow", error.message, FAILED)
            }
            Outcome::Failed(error) => ("upstream_error", error.message, FAILED),
        };
        self.printer.event(Event::error(&message)).await?;
        self.printer
            .finish("error", Some(RunError { code: code.into(), message }))
            .await
            .map(|()| exit_code)
    }

    async fn succeed(
        mut self,
        stop_reason: String,
        usage: Option<jangate_protocol::event::Usage>,
    ) -> io::Result<u8> {
        self.printer.event(Event::Done { stop_reason: stop_reason.clone(), usage }).await?;
        self.printer.finish(&stop_reason, None).await.map(|()| 0)
    }
}

fn input_error(why: &str, line: &[u8], is_cut: bool) -> Record {
    let mut head =
        String::from_utf8_lossy(&line[..line.len().min(MAX_ECHO_BYTES + 3)]).into_owned();
    head.truncate(head.floor_char_boundary(MAX_ECHO_BYTES));
    Record::InputError {
        message: excerpt(why, MAX_ECHO_BYTES),
        line: head,
        line_truncated: is_cut || line.len() > MAX_ECHO_BYTES,
    }
}
