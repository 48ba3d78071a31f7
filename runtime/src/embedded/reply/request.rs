//! One request to the model, with its retries.

use std::sync::atomic::Ordering;
use std::time::Instant;

use jangate_protocol::event::{Event, Provenance};
use jangate_protocol::tools::ToolSpec;

use super::{Asker, provenance};
use crate::history::Prompt;
use crate::provider::{ErrorKind, OutputFormat, Payload, ProviderError, Reply, Request, retry};

/// `messages_updated` carries the whole history, and has to fit a gateway's default line cap.
const MAX_REQUEST_BYTES: usize = 48 * 1024 * 1024;

pub(super) struct Question {
    pub(super) prompt: Prompt,
    pub(super) tools: Vec<ToolSpec>,
    pub(super) output: Option<OutputFormat>,
    pub(super) may_retry: bool,
}

/// Where a reply's text goes. The client is sent its provenance and usage either way.
pub(super) enum Destination<'a> {
    /// It streams to the client, and into the transcript's draft.
    Client,
    Private(&'a mut String),
}

impl Asker<'_> {
    /// Retries a failure that may pass, but only until the reply's first delta has arrived.
    pub(super) async fn ask(
        &self,
        Question { prompt, tools, output, may_retry }: Question,
        mut destination: Destination<'_>,
    ) -> Result<Reply, ProviderError> {
        let (model, events) = (self.model, &self.worker.events);
        let mut request = Request::new(model, prompt, tools);
        request.output = output;
        let quirks = &self.worker.session.agent.0.quirks;
        let mut adapted = quirks.adapt(model, &mut request)?;
        for text in std::mem::take(&mut adapted.notices) {
            events.emit(Event::Notice { text }).await;
        }
        let provenance = provenance::of(&request, model, &self.worker.thread_id, events.run_id());
        if provenance.body_bytes > MAX_REQUEST_BYTES {
            let message = format!("the request would be over {MAX_REQUEST_BYTES} bytes");
            return Err(ProviderError::new(ErrorKind::ContextOverflow, message));
        }
        // Encoded once for all attempts, so that a long history is not held in several forms.
        let payload = model.encode(request);
        let max_attempts = 1 + u32::from(model.max_retries());
        let mut attempt = 1;
        loop {
            let (mut has_output, started) = (false, Instant::now());
            let sent = self.send(&payload, &provenance, &mut destination, &mut has_output).await;
            let error = match sent {
                Err(mut error) if !has_output && quirks.learn(model, &adapted, &error) => {
                    error.has_taught = true;
                    return Err(error);
                }
                Err(error) if may_retry && !has_output && attempt < max_attempts => error,
                outcome => return outcome,
            };
            let Some(delay) = retry::delay(&error, attempt) else { return Err(error) };
            if self.has_fallback && retry::yields_to_fallback(&error, delay, started.elapsed()) {
                return Err(error);
            }
            attempt += 1;
            let delay_ms = delay.as_millis() as u64;
            let ProviderError { message: reason, unreachable, .. } = error;
            events
                .emit(Event::Retry { attempt, max_attempts, delay_ms, reason, unreachable })
                .await;
            tokio::time::sleep(delay).await;
        }
    }

    /// Announces that a refused request goes again at once, in another form. This also tells the
    /// gateway not to charge for the refused one.
    pub(super) async fn tell_of_changed_request(
        &self,
        attempt: u32,
        max_attempts: u32,
        reason: String,
    ) {
        let retry = Event::Retry { attempt, max_attempts, delay_ms: 0, reason, unreachable: false };
        self.worker.events.emit(retry).await;
    }

    async fn send(
        &self,
        payload: &Payload,
        provenance: &Provenance,
        destination: &mut Destination<'_>,
        has_output: &mut bool,
    ) -> Result<Reply, ProviderError> {
        let (clients, events) = (&self.worker.session.agent.0.http, &self.worker.events);
        events.emit(Event::RequestProvenance(provenance.clone())).await;
        let mut stream = self.model.open(clients, payload, &self.worker.thread_id).await?;
        // A frontend builds a call from its deltas, so it gets none that the tool would not take.
        let mut translated_calls = Vec::new();
        while let Some(delta) = stream.next().await? {
            *has_output = true;
            match &delta {
                Event::ToolCallStarted { id, name } if self.tools.is_translated(name) => {
                    translated_calls.push(id.clone());
                }
                Event::ToolCallArgsDelta { id, .. } if translated_calls.contains(id) => continue,
                _ => {}
            }
            let text = if let Event::Token { text } = &delta { text.as_str() } else { "" };
            match destination {
                Destination::Private(reply) => reply.push_str(text),
                Destination::Client => {
                    self.has_output.store(true, Ordering::Relaxed);
                    self.transcript(|transcript| transcript.draft.push_str(text));
                    events.emit(delta).await;
                }
            }
        }
        let reply = stream.finish()?;
        // A fallback is named even if its provider reports no usage.
        let model = self.is_fallback.then(|| self.model.to_string());
        if reply.usage.is_some() || model.is_some() {
            events.emit(Event::TurnUsage { usage: reply.usage.unwrap_or_default(), model }).await;
        }
        Ok(reply)
    }
}
