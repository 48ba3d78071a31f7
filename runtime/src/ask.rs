//! One request to the model, with its retries.

use jangate_protocol::event::{Event, Provenance};
use jangate_protocol::tools::ToolSpec;

use crate::history::Prompt;
use crate::provenance;
use crate::provider::{ErrorKind, Model, Payload, ProviderError, Reply, Request, retry};
use crate::turn::Turn;

/// `messages_updated` carries the whole history, and has to fit a gateway's default line cap.
const MAX_REQUEST_BYTES: usize = 48 * 1024 * 1024;

pub(crate) struct Question {
    pub(crate) prompt: Prompt,
    pub(crate) tools: Vec<ToolSpec>,
    /// Whether the reply streams to the client. Its provenance and usage always do.
    pub(crate) is_shown: bool,
    pub(crate) may_retry: bool,
}

/// Made once for all attempts, so that a long history is not held in several forms at once.
struct Encoded {
    payload: Payload,
    provenance: Provenance,
    is_shown: bool,
}

impl Turn {
    /// The reply's text goes into `draft`. Tries again after a passing failure, but never once
    /// output has begun: it cannot be unsaid.
    pub(crate) async fn ask(
        &self,
        model: &Model,
        Question { prompt, tools, is_shown, may_retry }: Question,
        draft: &mut String,
    ) -> Result<Reply, ProviderError> {
        let request = Request::new(model, prompt, tools);
        let provenance = provenance::of(&request, model, &self.session_id, self.events.run_id());
        if provenance.body_bytes > MAX_REQUEST_BYTES {
            let message = format!("the request would be over {MAX_REQUEST_BYTES} bytes");
            return Err(ProviderError::new(ErrorKind::ContextOverflow, message));
        }
        let encoded = Encoded { payload: model.encode(request), provenance, is_shown };
        let max_attempts = 1 + u32::from(model.max_retries());
        let mut attempt = 1;
        loop {
            let mut has_output = false;
            let error = match self.ask_once(model, &encoded, draft, &mut has_output).await {
                Err(error) if may_retry && !has_output && attempt < max_attempts => error,
                outcome => return outcome,
            };
            let Some(delay) = retry::delay(&error, attempt) else { return Err(error) };
            attempt += 1;
            let (delay_ms, reason) = (delay.as_millis() as u64, error.message);
            self.events.emit(Event::Retry { attempt, max_attempts, delay_ms, reason }).await;
            tokio::time::sleep(delay).await;
        }
    }

    async fn ask_once(
        &self,
        model: &Model,
        encoded: &Encoded,
        draft: &mut String,
        has_output: &mut bool,
    ) -> Result<Reply, ProviderError> {
        self.events.emit(Event::RequestProvenance(encoded.provenance.clone())).await;
        let mut stream =
            model.open(&crate::session::HTTP_CLIENTS, &encoded.payload, &self.session_id).await?;
        while let Some(delta) = stream.next().await? {
            *has_output = true;
            if let Event::Token { text } = &delta {
                draft.push_str(text);
            }
            if encoded.is_shown {
                self.events.emit(delta).await;
            }
        }
        let reply = stream.finish()?;
        if let Some(usage) = reply.usage {
            self.events.emit(Event::TurnUsage { usage }).await;
        }
        Ok(reply)
    }
}
