//! The turn loop: ask the model, run the tools that it calls, and repeat until it answers.
//!
//! It knows no envelope. Its events go to a [`Sink`], and its caller reports the [`Outcome`].

use std::borrow::Cow;
use std::sync::Arc;

use jangate_protocol::content::Content;
use jangate_protocol::event::{Event, Message, Usage};
use tokio_util::sync::CancellationToken;

use crate::history::History;
use crate::host::Host;
use crate::provider::{Cause, Model, ProviderError, Reply};
use crate::session::Options;
use crate::sink::Sink;
use crate::steering::Steering;
use crate::subagents::Crew;
use crate::tools::{Call, ToolRunner};
use crate::transcript::Transcript;

const KEPT_OF_OVERSIZED_TEXT: usize = 1024;

pub(crate) struct Turn {
    pub(crate) session_id: String,
    pub(crate) options: Options,
    pub(crate) host: Arc<Host>,
    pub(crate) steering: Steering,
    pub(crate) events: Sink,
}

pub(crate) enum Outcome {
    /// `usage` is that of the last request.
    Completed {
        stop_reason: String,
        usage: Option<Usage>,
    },
    Failed(ProviderError),
    /// The model was still calling tools, or waiting for subagents, at `max_steps`.
    OutOfSteps,
    Interrupted,
}

impl Turn {
    /// Runs to an outcome, and gives the history back with whatever the turn added.
    pub(crate) async fn run(
        &self,
        history: History,
        input: Content,
        cancel: CancellationToken,
    ) -> (History, Outcome) {
        let mut transcript = Transcript::new(history);
        transcript.add_user(input);
        let outcome = match cancel.run_until_cancelled(self.steps(&mut transcript)).await {
            None => Outcome::Interrupted,
            Some(Ok(outcome)) => outcome,
            Some(Err(error)) => {
                // What the provider refused must not be sent again with every later turn.
                match error.cause {
                    Cause::Passing(_) | Cause::Circumstance => {}
                    Cause::Content => transcript.reduce_to_text(usize::MAX),
                    Cause::Size => transcript.reduce_to_text(KEPT_OF_OVERSIZED_TEXT),
                }
                Outcome::Failed(error)
            }
        };
        (transcript.into_history(), outcome)
    }

    async fn steps(&self, transcript: &mut Transcript) -> Result<Outcome, ProviderError> {
        let model = Model::find(&self.options.providers, &self.options.model)?;
        if self.events.run_id().is_none() {
            for text in self.options.tools.connect().await {
                self.events.emit(Event::Notice { text }).await;
            }
        }
        let mut tools = ToolRunner::new(&self.options, &self.host, &self.events);
        // Dropping it, as an interrupt or a failure does, ends every subagent.
        let mut crew = Crew::new(self);
        let (mut index, max) = (0, self.options.max_steps);
        loop {
            index += 1;
            self.events.emit(Event::Step { index, max }).await;
            for message in crew.take_notes().into_iter().chain(self.steering.take()) {
                transcript.add_user(message);
            }
            let Reply { tool_calls, stop_reason, usage, extra } =
                self.ask_with_room(&model, transcript).await?;
            if tool_calls.is_empty() && index == max && (crew.is_working() || crew.has_notes()) {
                return Ok(Outcome::OutOfSteps);
            }
            if tool_calls.is_empty() && self.steering.is_empty() && crew.is_working() {
                self.events.emit(Event::Parked).await;
                tokio::select! {
                    () = crew.all_ended() => {}
                    () = self.steering.arrived() => {}
                }
            }
            let has_news = !self.steering.is_empty() || crew.has_notes();
            if tool_calls.is_empty() && (!has_news || index == max) {
                let messages = self.prompt(&transcript.history).map(Cow::into_owned).collect();
                self.events.emit(Event::MessagesUpdated { messages }).await;
                transcript.commit_reply(Vec::new(), extra);
                return Ok(Outcome::Completed { stop_reason, usage });
            }
            let calls: Vec<Call> = tool_calls
                .into_iter()
                .map(|call| Call::new(call, stop_reason == "length"))
                .collect();
            transcript.commit_reply(calls.iter().map(Call::for_history).collect(), extra);
            tools
                .run(&calls, &mut crew, |index, result| transcript.record_result(index, result))
                .await;
            transcript.commit_results();
            if index == max {
                return Ok(Outcome::OutOfSteps);
            }
        }
    }

    pub(crate) fn prompt<'a>(
        &'a self,
        history: &'a History,
    ) -> impl Iterator<Item = Cow<'a, Message>> {
        std::iter::once(Cow::Borrowed(&*self.options.system_prompt)).chain(history.prompt())
    }
}
