//! The wall clock, in the units that tokens and records use.

use std::time::{Duration, SystemTime};

pub(crate) const SECONDS_A_DAY: u64 = 24 * 60 * 60;

pub(crate) fn since_epoch() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

/// Days since the Unix epoch, in UTC.
pub(crate) fn today() -> u64 {
    since_epoch().as_secs() / SECONDS_A_DAY
}

/// As in `2026-01-31`.
pub(crate) fn date(day: u64) -> String {
    let midnight = SystemTime::UNIX_EPOCH + Duration::from_secs(day * SECONDS_A_DAY);
    format!("{:.10}", humantime::format_rfc3339(midnight).to_string())
}
