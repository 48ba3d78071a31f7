//! The running turn: the methods that start and direct it, and the notifications that end it.

use jangate_protocol::content::Content;
use jangate_protocol::event::{CancelReason, Event};
use jangate_protocol::jsonrpc::{self, RpcError};
use jangate_protocol::rpc::{
    self, FailureKind, PermissionRespondParams, StopReason, ToolRespondParams, TurnCompleted,
    TurnStartParams, TurnSteerParams, method,
};
use serde_json::Value;
use tokio::time::Instant;

use super::checkpoints::check_run_id;
use super::errors::{invalid_params, no_running_turn};
use super::sessions::Sessions;
use crate::agent::{Failure, Outcome};
use crate::history::Entry;
use crate::session::{Ending, RunningTurn};

const SHORT_INPUT_BYTES: usize = 64 * 1024;

pub(super) struct ActiveTurn {
    pub(super) ids: TurnIds,
    pub(super) started: Instant,
    pub(super) running: RunningTurn,
    /// The id of a run's `turn/interrupt`, which is answered when the turn has ended.
    pub(super) interrupt_id: Option<Value>,
}

impl ActiveTurn {
    pub(super) fn new(ids: TurnIds, running: RunningTurn) -> Self {
        Self { ids, started: Instant::now(), running, interrupt_id: None }
    }
}

pub(super) struct TurnIds {
    pub(super) session_id: String,
    pub(super) turn_id: String,
    /// A token's notification up to its text. Encoding that for each token would cost more than the rest.
    before_token: String,
}

const AFTER_TOKEN: &str = "}}}";

pub(super) async fn start(
    params: TurnStartParams,
    sessions: &mut Sessions,
) -> Result<ActiveTurn, RpcError> {
    let TurnStartParams {
        session_id,
        input,
        message_id,
        origin,
        max_steps,
        history,
        output_schema,
        run_id,
    } = params;
    run_id.as_deref().map_or(Ok(()), check_run_id)?;
    let is_short =
        input.bytes() <= SHORT_INPUT_BYTES && history.iter().all(|it| it.messages.is_empty());
    // A session's own long history does not count against a short message, since that turn
    // summarises it.
    sessions.check_room_except(is_short.then_some(&session_id))?;
    let agent = sessions.backend.agent.clone();
    let session = sessions.get(&session_id)?;
    let (can, held) = (agent.capabilities(), &session.conversation.history);
    if !can.edit_history && history.as_ref().is_some_and(|it| held.loses_answers_after(it.keep)) {
        return Err(RpcError::no_history_edits());
    } else if !can.checkpoints && run_id.is_some() {
        return Err(RpcError::unsupported("runId"));
    }
    let mut question = Entry::from_user(input, origin, message_id).map_err(invalid_params)?;
    if let Some(schema) = output_schema {
        question = question.with_output_schema(agent.check_output_schema(schema).await?);
    }
    let running = match run_id {
        Some(id) => session.start_run(id, question, history, max_steps).await?,
        None => {
            let opening = session.conversation.begin_turn(question, history).await?;
            RunningTurn::start(session, opening, max_steps, None)
        }
    };
    Ok(ActiveTurn::new(TurnIds::for_new_turn(session_id), running))
}

/// `turn`, if it belongs to the session `session_id`.
pub(super) fn of_session<'a>(
    turn: Option<&'a ActiveTurn>,
    session_id: &str,
    sessions: &mut Sessions,
) -> Result<&'a ActiveTurn, RpcError> {
    sessions.get(session_id)?;
    turn.filter(|turn| turn.ids.session_id == session_id).ok_or_else(no_running_turn)
}

pub(super) fn steer(
    turn: Option<&ActiveTurn>,
    TurnSteerParams { session_id, input }: TurnSteerParams,
    sessions: &mut Sessions,
) -> Result<(), RpcError> {
    let (turn, input) = (of_session(turn, &session_id, sessions)?, Content::Text(input));
    input.check_as_input()?;
    Ok(turn.running.control.steer(input)?)
}

pub(super) fn answer_call(
    turn: Option<&ActiveTurn>,
    answer: ToolRespondParams,
) -> Result<(), RpcError> {
    answer.content.check_parts()?;
    let turn = turn.ok_or_else(|| RpcError::not_pending(&answer.request_id))?;
    Ok(turn.running.control.answer_call(answer)?)
}

pub(super) fn decide(
    turn: Option<&ActiveTurn>,
    PermissionRespondParams { request_id, decision, reason }: PermissionRespondParams,
) -> Result<(), RpcError> {
    let turn = turn.ok_or_else(|| RpcError::not_pending(&request_id))?;
    Ok(turn.running.control.decide(&request_id, decision, reason.as_deref())?)
}

impl TurnIds {
    pub(super) fn for_new_turn(session_id: String) -> Self {
        Self::new(session_id, uuid::Uuid::new_v4().to_string())
    }

    fn new(session_id: String, turn_id: String) -> Self {
        let mut before_token = rpc::item(&session_id, &turn_id, &Event::Token { text: "".into() });
        before_token.truncate(before_token.len() - r#""""#.len() - AFTER_TOKEN.len());
        Self { session_id, turn_id, before_token }
    }

    pub(super) fn notification(&self, event: &Event) -> String {
        let Event::Token { text } = event else {
            return rpc::item(&self.session_id, &self.turn_id, event);
        };
        let text = serde_json::to_string(text).expect("a string always serializes");
        [&self.before_token, &text, AFTER_TOKEN].concat()
    }

    /// The turn's last events, and then its `turn/completed`. `stopped` is why the front interrupted
    /// the turn, if it did.
    pub(super) fn last_frames(
        &self,
        ending: Ending,
        stopped: Option<CancelReason>,
    ) -> (Vec<String>, String) {
        let Ending { outcome, leftovers, has_replaced, backup_thread_id } = ending;
        let reason = stopped.unwrap_or(CancelReason::Interrupted);
        let cancelled = |request_id| Event::ToolRequestCancelled { request_id, reason };
        let mut events: Vec<Event> = leftovers.calls.into_iter().map(cancelled).collect();
        let mut output = None;
        // An interrupt that comes too late must not hide a replaced history, a failed save or a killed agent.
        let (stop_reason, error, kind) = match outcome {
            Outcome::Completed { stop_reason, usage, output: value }
                if stopped.is_none() || has_replaced =>
            {
                output = value;
                events.push(Event::Done { stop_reason, usage });
                (StopReason::Completed, None, None)
            }
            Outcome::Failed(Failure { kind, message, unreachable })
                if stopped.is_none()
                    || matches!(kind, FailureKind::NotSaved | FailureKind::AgentFailed) =>
            {
                let code = match kind {
                    FailureKind::MaxSteps => "max_steps",
                    FailureKind::InvalidOutput => "invalid_output",
                    _ => "error",
                };
                events.push(Event::Error {
                    code: code.into(),
                    message: message.clone(),
                    unreachable,
                });
                (StopReason::Error, Some(message), Some(kind))
            }
            _ => (StopReason::Interrupted, None, None),
        };
        let (session_id, turn_id) = (self.session_id.clone(), self.turn_id.clone());
        let completed = TurnCompleted {
            session_id,
            turn_id,
            stop_reason,
            error,
            kind,
            backup_thread_id,
            output,
        };
        let events = events.iter().map(|event| self.notification(event)).collect();
        (events, jsonrpc::notification(method::TURN_COMPLETED, completed))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::agent::Leftovers;

    fn completed(outcome: Outcome, has_replaced: bool, stopped: Option<CancelReason>) -> Value {
        let ids = TurnIds::new("s".into(), "t".into());
        let ending = Ending {
            outcome,
            leftovers: Leftovers::default(),
            has_replaced,
            backup_thread_id: None,
        };
        let frame: Value = serde_json::from_str(&ids.last_frames(ending, stopped).1).unwrap();
        json!([frame["params"]["stopReason"], frame["params"]["kind"]])
    }

    #[test]
    fn a_late_interrupt_hides_only_what_changed_nothing_on_disk() {
        let done = || Outcome::Completed { stop_reason: "stop".into(), usage: None, output: None };
        let failed = |kind| Outcome::Failed(Failure::new(kind, "why"));
        let late = Some(CancelReason::Interrupted);
        for (outcome, has_replaced, stopped, expected) in [
            (done(), false, None, json!(["completed", null])),
            (done(), false, late, json!(["interrupted", null])),
            (done(), true, late, json!(["completed", null])),
            (failed(FailureKind::RateLimited), false, None, json!(["error", "rate_limited"])),
            (failed(FailureKind::RateLimited), false, late, json!(["interrupted", null])),
            (failed(FailureKind::NotSaved), false, late, json!(["error", "not_saved"])),
        ] {
            assert_eq!(completed(outcome, has_replaced, stopped), expected);
        }
    }

    #[test]
    fn a_token_is_encoded_as_any_other_event_is() {
        let ids = TurnIds::new("s\"é".into(), "t".into());
        let token = Event::Token { text: "a\"}\n\u{1f600}".into() };
        assert_eq!(ids.notification(&token), rpc::item("s\"é", "t", &token));
    }
}
