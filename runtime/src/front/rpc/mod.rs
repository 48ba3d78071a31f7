//! JSON-RPC on stdin and stdout: requests in order, and one turn at a time.

mod checkpoints;
mod envelope;
mod errors;
mod handshake;
mod sessions;
mod threads;
mod turns;

use std::io;
use std::time::Duration;

use jangate_protocol::event::CancelReason;
use jangate_protocol::gateway::method::{CAPABILITIES, RELEASE};
use jangate_protocol::jsonrpc::{self, RpcError};
use jangate_protocol::lines::Line;
use jangate_protocol::rpc::{Empty, SessionRef, TurnStartResult, method};
use serde_json::{Value, json};
use tokio::io::{AsyncWrite, AsyncWriteExt, BufWriter};

use self::envelope::{Incoming, Params};
use self::handshake::Handshake;
use self::sessions::Sessions;
use self::turns::ActiveTurn;
use super::input::Input;
use crate::session::Backend;

/// Jan's ADKs miss the end of a turn that arrives in the same read as the `turn/start` response.
const SHORTEST_TURN_FOR_ADKS: Duration = Duration::from_millis(25);

pub(crate) async fn serve(backend: Backend) -> io::Result<u8> {
    let (mut input, home) = (Input::stdin(), backend.home.clone());
    let mut server = Server {
        output: Output { stdout: BufWriter::new(jangate_os::stdout()), turn: None },
        handshake: Handshake::default(),
        sessions: Sessions::new(backend),
        loaded_checkpoint: String::new(),
    };
    let served = tokio::select! {
        served = server.serve(&mut input) => served.map(|()| 0),
        code = super::stop_signal()? => Ok(code),
    };
    if let Some(turn) = server.output.turn {
        turn.running.abandon().await;
    }
    drop(server.sessions);
    home.wait_until_unused().await;
    served
}

/// Stdout, and the turn whose events go there.
struct Output {
    stdout: BufWriter<Box<dyn AsyncWrite + Send + Unpin>>,
    turn: Option<ActiveTurn>,
}

impl Output {
    async fn write(&mut self, frame: String) -> io::Result<()> {
        self.stdout.write_all(frame.as_bytes()).await?;
        self.stdout.write_all(b"\n").await
    }

    /// Events that are already waiting go out in one write.
    async fn flush_if_idle(&mut self) -> io::Result<()> {
        if self.turn.as_ref().is_none_or(|turn| turn.running.events.is_empty()) {
            self.stdout.flush().await?;
        }
        Ok(())
    }

    /// `None` when the turn has ended. With no turn, this waits for ever. Cancel safe.
    async fn next_notification(&mut self) -> Option<String> {
        let Some(turn) = &mut self.turn else { return std::future::pending().await };
        let event = turn.running.events.recv().await?;
        Some(turn.ids.notification(&event))
    }

    /// Keeps the turn's events flowing while a request waits for the disk or an MCP server.
    async fn relay_during<T>(&mut self, work: impl Future<Output = T>) -> io::Result<T> {
        let mut work = std::pin::pin!(work);
        loop {
            tokio::select! {
                biased;
                result = &mut work => return Ok(result),
                Some(notification) = self.next_notification() => self.write(notification).await?,
            }
            self.flush_if_idle().await?;
        }
    }
}

struct Server {
    output: Output,
    handshake: Handshake,
    sessions: Sessions,
    /// What `checkpoint/load` has sent for the next `turn/continue`.
    loaded_checkpoint: String,
}

impl Server {
    async fn serve(&mut self, input: &mut Input) -> io::Result<()> {
        loop {
            tokio::select! {
                line = input.next() => match line {
                    Some(line) => self.handle(line).await?,
                    None => break,
                },
                notification = self.output.next_notification() => match notification {
                    Some(notification) => self.output.write(notification).await?,
                    None => self.end_turn(None).await?,
                },
            }
            self.output.flush_if_idle().await?;
        }
        self.end_turn(Some(CancelReason::ClientGone)).await?;
        self.output.stdout.flush().await
    }

    async fn handle(&mut self, line: Line) -> io::Result<()> {
        let Incoming { id, method: name, params } = match envelope::parse(line) {
            Ok(incoming) => incoming,
            Err(refused) => {
                return self.output.write(jsonrpc::failure(refused.0, &refused.1)).await;
            }
        };
        if name == RELEASE && self.sessions.backend.agent.capabilities().release {
            self.end_turn(Some(CancelReason::ClientGone)).await?;
            self.sessions.clear();
            self.handshake = Handshake::default();
            return self.output.write(jsonrpc::success(id, Empty {})).await;
        }
        let is_confirmation = name == method::INITIALIZED && id.is_none();
        if is_confirmation {
            self.handshake.confirm();
        }
        if name != method::INITIALIZE
            && name != CAPABILITIES
            && let Err(error) = self.handshake.require()
        {
            return self.output.write(jsonrpc::failure(id, &error)).await;
        }
        if is_confirmation {
            return Ok(());
        }
        if name == method::TURN_CONTINUE {
            return self.continue_turn(id, params).await;
        }
        let Self { output, sessions, .. } = self;
        let outcome = if name.starts_with("thread/") {
            output.relay_during(threads::call(&name, params, sessions)).await?
        } else if name.starts_with("session/") {
            let running = output.turn.as_ref().map(|turn| turn.ids.session_id.clone());
            output.relay_during(sessions.call(&name, params, running.as_deref())).await?
        } else {
            self.call(&name, params).await
        };
        // An interrupt is answered after the turn's last notification.
        if name == method::TURN_INTERRUPT && outcome.is_ok() {
            // A run cannot end until its last checkpoint is answered, so requests are read meanwhile.
            if let Some(turn) = self.output.turn.as_mut().filter(|it| it.running.run_id.is_some()) {
                turn.running.control.interrupt();
                turn.interrupt_id = id;
                return Ok(());
            }
            self.end_turn(Some(CancelReason::Interrupted)).await?;
        }
        match id {
            Some(id) => self.output.write(jsonrpc::response(id, outcome)).await,
            None => Ok(()),
        }
    }

    /// The handshake, and the methods of a turn.
    async fn call(&mut self, name: &str, params: Params) -> Result<Value, RpcError> {
        let (turn, sessions) = (self.output.turn.as_ref(), &mut self.sessions);
        match name {
            method::INITIALIZE => {
                // A kept process's next client must not inherit this.
                self.loaded_checkpoint = String::new();
                let capabilities = sessions.backend.agent.capabilities();
                return Ok(json!(self.handshake.initialize(params, capabilities)?));
            }
            CAPABILITIES => return Ok(json!(sessions.backend.agent.capabilities())),
            method::TURN_START if turn.is_some() => return Err(RpcError::another_turn_is_active()),
            method::TURN_START => {
                let turn = self.output.turn.insert(turns::start(params.read()?, sessions).await?);
                return Ok(json!(TurnStartResult { turn_id: turn.ids.turn_id.clone() }));
            }
            method::TURN_STEER => turns::steer(turn, params.read()?, sessions)?,
            method::TURN_INTERRUPT => {
                let SessionRef { session_id } = params.read()?;
                if turns::of_session(turn, &session_id, sessions)?.interrupt_id.is_some() {
                    return Err(RpcError::busy("this turn is being interrupted already"));
                }
            }
            method::CHECKPOINT_RESPOND => checkpoints::answer(turn, params.read()?)?,
            method::CHECKPOINT_LOAD => checkpoints::load(&mut self.loaded_checkpoint, params)?,
            method::TOOL_RESPOND => turns::answer_call(turn, params.read_unlimited()?)?,
            method::PERMISSION_RESPOND => turns::decide(turn, params.read()?)?,
            _ => return Err(RpcError::method_not_found(name)),
        }
        Ok(json!(Empty {}))
    }

    /// Writes a turn's last notifications. With a reason to `stop` the turn, it does that first.
    async fn end_turn(&mut self, stop: Option<CancelReason>) -> io::Result<()> {
        let Some(turn) = &self.output.turn else { return Ok(()) };
        match stop {
            Some(CancelReason::ClientGone) => turn.running.control.abandon(),
            Some(_) => turn.running.control.interrupt(),
            None => {}
        }
        // A run is reported as its thread records it, however late it was stopped.
        let stop = stop.filter(|_| turn.running.run_id.is_none());
        // The turn stays in `output` until it is saved, so that a signal or a closed stdout waits too.
        while let Some(notification) = self.output.next_notification().await {
            self.output.write(notification).await?;
        }
        let Some(ActiveTurn { ids, started, running, interrupt_id }) = self.output.turn.take()
        else {
            return Ok(());
        };
        // The session is gone if its thread was deleted right after the save.
        let ending = running.join(self.sessions.get(&ids.session_id).ok()).await;
        let (events, completed) = ids.last_frames(ending, stop);
        for event in events {
            self.output.write(event).await?;
        }
        if self.handshake.client_is_jans_adk() {
            self.output.stdout.flush().await?;
            tokio::time::sleep_until(started + SHORTEST_TURN_FOR_ADKS).await;
        }
        self.output.write(completed).await?;
        match interrupt_id {
            Some(id) => self.output.write(jsonrpc::success(id, Empty {})).await,
            None => Ok(()),
        }
    }
}
