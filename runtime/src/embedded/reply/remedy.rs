//! A provider may refuse a conversation that it, or another, once accepted. Its words seldom say why,
//! so this finds what to leave out by trying.

use jangate_protocol::event::Event;
use sha2::{Digest, Sha256};

use super::Asker;
use crate::history::{History, Remedy};
use crate::provider::{ErrorKind, Payload, ProviderError, Reply, Request};

impl Asker<'_> {
    /// Asks for the next reply. After a refusal it tries each remedy that changes the request. The one
    /// that works stays on the newest entry, so that later turns are not refused first.
    pub(super) async fn ask_with_remedies(&self) -> Result<Reply, ProviderError> {
        let refusal = match self.ask_with_taken_settings(true).await {
            Err(error) if self.is_refusal(&error) => error,
            outcome => return outcome,
        };
        let model = self.model.name();
        let (no_images, no_uploads) = (Remedy::of_images(&model), Remedy::of_uploads(&model));
        let remedies = match refusal.kind {
            ErrorKind::ImagesRefused => vec![no_images.clone(), no_images.and(&no_uploads)],
            ErrorKind::ContextOverflow => vec![no_uploads],
            _ => Remedy::each(&model, &refusal.message),
        };
        // A crash has been retried already. With more waiting, a server that recovered by itself
        // would make a remedy look as if it had worked.
        let may_retry = !refusal.kind.is_crash();
        let mut may_be_chance = refusal.kind == ErrorKind::ContentRefused;
        let mut tried = vec![self.request_hash()];
        for remedy in &remedies {
            let trial = Asker { trial: Some(remedy), ..*self };
            let hash = trial.request_hash();
            if tried.contains(&hash) {
                continue;
            }
            tried.push(hash);
            // Before any content is left out, the refusal has to happen a second time.
            if left_out(remedy).is_some() && std::mem::take(&mut may_be_chance) {
                match self.ask_with_taken_settings(may_retry).await {
                    Err(error) if self.is_refusal(&error) => {}
                    outcome => return outcome,
                }
            }
            match trial.ask_with_taken_settings(may_retry).await {
                Ok(reply) => {
                    self.keep(remedy).await;
                    return Ok(reply);
                }
                Err(error) if self.is_refusal(&error) => {}
                Err(error) => return Err(error),
            }
        }
        Err(refusal)
    }

    /// Some servers crash on a request that they cannot take, so a crash counts as a refusal.
    fn is_refusal(&self, ProviderError { kind, .. }: &ProviderError) -> bool {
        let is_refused = match kind {
            ErrorKind::ContentRefused | ErrorKind::ImagesRefused => true,
            ErrorKind::ContextOverflow => self.history(History::has_uploaded_data),
            _ => false,
        };
        (is_refused || kind.is_crash()) && !self.has_streamed()
    }

    async fn keep(&self, remedy: &Remedy) {
        self.transcript(|transcript| transcript.history.add_remedy(remedy));
        if let Some(what) = left_out(remedy) {
            let text = format!(
                "The model refused the conversation, so it was sent without {what}. The thread keeps all of it."
            );
            self.worker.events.emit(Event::Notice { text }).await;
        }
    }

    fn request_hash(&self) -> [u8; 32] {
        // The system prompt and the tools decide which signed reasoning is sent.
        let prompt = self.history(|it| it.prompt(&self.worker.system_prompt, &self.model.name()));
        match self.model.encode(Request::new(self.model, prompt, self.tools.specs())) {
            Payload::Json(body) => Sha256::digest(body).into(),
            Payload::Demo(_) => [0; 32],
        }
    }
}

fn left_out(remedy: &Remedy) -> Option<&'static str> {
    match (remedy.no_images, remedy.no_unanswered) {
        (true, true) => Some("its images, its PDFs and the messages that were refused before"),
        (true, false) => Some("its images and PDFs"),
        (false, true) => Some("the messages that were refused before"),
        (false, false) => remedy.no_uploads.then_some("the contents of its attachments"),
    }
}
