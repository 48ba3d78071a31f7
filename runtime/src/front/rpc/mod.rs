//! JSON-RPC on stdin and stdout: requests in order, and one turn at a time.

mod envelope;
mod handshake;
mod sessions;
mod threads;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use jangate_protocol::content::Content;
use jangate_protocol::event::{CancelReason, Event};
use jangate_protocol::gateway::method::CAPABILITIES;
use jangate_protocol::jsonrpc::{self, RpcError};
use jangate_protocol::lines::Line;
use jangate_protocol::rpc::{
    Capabilities, Empty, PermissionRespondParams, SessionRef, StopReason, ToolRespondParams,
    TurnCompleted, TurnStartParams, TurnStartResult, TurnSteerParams, method,
};
use serde_json::{Value, json};
use tokio::io::{AsyncWrite, AsyncWriteExt, BufWriter};

use self::envelope::{Incoming, Params};
use self::handshake::Handshake;
use self::sessions::Sessions;
use super::active_turn::{ActiveTurn, Ending, Opening};
use super::input::Input;
use crate::history::Entry;
use crate::host::Host;
use crate::steering::NotTaken;
use crate::turn::Outcome;

/// Jan's ADKs miss the end of a turn that arrives in the same read as the `turn/start` response.
const SHORTEST_TURN_FOR_ADKS: Duration = Duration::from_millis(25);
const SHORT_INPUT_BYTES: usize = 64 * 1024;
const NO_RUNNING_TURN: &str = "this session has no running turn";

pub(crate) async fn serve() -> io::Result<u8> {
    let mut input = Input::stdin();
    let mut server = Server {
        stdout: BufWriter::new(jangate_os::stdout()),
        handshake: Handshake::default(),
        sessions: Sessions::default(),
        host: Arc::default(),
        turn: None,
    };
    let served = tokio::select! {
        served = server.serve(&mut input) => served.map(|()| 0),
        code = super::stop_signal()? => Ok(code),
    };
    if let Some(turn) = server.turn {
        turn.abandon().await;
    }
    served
}

/// `None` when the turn has ended. With no turn, this waits for ever.
async fn next_notification(turn: &mut Option<ActiveTurn>) -> Option<String> {
    let Some(turn) = turn else { return std::future::pending().await };
    let event = turn.events.recv().await?;
    Some(turn.notification(&event))
}

struct Server {
    stdout: BufWriter<Box<dyn AsyncWrite + Send + Unpin>>,
    handshake: Handshake,
    sessions: Sessions,
    host: Arc<Host>,
    turn: Option<ActiveTurn>,
}

impl Server {
    async fn serve(&mut self, input: &mut Input) -> io::Result<()> {
        loop {
            tokio::select! {
                line = input.next() => match line {
                    Some(line) => self.handle(line).await?,
                    None => break,
                },
                notification = next_notification(&mut self.turn) => match notification {
                    Some(notification) => self.write(notification).await?,
                    None => self.end_turn(None).await?,
                },
            }
            if self.turn.as_ref().is_none_or(|turn| turn.events.is_empty()) {
                self.stdout.flush().await?;
            }
        }
        self.end_turn(Some(CancelReason::ClientGone)).await?;
        self.stdout.flush().await
    }

    async fn write(&mut self, mut frame: String) -> io::Result<()> {
        frame.push('\n');
        self.stdout.write_all(frame.as_bytes()).await
    }

    async fn handle(&mut self, line: Line) -> io::Result<()> {
        let Incoming { id, method: name, params: raw } = match envelope::parse(line) {
            Ok(incoming) => incoming,
            Err(refused) => return self.write(jsonrpc::failure(refused.0, &refused.1)).await,
        };
        let is_confirmation = name == method::INITIALIZED && id.is_none();
        if is_confirmation {
            self.handshake.confirm();
        }
        if name != method::INITIALIZE
            && name != CAPABILITIES
            && let Err(error) = self.handshake.require()
        {
            return self.write(jsonrpc::failure(id, &error)).await;
        }
        if is_confirmation {
            return Ok(());
        }
        let outcome = self.call(&name, raw).await;
        // An interrupt is answered after the turn's last notification.
        if name == method::TURN_INTERRUPT && outcome.is_ok() {
            self.end_turn(Some(CancelReason::Interrupted)).await?;
        }
        match id {
            Some(id) => self.write(jsonrpc::response(id, outcome)).await,
            None => Ok(()),
        }
    }

    async fn call(&mut self, name: &str, raw: Params) -> Result<Value, RpcError> {
        match name {
            method::INITIALIZE => return Ok(json!(self.handshake.initialize(raw)?)),
            CAPABILITIES => return Ok(json!(Capabilities::EMBEDDED)),
            method::TURN_START => return Ok(json!(self.start_turn(raw)?)),
            method::TURN_STEER => self.steer(raw.read()?)?,
            method::TURN_INTERRUPT => drop(self.turn_of(&raw.read::<SessionRef>()?.session_id)?),
            method::TOOL_RESPOND => {
                let answer: ToolRespondParams = raw.read_unlimited()?;
                answer.content.check_parts()?;
                let request_id = answer.request_id.clone();
                if !self.host.calls.answer(&request_id, answer) {
                    return Err(RpcError::not_pending(&request_id));
                }
            }
            method::PERMISSION_RESPOND => {
                let PermissionRespondParams { request_id, decision, reason } = raw.read()?;
                if !self.host.permissions.answer(&request_id, (decision, reason)) {
                    return Err(RpcError::not_pending(&request_id));
                }
            }
            _ => {
                let running = self.turn.as_ref().map(|turn| turn.session_id.as_str());
                return match name.starts_with("thread/") {
                    true => threads::call(name, raw, &mut self.sessions),
                    false => self.sessions.call(name, raw, running).await,
                };
            }
        }
        Ok(json!(Empty {}))
    }

    fn start_turn(&mut self, raw: Params) -> Result<TurnStartResult, RpcError> {
        if self.turn.is_some() {
            return Err(RpcError::another_turn_is_active());
        }
        let TurnStartParams { session_id, input, message_id, origin, max_steps, history } =
            raw.read()?;
        let is_short =
            input.bytes() <= SHORT_INPUT_BYTES && history.iter().all(|it| it.messages.is_empty());
        // A long history never bars a short message to its own session, since that turn summarises it.
        self.sessions.check_room_beside(is_short.then_some(&session_id))?;
        let session = self.sessions.get(&session_id)?;
        let question =
            Entry::from_user(input, origin, message_id).map_err(RpcError::invalid_params)?;
        let claim = session.conversation.claim()?;
        let edit = history.map(|it| session.conversation.plan(it, claim.as_ref())).transpose()?;
        let opening = Opening { question, claim, edit, max_steps };
        let turn = ActiveTurn::start(session, opening, self.host.clone());
        Ok(TurnStartResult { turn_id: self.turn.insert(turn).turn_id.clone() })
    }

    fn steer(&mut self, params: TurnSteerParams) -> Result<(), RpcError> {
        let turn = self.turn_of(&params.session_id)?;
        let input = Content::Text(params.input);
        input.check_as_input()?;
        turn.steering.offer(input).map_err(|why| match why {
            NotTaken::Full => RpcError::busy("too many steers wait for the next step"),
            NotTaken::TurnHasEnded => RpcError::invalid_params(NO_RUNNING_TURN),
        })
    }

    fn turn_of(&mut self, session_id: &str) -> Result<&ActiveTurn, RpcError> {
        self.sessions.get(session_id)?;
        let turn = self.turn.as_ref().filter(|turn| turn.session_id == session_id);
        turn.ok_or_else(|| RpcError::invalid_params(NO_RUNNING_TURN))
    }

    /// Writes a turn's last notifications. With a reason, it cancels the turn first.
    async fn end_turn(&mut self, cancel: Option<CancelReason>) -> io::Result<()> {
        let Some(mut turn) = self.turn.take() else { return Ok(()) };
        turn.cancel.cancel();
        while let Some(event) = turn.events.recv().await {
            if let Err(error) = self.write(turn.notification(&event)).await {
                turn.abandon().await;
                return Err(error);
            }
        }
        let session = self.sessions.get(&turn.session_id).map_err(io::Error::other)?;
        let Ending { outcome, unsaved, has_replaced, backup_thread_id } = turn.join(session).await;
        self.host.permissions.withdraw_all();
        for request_id in self.host.calls.withdraw_all() {
            let reason = cancel.unwrap_or(CancelReason::Interrupted);
            let cancelled = Event::ToolRequestCancelled { request_id, reason };
            self.write(turn.notification(&cancelled)).await?;
        }

        let saved_error = outcome.end(None).error;
        let (last_event, stop_reason, error) = match (outcome, cancel) {
            _ if let Some(why) = unsaved => {
                (Some(Event::error(&why)), StopReason::Error, Some(why))
            }
            // An interrupt that comes too late must not hide that the history was replaced.
            (Outcome::Completed { stop_reason, usage }, _) if cancel.is_none() || has_replaced => {
                (Some(Event::Done { stop_reason, usage }), StopReason::Completed, None)
            }
            (Outcome::Interrupted | Outcome::Completed { .. }, _) | (_, Some(_)) => {
                (None, StopReason::Interrupted, None)
            }
            (Outcome::OutOfSteps(_), _) => {
                let (code, message) = ("max_steps".into(), saved_error.clone().unwrap_or_default());
                (Some(Event::Error { code, message }), StopReason::Error, saved_error)
            }
            (Outcome::Failed(error), _) => {
                (Some(Event::error(&error.message)), StopReason::Error, Some(error.message))
            }
        };
        if let Some(event) = last_event {
            self.write(turn.notification(&event)).await?;
        }
        if self.handshake.client_is_jans_adk() {
            self.stdout.flush().await?;
            tokio::time::sleep_until(turn.started + SHORTEST_TURN_FOR_ADKS).await;
        }
        let ActiveTurn { session_id, turn_id, .. } = turn;
        let completed =
            TurnCompleted { session_id, turn_id, stop_reason, error, kind: None, backup_thread_id };
        self.write(jsonrpc::notification(method::TURN_COMPLETED, completed)).await
    }
}
