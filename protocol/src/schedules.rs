//! A schedule as the HTTP routes show it.

use serde::{Deserialize, Serialize};

use crate::json::Object;

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct NewSchedule {
    /// Five fields: minute, hour, day of the month, month and day of the week.
    pub cron: String,
    /// An IANA name, such as `Europe/Paris`. The default is `UTC`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time_zone: Option<String>,
    /// A body for `POST /v1/runs`.
    pub run: Object,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ScheduleChange {
    pub paused: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct Schedule {
    pub schedule_id: String,
    pub cron: String,
    pub time_zone: String,
    pub profile: String,
    /// The body of each of its runs.
    pub run: Object,
    pub paused: bool,
    /// Milliseconds since the Unix epoch.
    pub created_at: u64,
    /// When it fires next. Null while it is paused.
    pub next_at: Option<u64>,
    /// The last run that it started, and when.
    pub last_run_id: Option<String>,
    pub last_run_at: Option<u64>,
    /// Why its last firing was skipped, or why the gateway paused it.
    pub error: Option<ScheduleFailure>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ScheduleFailure {
    pub kind: String,
    pub message: String,
    /// Milliseconds since the Unix epoch.
    pub at: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct ScheduleList {
    /// Newest first.
    pub schedules: Vec<Schedule>,
    pub next_cursor: Option<String>,
}
