//! A provider may refuse what it, or another, once took. This finds what to leave out.

use jangate_protocol::event::Event;
use sha2::{Digest, Sha256};

use crate::history::{History, Remedy};
use crate::provider::{ErrorKind, Model, Payload, ProviderError, Reply, Request};
use crate::transcript::Transcript;
use crate::turn::Turn;

impl Turn {
    /// Asks for the next reply. After a refusal it tries each remedy that changes the request, and
    /// the one that works stays on the newest entry, so that later turns are not refused first.
    pub(crate) async fn ask_with_remedies(
        &self,
        model: &Model,
        transcript: &mut Transcript,
    ) -> Result<Reply, ProviderError> {
        let refusal = match self.ask_with_room(model, transcript, true).await {
            Err(error) if transcript.draft.is_empty() => error,
            outcome => return outcome,
        };
        let remedies = match refusal.kind {
            ErrorKind::ContentRefused | ErrorKind::ServerError | ErrorKind::BrokenStream => {
                Remedy::each(&model.name(), &refusal.message)
            }
            ErrorKind::ImagesRefused => vec![Remedy::of_images(&model.name())],
            _ => return Err(refusal),
        };
        let is_refusal = |error: &ProviderError, transcript: &Transcript| {
            (matches!(error.kind, ErrorKind::ContentRefused | ErrorKind::ImagesRefused)
                || error.kind.is_crash())
                && transcript.draft.is_empty()
        };
        // A crash has been retried already, and further waits would let a recovery pass for a cure.
        let may_retry = !refusal.kind.is_crash();
        let mut may_be_chance = refusal.kind == ErrorKind::ContentRefused;
        let mut tried = vec![request_hash(model, &transcript.history)];
        for remedy in remedies {
            let hash =
                request_hash(model, &Trial::of(remedy.clone(), transcript).transcript.history);
            if tried.contains(&hash) {
                continue;
            }
            tried.push(hash);
            // Nothing is left out for a refusal that does not come again.
            if left_out(&remedy).is_some() && std::mem::take(&mut may_be_chance) {
                match self.ask_with_room(model, transcript, may_retry).await {
                    Err(error) if is_refusal(&error, transcript) => {}
                    outcome => return outcome,
                }
            }
            let trial = Trial::of(remedy.clone(), transcript);
            match self.ask_with_room(model, trial.transcript, may_retry).await {
                Ok(reply) => {
                    trial.keep();
                    if let Some(what) = left_out(&remedy) {
                        let text = format!(
                            "The model refused the conversation, so it was sent without {what}. The thread keeps all of it."
                        );
                        self.events.emit(Event::Notice { text }).await;
                    }
                    return Ok(reply);
                }
                Err(error) if is_refusal(&error, trial.transcript) => {}
                Err(error) => return Err(error),
            }
        }
        Err(refusal)
    }
}

/// A remedy that is taken back unless it is kept, even if the turn is dropped meanwhile.
struct Trial<'a> {
    transcript: &'a mut Transcript,
    /// `None` once it is kept.
    before: Option<Option<Remedy>>,
}

impl<'a> Trial<'a> {
    fn of(remedy: Remedy, transcript: &'a mut Transcript) -> Self {
        let before = transcript.history.entries.last_mut().map(|newest| {
            let both = newest.remedy.iter().fold(remedy, Remedy::and);
            newest.remedy.replace(both)
        });
        Self { transcript, before }
    }

    fn keep(mut self) {
        self.before = None;
    }
}

impl Drop for Trial<'_> {
    fn drop(&mut self) {
        if let (Some(newest), Some(before)) =
            (self.transcript.history.entries.last_mut(), self.before.take())
        {
            newest.remedy = before;
        }
    }
}

fn request_hash(model: &Model, history: &History) -> [u8; 32] {
    let request = Request::new(model, history.prompt("", &model.name()), Vec::new());
    match model.encode(request) {
        Payload::Json(body) => Sha256::digest(body).into(),
        Payload::Demo(_) => [0; 32],
    }
}

fn left_out(remedy: &Remedy) -> Option<&'static str> {
    match (remedy.no_images, remedy.no_unanswered) {
        (true, true) => Some("its images and the messages that were refused before"),
        (true, false) => Some("its images"),
        (false, true) => Some("the messages that were refused before"),
        (false, false) => None,
    }
}
