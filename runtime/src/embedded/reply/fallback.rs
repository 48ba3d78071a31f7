//! Asks a model's fallbacks when its provider fails.

use std::sync::atomic::{AtomicBool, Ordering};

use jangate_protocol::event::Event;

use super::Asker;
use crate::embedded::worker::EmbeddedWorker;
use crate::provider::{ErrorKind, Model, ProviderError, Reply};
use crate::turn::AgentId;

/// Starts with the model that the agent is using, and leaves it using the last one that was asked.
pub(super) async fn ask(worker: &EmbeddedWorker, agent: AgentId) -> Result<Reply, ProviderError> {
    let (models, has_output) = (worker.models.all(), AtomicBool::new(false));
    let mut place = worker.place_in_use(agent);
    let mut failure: Option<ProviderError> = None;
    loop {
        let (model, next) = (&models[place], models.get(place + 1));
        let tools = worker.tools_for(model);
        let asker = Asker {
            worker,
            model,
            tools: &tools,
            agent,
            trial: None,
            is_fallback: place > 0,
            has_fallback: next.is_some(),
            has_output: &has_output,
        };
        asker.tell_of_withheld_images().await;
        let error = match asker.ask_with_remedies().await {
            Ok(mut reply) => {
                tools.restore_arguments(&mut reply.tool_calls);
                return Ok(reply);
            }
            Err(error) => error,
        };
        let all = match failure {
            _ if error.kind.stops_every_model() => return Err(error),
            None if error.kind.is_about_provider() => error.clone(),
            None => return Err(error),
            // Whatever a fallback refuses, the next one may take.
            Some(earlier) => followed_by(earlier, model, &error),
        };
        let Some(next) = next.filter(|_| !has_output.load(Ordering::Relaxed)) else {
            return Err(all);
        };
        (failure, place) = (Some(all), place + 1);
        worker.turn.with(|turn| turn.use_fallback(agent, Some(next.name())));
        asker.tell_of_fallback(error, next, place).await;
    }
}

impl Asker<'_> {
    async fn tell_of_fallback(&self, error: ProviderError, next: &Model, place: usize) {
        let retry = Event::Retry {
            attempt: place as u32 + 1,
            max_attempts: self.worker.models.all().len() as u32,
            delay_ms: 0,
            reason: format!("{} Trying {next} in place of {}", sentence(&error), self.model),
            unreachable: error.unreachable,
        };
        self.worker.events.emit(retry).await;
        let left_out = self.worker.tools_for(next).notice_of_left_out();
        if left_out != self.tools.notice_of_left_out()
            && let Some(text) = left_out
        {
            self.worker.events.emit(Event::Notice { text }).await;
        }
    }
}

/// It keeps the earlier kind, since that failure is the one to mend.
fn followed_by(earlier: ProviderError, model: &Model, error: &ProviderError) -> ProviderError {
    let message = format!("{} The fallback {model} failed too: {error}", sentence(&earlier));
    let mut both = ProviderError::new(earlier.kind, message);
    both.unreachable = error.unreachable;
    both
}

fn sentence(error: &ProviderError) -> String {
    format!("{}.", error.message.trim_end().trim_end_matches('.'))
}

impl ErrorKind {
    /// Whether another provider could well answer the very same conversation.
    fn is_about_provider(self) -> bool {
        use ErrorKind::*;
        match self {
            Unreachable | TimedOut | Unavailable | RateLimited | ServerError | BrokenStream
            | KeyRefused | OutOfCredit | Account | UnknownModel | Unusable | Misconfigured
            | NeedsResponses => true,
            SettingRefused(_) | ToolsRefused | ContentRefused | ImagesRefused | ContextOverflow
            | BudgetSpent | NotLeased => false,
        }
    }

    fn stops_every_model(self) -> bool {
        matches!(self, Self::BudgetSpent | Self::NotLeased)
    }
}
