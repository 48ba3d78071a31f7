//! Who has lately sent a token that could use a profile with schedules. Those requests keep their
//! schedules going, and this spares each of them a write to the store.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use jangate_auth::Identity;
use jangate_config::Config;
use jangate_protocol::gateway::Owner;

const MAX_NOTED: usize = 100_000;

/// A user, a profile, and the id of the API key if they sent one.
type Sender = (Owner, String, Option<String>);
type LastRequests = HashMap<Sender, Instant>;

#[derive(Default)]
pub(crate) struct ScheduleUsers(Mutex<LastRequests>);

impl ScheduleUsers {
    fn lock(&self) -> MutexGuard<'_, LastRequests> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn note(&self, caller: &Identity, config: &Config) {
        for profile in config.profiles.values().filter(|it| it.schedules) {
            if profile.scope.as_deref().is_none_or(|scope| caller.has_scope(scope)) {
                let mut noted = self.lock();
                if noted.len() < MAX_NOTED {
                    let key_id = caller.key_id().map(Into::into);
                    noted.insert(
                        (caller.owner.clone(), profile.name.clone(), key_id),
                        Instant::now(),
                    );
                }
            }
        }
    }

    pub(crate) fn unstored(&self) -> Vec<(Sender, Instant)> {
        self.lock().iter().map(|(key, at)| (key.clone(), *at)).collect()
    }

    /// Forgets these, unless there has been a later request.
    pub(crate) fn forget(&self, stored: &[(Sender, Instant)]) {
        let mut noted = self.lock();
        for (key, at) in stored {
            if noted.get(key) == Some(at) {
                noted.remove(key);
            }
        }
    }
}
