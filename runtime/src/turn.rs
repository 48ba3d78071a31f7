//! The turn loop: ask the model, run the tools that it calls, and repeat until it answers.
//!
//! It knows no envelope. Its events go to a [`Sink`], and its caller reports the [`Outcome`].

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use jangate_protocol::event::{Event, Usage};
use jangate_protocol::threads::{Origin, TurnEnd};
use tokio_util::sync::CancellationToken;

use crate::history::{Answer, End, Entry, History, Refusal, Refused};
use crate::host::Host;
use crate::provider::{ErrorKind, Model, ProviderError, Reply};
use crate::session::Options;
use crate::sink::Sink;
use crate::steering::Steering;
use crate::subagents::Crew;
use crate::tools::{Call, ToolRunner};
use crate::transcript::Transcript;

pub(crate) struct Turn {
    pub(crate) session_id: String,
    pub(crate) options: Options,
    pub(crate) host: Arc<Host>,
    pub(crate) steering: Steering,
    pub(crate) requests: Arc<Requests>,
    pub(crate) events: Sink,
}

/// What a turn and its subagents have asked of the model, together.
#[derive(Default)]
pub(crate) struct Requests {
    steps: AtomicU32,
    pub(crate) summaries: AtomicU32,
}

pub(crate) enum Outcome {
    /// `usage` is that of the last request.
    Completed {
        stop_reason: String,
        usage: Option<Usage>,
    },
    Failed(ProviderError),
    /// The model was still calling tools, or waiting for subagents, at this limit.
    OutOfSteps(u32),
    Interrupted,
}

impl Outcome {
    /// As it is saved. `model` is the one that the turn used.
    pub(crate) fn end(&self, model: Option<&str>) -> End {
        let (reason, error) = match self {
            Self::Completed { stop_reason, .. } => match stop_reason.as_str() {
                "length" | "model_length" | "model_context_window_exceeded" => {
                    (TurnEnd::Length, None)
                }
                why @ ("content_filter" | "refusal") => {
                    (TurnEnd::Error, Some(format!("the provider stopped the answer: {why}")))
                }
                _ => (TurnEnd::Completed, None),
            },
            Self::Failed(error) => (TurnEnd::Error, Some(error.message.clone())),
            Self::OutOfSteps(limit) => {
                let why = format!(
                    "the turn reached its limit of {limit} steps, and the model had not finished"
                );
                (TurnEnd::MaxSteps, Some(why))
            }
            Self::Interrupted => (TurnEnd::Interrupted, None),
        };
        let refused = match self {
            Self::Failed(ProviderError { kind: ErrorKind::ImagesRefused, .. }) => {
                Some(Refused::Images)
            }
            Self::Failed(ProviderError { kind: ErrorKind::ContextOverflow, .. }) => {
                Some(Refused::Size)
            }
            Self::Completed { .. } if reason == TurnEnd::Error => Some(Refused::Text),
            _ => None,
        };
        let refusal = refused.zip(model).map(|(of, model)| Refusal { model: model.into(), of });
        End { reason, error, refusal }
    }
}

impl Turn {
    /// Runs to an outcome, and gives the history back with whatever the turn added.
    pub(crate) async fn run(
        &self,
        history: History,
        question: Entry,
        cancel: CancellationToken,
    ) -> (History, Outcome) {
        let mut transcript = Transcript::new(history);
        transcript.add([question]);
        let mut crew = Crew::new(self);
        let model = Model::find(&self.options.providers, &self.options.model);
        let model_name = model.as_ref().ok().map(Model::name);
        let steps = async { self.steps(&model?, &mut transcript, &mut crew).await };
        let outcome = match cancel.run_until_cancelled(steps).await {
            None => Outcome::Interrupted,
            Some(outcome) => outcome.unwrap_or_else(Outcome::Failed),
        };
        self.steering.close();
        let mut undelivered = crew.dismiss().await;
        if self.options.saves_late_steers {
            undelivered.extend(self.take_steers());
        }
        (transcript.finish(undelivered, outcome.end(model_name.as_deref())), outcome)
    }

    async fn steps(
        &self,
        model: &Model,
        transcript: &mut Transcript,
        crew: &mut Crew<'_>,
    ) -> Result<Outcome, ProviderError> {
        if self.events.run_id().is_none() {
            for error in self.options.tools.connect().await {
                self.events.emit(Event::Notice { text: error.to_string() }).await;
            }
        }
        let mut tools = ToolRunner::new(&self.options, &self.host, &self.events);
        let mut index = 0;
        loop {
            if let Some(limit) = self.limit_reached(index) {
                return Ok(Outcome::OutOfSteps(limit));
            }
            index += 1;
            self.requests.steps.fetch_add(1, Ordering::Relaxed);
            self.events.emit(Event::Step { index, max: self.options.max_steps() }).await;
            transcript.add(crew.take_notes().into_iter().chain(self.take_steers()));
            let Reply { tool_calls, stop_reason, usage, extra, prompt_cut_to } =
                self.ask_with_remedies(model, transcript).await?;
            let (is_final, is_last) = (tool_calls.is_empty(), self.limit_reached(index).is_some());
            let calls: Vec<Call> = tool_calls
                .into_iter()
                .map(|call| Call::new(call, stop_reason == "length"))
                .collect();
            let answer = Answer {
                author: Some(model.name()),
                calls: calls.iter().map(|call| call.raw().clone().into()).collect(),
                reasoning: extra,
                prompt_cut_to,
                ..Answer::default()
            };
            if is_final && !is_last && self.steering.is_empty() && crew.is_working() {
                self.events.emit(Event::Parked).await;
                tokio::select! {
                    () = crew.all_ended() => {}
                    () = self.steering.arrived() => {}
                }
            }
            let has_delegated = crew.is_working() || crew.has_notes();
            if is_final && !has_delegated && (self.steering.is_empty() || is_last) {
                // Before any wait, so that no steer is accepted and then left unread.
                self.steering.close();
                let prompt = transcript.history.prompt(&self.options.system_prompt, &model.name());
                transcript.commit_answer(answer);
                self.events.emit(Event::MessagesUpdated { messages: prompt.messages }).await;
                return Ok(Outcome::Completed { stop_reason, usage });
            }
            transcript.commit_answer(answer);
            tools.run(&calls, crew, |index, result| transcript.record_result(index, result)).await;
            transcript.commit_results();
        }
    }

    /// The limit that allows no step after the `own` that this run has taken.
    fn limit_reached(&self, own: u32) -> Option<u32> {
        let Options { max_own_steps, max_total_steps, .. } = self.options;
        let total = self.requests.steps.load(Ordering::Relaxed);
        let limits = [(max_own_steps, own), (max_total_steps, total)];
        limits.into_iter().find_map(|(limit, taken)| (limit > 0 && taken >= limit).then_some(limit))
    }

    fn take_steers(&self) -> impl Iterator<Item = Entry> {
        self.steering.take().into_iter().map(|content| Entry::input(content, Some(Origin::Steer)))
    }
}
