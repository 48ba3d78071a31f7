//! The turn loop: ask the model, run the tools that it calls, and repeat until it answers.
//!
//! It knows no envelope. Its events go to a [`Sink`], and its caller reports the [`Outcome`].

use std::sync::Arc;

use jangate_protocol::content::Content;
use jangate_protocol::event::{Event, Message, Usage};
use tokio_util::sync::CancellationToken;

use crate::host::Host;
use crate::provenance;
use crate::provider::{Cause, Model, ProviderError, Reply, Request, retry};
use crate::session::Options;
use crate::sink::Sink;
use crate::steering::Steering;
use crate::subagents::Crew;
use crate::tools::{Call, ToolRunner};
use crate::transcript::Transcript;

/// `messages_updated` carries the whole history, and has to fit a gateway's default line cap.
const MAX_REQUEST_BYTES: usize = 48 * 1024 * 1024;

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
        self,
        history: Vec<Message>,
        input: Content,
        cancel: CancellationToken,
    ) -> (Vec<Message>, Outcome) {
        let (earlier, input_has_images) = (history.len(), input.images().next().is_some());
        let mut transcript = Transcript::new(history);
        transcript.add_user(input);
        let outcome = match cancel.run_until_cancelled(self.steps(&mut transcript)).await {
            None => Outcome::Interrupted,
            Some(Ok(outcome)) => outcome,
            Some(Err(error)) => {
                // What the provider refused must not be sent again with every later turn.
                match error.cause {
                    Cause::Passing(_) | Cause::Circumstance => {}
                    Cause::Content if !input_has_images => transcript.truncate(earlier + 1),
                    Cause::Content | Cause::Size => transcript.truncate(earlier),
                }
                Outcome::Failed(error)
            }
        };
        (transcript.into_history(), outcome)
    }

    async fn steps(&self, transcript: &mut Transcript) -> Result<Outcome, ProviderError> {
        let model = Model::find(&self.options.providers, &self.options.model)?;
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
                self.ask(&model, transcript).await?;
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
                let messages = self.prompt(transcript).cloned().collect();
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

    /// Tries again after a passing failure, but never once output has begun: it cannot be unsaid.
    async fn ask(
        &self,
        model: &Model,
        transcript: &mut Transcript,
    ) -> Result<Reply, ProviderError> {
        let max_attempts = 1 + u32::from(model.max_retries().unwrap_or(retry::DEFAULT_MAX_RETRIES));
        let mut attempt = 1;
        loop {
            let mut has_output = false;
            let error = match self.ask_once(model, transcript, &mut has_output).await {
                Err(error) if !has_output && attempt < max_attempts => error,
                outcome => return outcome,
            };
            let Some(delay) = retry::delay(error.cause, attempt) else { return Err(error) };
            attempt += 1;
            let (delay_ms, reason) = (delay.as_millis() as u64, error.message);
            self.events.emit(Event::Retry { attempt, max_attempts, delay_ms, reason }).await;
            tokio::time::sleep(delay).await;
        }
    }

    async fn ask_once(
        &self,
        model: &Model,
        transcript: &mut Transcript,
        has_output: &mut bool,
    ) -> Result<Reply, ProviderError> {
        let request = Request::new(model, self.prompt(transcript), self.options.specs());
        let provenance = provenance::of(&request, model, &self.session_id, self.events.run_id());
        if provenance.body_bytes > MAX_REQUEST_BYTES {
            let message = format!(
                "the conversation would be over {MAX_REQUEST_BYTES} bytes; send less, or use session/reset"
            );
            return Err(ProviderError { message, cause: Cause::Size });
        }
        self.events.emit(Event::RequestProvenance(provenance)).await;

        let mut stream = model.open(request).await?;
        while let Some(delta) = stream.next().await? {
            *has_output = true;
            if let Event::Token { text } = &delta {
                transcript.draft.push_str(text);
            }
            self.events.emit(delta).await;
        }
        let reply = stream.finish()?;
        if let Some(usage) = reply.usage {
            self.events.emit(Event::TurnUsage { usage }).await;
        }
        Ok(reply)
    }

    fn prompt<'a>(&'a self, transcript: &'a Transcript) -> impl Iterator<Item = &'a Message> {
        std::iter::once(&*self.options.system_prompt).chain(transcript.messages())
    }
}
