//! Asks again when a refusal has shown which settings the model takes.

use super::Asker;
use crate::provider::{ProviderError, Reply};

/// A provider names one setting at a time, and may refuse several efforts in turn.
const MAX_ATTEMPTS: u32 = 10;

impl Asker<'_> {
    pub(super) async fn ask_with_taken_settings(
        &self,
        may_retry: bool,
    ) -> Result<Reply, ProviderError> {
        let mut attempt = 1;
        loop {
            let reason = match self.ask_with_room(may_retry).await {
                Err(error) if error.has_taught && attempt < MAX_ATTEMPTS => error.message,
                outcome => return outcome,
            };
            attempt += 1;
            self.tell_of_changed_request(attempt, MAX_ATTEMPTS, reason).await;
        }
    }
}
