//! Turns, as a person at a terminal takes them.

use std::io;

use anyhow::{anyhow, bail};
use jangate_client::{Client, Error, Session, Update};
use jangate_protocol::event::{Event, PermissionRequest};
use jangate_protocol::rpc::{Decision, StopReason, TurnCompleted};
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::terminal::Terminal;
use crate::output::{describe_file, describe_plan, note};

pub(super) struct Conversation<'a> {
    client: &'a mut Client,
    session: Session,
    terminal: Terminal,
    ctrl_c: Signal,
}

impl<'a> Conversation<'a> {
    pub(super) fn new(client: &'a mut Client, session: Session) -> io::Result<Self> {
        Ok(Self {
            client,
            session,
            terminal: Terminal::new(),
            ctrl_c: signal(SignalKind::interrupt())?,
        })
    }

    pub(super) async fn answer_once(&mut self, prompt: &str) -> anyhow::Result<()> {
        outcome(self.take_turn(prompt).await?)
    }

    /// A failed turn ends a script, but not a person's chat.
    pub(super) async fn follow_input(&mut self) -> anyhow::Result<()> {
        loop {
            let line = tokio::select! {
                line = self.terminal.ask("> ") => line?,
                _ = self.ctrl_c.recv() => None,
            };
            let Some(line) = line else { return Ok(()) };
            if line.trim().is_empty() {
                continue;
            }
            match outcome(self.take_turn(&line).await?) {
                Err(error) if self.terminal.is_interactive => note(&error.to_string()),
                ended => ended?,
            }
        }
    }

    /// Ctrl-C interrupts the turn.
    async fn take_turn(&mut self, input: &str) -> anyhow::Result<TurnCompleted> {
        let Self { client, session, terminal, ctrl_c } = self;
        let mut turn = client.start_turn(session, input.into()).await?;
        loop {
            let update = tokio::select! {
                update = turn.next() => update,
                _ = ctrl_c.recv() => {
                    unless_too_late(turn.interrupt().await)?;
                    continue;
                }
            };
            let event = match update {
                Ok(Update::Event(event)) => *event,
                Ok(Update::Notice(notice)) => Event::Notice { text: notice.message },
                Ok(Update::Checkpoint(_)) => continue,
                Ok(Update::Completed(completed)) => {
                    return Ok(terminal.answer.end_line().map(|()| completed)?);
                }
                Err(error) => return Err(terminal.answer.end_line().map(|()| error)?.into()),
            };
            if let Some(prompt) = show(terminal, event)? {
                unless_too_late(tokio::select! {
                    decision = ask_permission(terminal, &prompt) => {
                        turn.decide(prompt.request_id.clone(), decision?).await
                    }
                    _ = ctrl_c.recv() => turn.interrupt().await,
                })?;
            }
        }
    }
}

/// Prints an event, and returns it if it is a prompt.
fn show(terminal: &mut Terminal, event: Event) -> io::Result<Option<PermissionRequest>> {
    let remark = match event {
        Event::Token { text } => return terminal.answer.stream(&text).map(|()| None),
        Event::PermissionRequest(prompt) => {
            return terminal.answer.end_line().map(|()| Some(prompt));
        }
        Event::Subagent { event, .. } if !matches!(*event, Event::Token { .. }) => {
            return show(terminal, *event);
        }
        Event::ToolCall { name, .. } => format!("calling {name}"),
        Event::Plan { entries } => describe_plan(&entries),
        Event::File(file) => describe_file(&file),
        Event::Notice { text } => text,
        _ => return Ok(None),
    };
    terminal.answer.end_line()?;
    note(&remark);
    Ok(None)
}

async fn ask_permission(
    terminal: &mut Terminal,
    prompt: &PermissionRequest,
) -> io::Result<Decision> {
    let PermissionRequest { tool_name, command, path, diff, .. } = prompt;
    if !terminal.is_interactive {
        note(&format!("denied {tool_name}: there is no terminal to ask"));
        return Ok(Decision::Deny);
    }
    let details: String =
        [command, path, diff].into_iter().flatten().map(|it| format!("{it}\n")).collect();
    let answer =
        terminal.ask(&format!("{details}Allow {tool_name}? [y]es, [a]lways, [N]o: ")).await?;
    Ok(match answer.unwrap_or_default().trim().to_lowercase().as_str() {
        "y" | "yes" => Decision::AllowOnce,
        "a" | "always" => Decision::AllowAlways,
        _ => Decision::Deny,
    })
}

/// The turn may end while an interrupt or an answer is on its way, which is then refused.
fn unless_too_late(sent: Result<(), Error>) -> Result<(), Error> {
    if let Err(Error::Rpc(_)) = sent { Ok(()) } else { sent }
}

fn outcome(completed: TurnCompleted) -> anyhow::Result<()> {
    match completed.stop_reason {
        StopReason::Completed => Ok(()),
        StopReason::Interrupted => bail!("the turn was interrupted"),
        StopReason::Error => {
            Err(anyhow!(completed.error.unwrap_or_else(|| "the turn failed".into())))
        }
    }
}
