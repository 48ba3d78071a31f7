//! Schedules, which start background runs at the times of a cron line. This file has what users do
//! with them.

mod firing;
mod grants;
mod timetable;

use std::sync::Arc;

use jangate_adapters::stream_json::{self, Prompt};
use jangate_auth::{Grant, Identity};
use jangate_config::Profile;
use jangate_protocol::gateway::{ErrorKind, Refusal};
use jangate_protocol::json::Object;
use jangate_protocol::schedules::{NewSchedule, Schedule, ScheduleList};
use jangate_store::Store;
use jangate_store::runs::ListPlace;
use jangate_store::schedules::{self as stored, ScheduleQuery};
use serde_json::json;
use tokio::sync::Notify;

use self::timetable::{NEVER_FIRES, Timetable};
use super::{RunError, Runs};
use crate::access::{Access, require_scope};
use crate::clock::shared_time;
use crate::current_config::CurrentConfig;
use crate::tasks;
use crate::telemetry::note_schedule;

const ID_PREFIX: &str = "sch_";
const ID_DIGITS: usize = 32;

pub(crate) struct Schedules {
    store: Store,
    runs: Arc<Runs>,
    access: Arc<Access>,
    config: CurrentConfig,
    /// A schedule has a new next time, which may be the soonest.
    rescheduled: Notify,
}

#[derive(Debug)]
pub(crate) enum ScheduleError {
    /// The same whether it never was, has been deleted, or is another user's.
    Unknown,
    Run(RunError),
}

impl<E: Into<RunError>> From<E> for ScheduleError {
    fn from(error: E) -> Self {
        Self::Run(error.into())
    }
}

/// A new schedule whose parts have been parsed.
pub(crate) struct ScheduleRequest {
    /// The one that its run names.
    pub(crate) profile: Option<String>,
    cron: String,
    time_zone: String,
    next_at: u64,
    run: Object,
    prompt: Box<Prompt>,
}

impl ScheduleRequest {
    pub(crate) fn parse(NewSchedule { cron, time_zone, run }: NewSchedule) -> Result<Self, String> {
        let timetable = Timetable::parse(&cron, time_zone.as_deref().unwrap_or("UTC"))?;
        let next_at = first_time(&timetable, None)?;
        let request =
            stream_json::read(run.get().as_bytes()).map_err(|why| format!("run: {why}"))?;
        if request.prompt.session.ephemeral {
            return Err("run: it cannot be ephemeral, since a schedule stores its input".into());
        }
        Ok(Self {
            profile: request.profile,
            cron: cron.trim().into(),
            time_zone: timetable.zone_name().into(),
            next_at,
            run,
            prompt: Box::new(request.prompt),
        })
    }
}

impl Schedules {
    pub(crate) fn start(runs: &Arc<Runs>) -> Arc<Self> {
        let Runs { stores, access, config, shutdown, .. } = &**runs;
        let this = Arc::new(Self {
            store: stores.durable.clone(),
            runs: runs.clone(),
            access: access.clone(),
            config: config.clone(),
            rescheduled: Notify::new(),
        });
        shutdown.connections.spawn(this.clone().keep_firing(shutdown.clone()));
        tasks::spawn(this.clone().watch_revocations());
        this
    }

    pub(crate) async fn create(
        &self,
        caller: &Identity,
        profile: &Arc<Profile>,
        request: ScheduleRequest,
    ) -> Result<Schedule, ScheduleError> {
        let ScheduleRequest { cron, time_zone, next_at, run, prompt, .. } = request;
        check_allows_schedules(caller, profile)?;
        self.runs.check_scheduled(caller, profile, prompt).await?;
        let new = stored::NewSchedule {
            id: format!("{ID_PREFIX}{}", uuid::Uuid::new_v4().simple()),
            owner: caller.owner.clone(),
            profile: profile.name.clone(),
            scope: profile.scope.clone(),
            grant: grant_of(caller),
            key_id: caller.key_id().map(Into::into),
            cron,
            time_zone,
            run,
            next_at,
        };
        let cap = self.config.get().limits_for(&caller.scopes).schedules;
        let created =
            self.store.create_schedule(new, &self.access.names_of(&caller.owner), cap).await?;
        let schedule = created.ok_or_else(|| {
            let why = format!("you have {cap} schedules, which is limits.schedules; delete one");
            caller.attribute(ErrorKind::QuotaExceeded.because(why))
        })?;
        self.rescheduled.notify_one();
        note_schedule("schedule_created", caller, &schedule);
        Ok(schedule)
    }

    pub(crate) async fn list(
        &self,
        caller: &Identity,
        cursor: Option<&str>,
        limit: usize,
    ) -> Result<ScheduleList, ScheduleError> {
        let bad_cursor =
            || RunError::Invalid("the cursor is not a `nextCursor` of this list".into());
        let before = cursor.map(|it| read_cursor(it).ok_or_else(bad_cursor)).transpose()?;
        let (names, scopes) = (self.access.names_of(&caller.owner), caller.scopes.clone());
        let query = ScheduleQuery { names, scopes, before, limit };
        let (page, has_more) = self.store.list_schedules(query).await?;
        let last = page.last().filter(|_| has_more).map(|it| &it.order);
        let next_cursor = last.map(|place| format!("{}.{}", place.created_micros, place.id));
        Ok(ScheduleList {
            schedules: page.into_iter().map(|it| it.schedule).collect(),
            next_cursor,
        })
    }

    /// It needs the scope that the schedule was made under, but not a profile that is still there.
    pub(crate) async fn get(&self, caller: &Identity, id: &str) -> Result<Schedule, ScheduleError> {
        if !is_schedule_id(id) {
            return Err(ScheduleError::Unknown);
        }
        let found = self.store.schedule(&self.access.names_of(&caller.owner), id).await?;
        let found = found.ok_or(ScheduleError::Unknown)?;
        require_scope(caller, found.scope.as_deref())?;
        Ok(found.schedule)
    }

    pub(crate) async fn pause(
        &self,
        caller: &Identity,
        id: &str,
    ) -> Result<Schedule, ScheduleError> {
        self.get(caller, id).await?;
        let schedule = self.store.pause_schedule(id).await?.ok_or(ScheduleError::Unknown)?;
        note_schedule("schedule_paused", caller, &schedule);
        Ok(schedule)
    }

    /// The caller's grant takes the place of the old one. The times that passed meanwhile do not fire.
    pub(crate) async fn resume(
        &self,
        caller: &Identity,
        id: &str,
    ) -> Result<Schedule, ScheduleError> {
        let Schedule { cron, time_zone, profile, last_run_at, .. } = self.get(caller, id).await?;
        check_allows_schedules(caller, &*self.access.profile_for(caller, Some(&profile))?)?;
        let next_at =
            Timetable::parse(&cron, &time_zone).and_then(|it| first_time(&it, last_run_at));
        let next_at = next_at.map_err(RunError::Invalid)?;
        let (grant, key_id) = (grant_of(caller), caller.key_id().map(Into::into));
        let resumed = self.store.resume_schedule(id, &caller.owner, grant, key_id, next_at);
        let schedule = resumed.await?.ok_or(ScheduleError::Unknown)?;
        self.rescheduled.notify_one();
        note_schedule("schedule_resumed", caller, &schedule);
        Ok(schedule)
    }

    pub(crate) async fn delete(&self, caller: &Identity, id: &str) -> Result<(), ScheduleError> {
        let schedule = self.get(caller, id).await?;
        if !self.store.delete_schedule(id).await? {
            return Err(ScheduleError::Unknown);
        }
        note_schedule("schedule_deleted", caller, &schedule);
        Ok(())
    }
}

fn first_time(timetable: &Timetable, last_run_at: Option<u64>) -> Result<u64, String> {
    let next = timetable.next(shared_time().as_millis() as u64, last_run_at);
    next.ok_or_else(|| NEVER_FIRES.into())
}

fn check_allows_schedules(identity: &Identity, profile: &Profile) -> Result<(), Refusal> {
    if profile.schedules {
        return Ok(());
    }
    let why =
        format!("the profile `{}` needs schedules = true in the gateway's config", profile.name);
    Err(identity.attribute(ErrorKind::Forbidden.because(why)))
}

fn grant_of(identity: &Identity) -> String {
    json!(Grant::of(identity)).to_string()
}

fn is_schedule_id(text: &str) -> bool {
    let digits = text.strip_prefix(ID_PREFIX);
    digits.is_some_and(|it| it.len() == ID_DIGITS && it.bytes().all(|it| it.is_ascii_hexdigit()))
}

fn read_cursor(text: &str) -> Option<ListPlace> {
    let (time, id) = text.split_once('.').filter(|(_, id)| is_schedule_id(id))?;
    Some(ListPlace { created_micros: time.parse().ok()?, id: id.into() })
}
