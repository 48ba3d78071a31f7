//! The wall clock, in the units that tokens and records use.

use std::sync::atomic::{AtomicI64, Ordering};
use std::time::{Duration, SystemTime};

pub(crate) const SECONDS_A_DAY: u64 = 24 * 60 * 60;

pub(crate) fn since_epoch() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

/// How far the database's clock is ahead of this node's, in microseconds.
static DATABASE_AHEAD: AtomicI64 = AtomicI64::new(0);

/// [`since_epoch`] by the database's clock, for times that nodes compare with each other's.
pub(crate) fn shared_time() -> Duration {
    let ahead = DATABASE_AHEAD.load(Ordering::Relaxed);
    Duration::from_micros((since_epoch().as_micros() as u64).saturating_add_signed(ahead))
}

pub(crate) fn set_shared_time(now: Duration) {
    let ahead = (now.as_micros() as i64).saturating_sub(since_epoch().as_micros() as i64);
    DATABASE_AHEAD.store(ahead, Ordering::Relaxed);
}

/// Days since the Unix epoch, in UTC.
pub(crate) fn today() -> u64 {
    shared_time().as_secs() / SECONDS_A_DAY
}

/// The first day of the month that `day` is in.
pub(crate) fn first_of_month(day: u64) -> u64 {
    let midnight = jiff::Timestamp::from_second((day * SECONDS_A_DAY) as i64).unwrap_or_default();
    day + 1 - jiff::tz::Offset::UTC.to_datetime(midnight).day() as u64
}

/// As in `2026-01`.
pub(crate) fn month(day: u64) -> String {
    format!("{:.7}", date(day))
}

/// As in `2026-01-31`.
pub(crate) fn date(day: u64) -> String {
    let midnight = SystemTime::UNIX_EPOCH + Duration::from_secs(day * SECONDS_A_DAY);
    format!("{:.10}", humantime::format_rfc3339(midnight).to_string())
}
