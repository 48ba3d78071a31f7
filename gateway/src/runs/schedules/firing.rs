//! The task that starts each due schedule's run, or notes why it cannot.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use jangate_adapters::run::Failure;
use jangate_auth::Identity;
use jangate_config::Profile;
use jangate_protocol::excerpt;
use jangate_protocol::gateway::{ErrorKind, Refusal};
use jangate_protocol::runs::RunFailure;
use jangate_store::runs::Firing;
use jangate_store::schedules::{DueSchedule, DueSchedules, Skip};
use tokio::time::{Instant, sleep_until};
use tracing::{error, info};

use super::grants::{Obstacle, check_attended};
use super::timetable::Timetable;
use super::{Schedules, check_allows_schedules};
use crate::runs::RunError;
use crate::shutdown::Shutdown;
use crate::telemetry::METRICS;

const FIRINGS_AT_ONCE: usize = 16;
/// How soon this sees another node's schedule or a change of the clock, and stores renewals.
const POLL_INTERVAL: Duration = Duration::from_secs(10);
pub(super) const STORE_RETRY: Duration = Duration::from_secs(2);
const MAX_MESSAGE_BYTES: usize = 1000;

impl Schedules {
    pub(super) async fn keep_firing(self: Arc<Self>, shutdown: Shutdown) {
        let fire_on_time = async {
            let mut was_failing = false;
            loop {
                let outcome = self.fire_all_due().await;
                if let (Err(error), false) = (&outcome, was_failing) {
                    error!(cause = %error, "cannot fire schedules; they stay due meanwhile");
                }
                was_failing = outcome.is_err();
                tokio::select! {
                    () = sleep_until(outcome.unwrap_or(Instant::now() + STORE_RETRY)) => {}
                    () = self.rescheduled.notified() => {}
                }
            }
        };
        shutdown.draining.run_until_cancelled(fire_on_time).await;
        shutdown.stopping.cancelled().await;
        let _ = self.store_renewals().await;
    }

    /// Returns when to look again. An error leaves some schedules due, and holds up no other.
    async fn fire_all_due(&self) -> Result<Instant, RunError> {
        self.store_renewals().await?;
        let (mut after, mut last_error) = ((0, String::new()), None);
        loop {
            let DueSchedules { schedules, now, next_at } =
                self.store.due_schedules(after, FIRINGS_AT_ONCE).await?;
            let Some(last) = schedules.last() else {
                let wait = next_at.map_or(POLL_INTERVAL, |at| Duration::from_millis(at - now));
                return last_error.map_or(Ok(Instant::now() + wait.min(POLL_INTERVAL)), Err);
            };
            after = (last.due_at, last.id.clone());
            let outcomes = join_all(schedules.into_iter().map(|due| self.fire(due, now))).await;
            last_error = outcomes.into_iter().find_map(Result::err).or(last_error);
        }
    }

    /// The next time is counted from `now`, so all the times that an outage missed fire as one.
    async fn fire(&self, due: DueSchedule, now: u64) -> Result<(), RunError> {
        let firing = |next_at| Firing { schedule_id: due.id.clone(), due_at: due.due_at, next_at };
        let timetable = Timetable::parse(&due.cron, &due.time_zone);
        let next_after = |run_at| timetable.as_ref().ok().and_then(|it| it.next(now, run_at));
        let judged = match &timetable {
            Ok(_) => self.judge(&due),
            Err(why) => Err(Obstacle::Stop(failure("invalid_request", why))),
        };
        let obstacle = match judged {
            Err(obstacle) => obstacle,
            Ok((identity, profile)) => {
                let firing = firing(next_after(Some(now)));
                match self.runs.fire(&identity, profile, due.body.clone(), firing).await {
                    Ok(None) => return Ok(()),
                    Ok(Some(run)) => {
                        METRICS.schedule_event("fired");
                        info!(schedule = due.id, run, "a schedule fired");
                        return Ok(());
                    }
                    // The gateway is at fault, so the firing is only late.
                    Err(error)
                        if error.is(ErrorKind::NoCapacity) || error.is(ErrorKind::Draining) =>
                    {
                        return Err(error);
                    }
                    Err(error) => Obstacle::Skip(refused_run(error)),
                }
            }
        };
        let (next_at, why) = match obstacle {
            Obstacle::Skip(why) => (next_after(due.last_run_at), why),
            Obstacle::Stop(why) => (None, why),
        };
        let kind = why.kind.clone();
        if self.store.skip_firing(Skip { firing: firing(next_at), why }).await? {
            match next_at {
                Some(_) => note_skipped(&due.id, &kind),
                None => note_stopped(&due.id, &kind),
            }
        }
        Ok(())
    }

    /// Who the run is for, under today's config.
    fn judge(&self, due: &DueSchedule) -> Result<(Identity, Arc<Profile>), Obstacle> {
        check_attended(due.unattended_for, self.config.get().runs.schedule_life)?;
        let identity = self.honour(&due.grant)?;
        // Otherwise its runs would be those of a user who cannot see it.
        if !self.access.names_of(&identity.owner).iter().any(|name| name.digest() == due.owner) {
            let why = "it was made under a `same_as` that the gateway no longer has";
            return Err(Obstacle::Skip(failure(ErrorKind::Forbidden.as_str(), why)));
        }
        let skip = |it: Refusal| Obstacle::Skip(failure(it.kind.as_str(), it.message));
        let profile = self.access.profile_for(&identity, Some(&due.profile)).map_err(skip)?;
        check_allows_schedules(&identity, &profile).map_err(skip)?;
        if due.is_last_run_open {
            return Err(Obstacle::Skip(failure("busy", "its last run was still open")));
        }
        Ok((identity, profile))
    }
}

pub(super) fn failure(kind: &str, message: impl AsRef<str>) -> RunFailure {
    RunFailure { kind: kind.into(), message: excerpt(message.as_ref(), MAX_MESSAGE_BYTES) }
}

fn refused_run(error: RunError) -> RunFailure {
    match error {
        error if error.is_busy() => failure("busy", error.to_string()),
        RunError::Invalid(why) => failure("invalid_request", why),
        other => {
            let Failure { kind, message, .. } = other.into();
            failure(kind.as_deref().unwrap_or("error"), message)
        }
    }
}

fn note_skipped(schedule: &str, kind: &str) {
    METRICS.schedule_event("skipped");
    info!(schedule, kind, "a schedule's firing was skipped");
}

pub(super) fn note_stopped(schedule: &str, kind: &str) {
    METRICS.schedule_event("stopped");
    info!(schedule, kind, "a schedule was stopped");
}
