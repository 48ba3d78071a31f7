//! Gets the model's next reply. That can take many requests, and each layer calls the one below it:
//!
//! 1. `fallback` asks other models when a provider fails.
//! 2. `remedy` finds what to leave out of a conversation that the provider refuses.
//! 3. `settings` asks again without a setting that the provider refuses.
//! 4. `compact` summarises a conversation that is too long.
//! 5. `output` adds the native form of the turn's output schema, unless that is refused.
//! 6. `request` sends one request, and retries it.
//!
//! To the turn this is one action. A resumed turn starts it again, and keeps any finished summary.

mod compact;
mod fallback;
mod images;
mod output;
mod provenance;
mod remedy;
mod request;
mod settings;
mod token_estimate;
mod window;

use std::sync::atomic::AtomicBool;

use super::worker::EmbeddedWorker;
use crate::history::{History, Remedy};
use crate::provider::{Model, ProviderError, Reply};
use crate::tools::Toolbox;
use crate::turn::{AgentId, Transcript};

pub(super) async fn next(worker: &EmbeddedWorker, agent: AgentId) -> Result<Reply, ProviderError> {
    fallback::ask(worker, agent).await
}

#[derive(Clone, Copy)]
struct Asker<'a> {
    worker: &'a EmbeddedWorker,
    model: &'a Model,
    /// The agent's tools, as this model takes them.
    tools: &'a Toolbox,
    agent: AgentId,
    /// The remedy that is being tried. The history keeps it only if it works.
    trial: Option<&'a Remedy>,
    is_fallback: bool,
    /// Another model is asked if this one's provider fails.
    has_fallback: bool,
    /// Set once the client has been sent any text, reasoning or call of this reply.
    has_output: &'a AtomicBool,
}

impl Asker<'_> {
    fn transcript<T>(&self, work: impl FnOnce(&mut Transcript) -> T) -> T {
        self.worker.turn.with(|turn| work(turn.transcript(self.agent)))
    }

    /// Reads the history as it would be with the remedy on trial.
    fn history<T>(&self, read: impl FnOnce(&History) -> T) -> T {
        self.transcript(|Transcript { history, .. }| match self.trial {
            Some(remedy) => history.with_remedy(remedy, read),
            None => read(history),
        })
    }

    /// Whether the client has been sent any of the reply's text, which cannot be taken back.
    fn has_streamed(&self) -> bool {
        self.transcript(|transcript| !transcript.draft.is_empty())
    }
}
