//! Starting and continuing a run: a turn that sends checkpoints.

use std::num::NonZeroU32;

use jangate_protocol::event::Event;
use jangate_protocol::threads::HistoryChange;

use super::running_turn::turn_input;
use super::{Ending, RunningTurn, Session, SessionError};
use crate::agent::{Leftovers, Run};
use crate::checkpoint::{Beginning, CheckpointError, Records};
use crate::history::Entry;
use crate::sink::Sink;
use crate::store::{EndedRun, Found, Opening, ThreadError};

pub(crate) enum Continued {
    /// With the events of its open requests.
    Running(RunningTurn, Vec<Event>),
    /// The thread has the turn already.
    Ended(Ending),
}

impl Session {
    pub(crate) async fn start_run(
        &mut self,
        id: String,
        question: Entry,
        change: Option<HistoryChange>,
        max_steps: Option<NonZeroU32>,
    ) -> Result<RunningTurn, ThreadError> {
        let (origin, options) = (question.origin(), self.options_to_save());
        let opening =
            self.conversation.begin_run(id.clone(), question, change.clone(), options).await?;
        let conversation = &opening.attempt.conversation;
        let beginning = Beginning {
            run_id: id.clone(),
            thread_id: conversation.id.clone(),
            revision: conversation.revision().map(String::from),
            history: change,
            origin,
            max_steps,
        };
        let records = conversation.threads().map(|_| Records::new(beginning));
        Ok(RunningTurn::start(self, opening, max_steps, Some(Run { id, records })))
    }

    /// `data` is all that the host has stored of the run. A refusal changes nothing.
    pub(crate) async fn continue_run(
        &mut self,
        id: String,
        data: String,
    ) -> Result<Continued, SessionError> {
        if self.conversation.threads().is_none() {
            return Err(CheckpointError::Ephemeral.into());
        }
        let (beginning, records) = Records::read(&data)?;
        drop(data);
        if beginning.run_id != id {
            return Err(CheckpointError::Foreign("run").into());
        } else if beginning.thread_id != self.conversation.id {
            return Err(CheckpointError::Foreign("thread").into());
        }
        let max_steps = beginning.max_steps;
        let Opening { history, attempt, .. } =
            match self.conversation.continue_run(beginning).await? {
                Found::Open(opening) => *opening,
                Found::Ended(run) => return Ok(Continued::Ended(ending_of(run)?)),
            };
        let (state, (sink, events)) = (records.state().to_owned(), Sink::channel());
        let run = Run { id: id.clone(), records: Some(records) };
        let input = turn_input(&attempt, history, max_steps, Some(run), &sink);
        match self.agent.continue_turn(input, &state) {
            Ok((started, pending)) => {
                let turn = RunningTurn::spawn(self, started, attempt, Some(id), (sink, events));
                // It goes on from a stored checkpoint, and may wait for long before it sends another.
                turn.stored.notify_one();
                Ok(Continued::Running(turn, pending))
            }
            Err(error) => {
                self.conversation = attempt.discard().await;
                Err(error.into())
            }
        }
    }
}

fn ending_of(
    EndedRun { outcome, backup_thread_id, .. }: EndedRun,
) -> Result<Ending, CheckpointError> {
    let outcome = serde_json::from_str(outcome.get())
        .map_err(|_| CheckpointError::damaged("the thread's record of the run cannot be read"))?;
    Ok(Ending { outcome, leftovers: Leftovers::default(), has_replaced: false, backup_thread_id })
}
