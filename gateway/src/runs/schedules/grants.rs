//! How long a schedule may act for its owner: until a revocation, or until they have long been away.

use std::sync::Arc;
use std::time::Duration;

use jangate_auth::{Grant, Identity};
use jangate_protocol::runs::RunFailure;
use jangate_store::Error;
use jangate_store::schedules::Renewal;
use tokio::time::sleep;

use super::Schedules;
use super::firing::{STORE_RETRY, failure, note_stopped};

const PAGE: usize = 256;
/// A request is written down only if it moves the end by more than this part of the life.
const RENEWALS_PER_LIFE: u32 = 1000;

/// Why a schedule starts no run.
pub(super) enum Obstacle {
    /// It tries again at its next time.
    Skip(RunFailure),
    /// It is paused until its owner resumes it.
    Stop(RunFailure),
}

impl Schedules {
    /// A refusal by the config only skips, so that mending a mistake there brings every schedule back.
    pub(super) fn honour(&self, grant: &str) -> Result<Identity, Obstacle> {
        let unreadable = |_| Obstacle::Skip(failure("error", "this gateway cannot read its grant"));
        let grant: Grant = serde_json::from_str(grant).map_err(unreadable)?;
        self.access.honour(&grant).map_err(|refusal| match self.access.is_revoked(&grant) {
            true => Obstacle::Stop(failure("revoked", refusal.message)),
            false => Obstacle::Skip(failure(refusal.kind.as_str(), refusal.message)),
        })
    }

    /// Stops schedules at a revocation, and not only at their next time, by when it may be lifted.
    pub(super) async fn watch_revocations(self: Arc<Self>) {
        let mut changes = self.access.grant_changes();
        loop {
            match self.stop_revoked().await {
                Ok(()) => changes.changed().await,
                Err(_) => sleep(STORE_RETRY).await,
            }
        }
    }

    async fn stop_revoked(&self) -> Result<(), Error> {
        let mut after = String::new();
        loop {
            let page = self.store.schedule_grants(&after, PAGE).await?;
            let Some(last) = page.last() else { return Ok(()) };
            after.clone_from(&last.id);
            for found in page {
                let Err(Obstacle::Stop(why)) = self.honour(&found.grant) else { continue };
                let (id, kind) = (found.id.clone(), why.kind.clone());
                if self.store.stop_schedule(found, why).await? {
                    note_stopped(&id, &kind);
                }
            }
        }
    }

    /// Stores the requests that have renewed schedules since the last call.
    pub(super) async fn store_renewals(&self) -> Result<(), Error> {
        let slack = self.config.get().runs.schedule_life / RENEWALS_PER_LIFE;
        for requests in self.access.schedule_users.unstored().chunks(PAGE) {
            let renewals = requests.iter().map(|((owner, profile, key_id), at)| Renewal {
                names: self.access.names_of(owner),
                profile: profile.clone(),
                key_id: key_id.clone(),
                ago: at.elapsed(),
            });
            self.store.renew_schedules(renewals.collect(), slack).await?;
            self.access.schedule_users.forget(requests);
        }
        Ok(())
    }
}

pub(super) fn check_attended(unattended_for: Duration, life: Duration) -> Result<(), Obstacle> {
    if unattended_for <= life + life / RENEWALS_PER_LIFE {
        return Ok(());
    }
    let life = humantime::format_duration(life);
    let why = format!("its owner made no request for {life}, which is runs.schedule_life");
    Err(Obstacle::Stop(failure("expired", why)))
}
