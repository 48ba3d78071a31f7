//! When a schedule fires: a cron line in a time zone. No I/O, and no clock.

use croner::parser::{CronParser, FixedTimeRule};
use croner::{Cron, CronError, YEAR_UPPER_LIMIT};
use jangate_protocol::excerpt;
use jiff::tz::TimeZone;
use jiff::{Timestamp, civil};

const MAX_LINE_BYTES: usize = 512;
/// A minute, less the lateness of a firing that is still on time.
const MIN_GAP_MILLIS: u64 = 50_000;
/// Any date falls on each day of the week within this many years.
const CALENDAR_CYCLE_YEARS: i32 = 40;
const FIELDS: &str = "minute, hour, day of the month, month and day of the week";
pub(super) const NEVER_FIRES: &str = "cron: this line never fires, since no such day comes";

pub(super) struct Timetable {
    cron: Cron,
    zone: TimeZone,
}

impl Timetable {
    pub(super) fn parse(line: &str, zone: &str) -> Result<Self, String> {
        let cron = parse_line(line)?;
        // The library searches up to its last year, so starting near that bounds the search.
        let near_the_end = civil::date((YEAR_UPPER_LIMIT - CALENDAR_CYCLE_YEARS) as i16, 1, 1);
        if cron.find_next_occurrence(&civil::DateTime::from(near_the_end), true).is_err() {
            return Err(NEVER_FIRES.into());
        }
        Ok(Self { cron, zone: find_zone(zone)? })
    }

    /// The zone's name as the database spells it.
    pub(super) fn zone_name(&self) -> &str {
        self.zone.iana_name().unwrap_or("UTC")
    }

    /// The first time after `now` that is not too soon after the last run, which may have been late.
    /// All are in milliseconds since the Unix epoch.
    pub(super) fn next(&self, now: u64, last_run_at: Option<u64>) -> Option<u64> {
        let after = now.max(last_run_at.map_or(0, |at| at.saturating_add(MIN_GAP_MILLIS)));
        let after = Timestamp::from_second((after / 1000).try_into().ok()?).ok()?;
        let next = self
            .cron
            .find_next_occurrence(&after.to_zoned_datetime(self.zone.clone()), false)
            .ok()?;
        next.timestamp().as_millisecond().try_into().ok()
    }
}

fn parse_line(line: &str) -> Result<Cron, String> {
    if line.len() > MAX_LINE_BYTES {
        return Err(format!("cron: the line is over {MAX_LINE_BYTES} bytes"));
    }
    let fields: Vec<_> = line.split_whitespace().collect();
    let follows_the_clock = match fields[..] {
        [_, hour, _, _, _] => hour != "*",
        [name] if name.starts_with('@') => !name.eq_ignore_ascii_case("@hourly"),
        _ => return Err(format!("cron: give five fields ({FIELDS}), as in \"0 9 * * MON-FRI\"")),
    };
    // When clocks change, a time of day still comes once, and a line for every hour keeps its pace.
    let rule = if follows_the_clock { FixedTimeRule::All } else { FixedTimeRule::SingleValue };
    let parser = CronParser::builder().fixed_time_rule(rule).build();
    parser.parse(line).map_err(|error| {
        if fields.len() == 1 {
            return "cron: the names are @hourly, @daily, @weekly, @monthly and @yearly".into();
        }
        // The library does not say which field is wrong, so each is tried alone.
        let names = ["minute", "hour", "day of the month", "month", "day of the week"];
        let is_wrong = |place: &usize| {
            let mut alone = ["*"; 5];
            alone[*place] = fields[*place];
            parser.parse(&alone.join(" ")).is_err()
        };
        let why = match error {
            CronError::InvalidPattern(why)
            | CronError::IllegalCharacters(why)
            | CronError::ComponentError(why) => why,
            other => other.to_string(),
        };
        match (0..names.len()).find(is_wrong) {
            Some(at) => format!("cron: the {} `{}` is not valid: {why}", names[at], fields[at]),
            None => format!("cron: {why}"),
        }
    })
}

fn find_zone(name: &str) -> Result<TimeZone, String> {
    TimeZone::get(name.trim()).ok().filter(|zone| zone.iana_name().is_some()).ok_or_else(|| {
        let name = excerpt(name, 64);
        format!("timeZone: `{name}` is not known; give an IANA name, like \"Europe/Paris\"")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn millis(time: &str) -> u64 {
        time.parse::<Timestamp>().unwrap().as_millisecond() as u64
    }

    /// The next firings in New York, each of which is a little late, as real ones are.
    fn firings(line: &str, from: &str, count: usize) -> String {
        let timetable = Timetable::parse(line, "America/New_York").unwrap();
        let first = timetable.next(millis(from), None);
        let times = std::iter::successors(first, |due| timetable.next(due + 700, Some(due + 700)));
        let show = |at| {
            let at = Timestamp::from_millisecond(at as i64).unwrap();
            at.to_zoned_datetime(timetable.zone.clone()).strftime("%d %H:%M %Z").to_string()
        };
        times.take(count).map(show).collect::<Vec<_>>().join(", ")
    }

    #[test]
    fn a_time_that_the_clocks_skip_fires_once_when_they_have_changed() {
        let from = "2026-03-08T00:10:00-05:00";
        assert_eq!(firings("30 2 * * *", from, 2), "08 03:00 EDT, 09 02:30 EDT");
        assert_eq!(firings("*/20 2 * * *", from, 2), "08 03:00 EDT, 09 02:00 EDT");
        assert_eq!(firings("0 2,3 * * *", from, 2), "08 03:00 EDT, 09 02:00 EDT");
        assert_eq!(firings("30 * * * *", from, 3), "08 00:30 EST, 08 01:30 EST, 08 03:30 EDT");
    }

    #[test]
    fn a_time_that_the_clocks_repeat_fires_once() {
        let from = "2026-11-01T00:40:00-04:00";
        assert_eq!(firings("30 1 * * *", from, 2), "01 01:30 EDT, 02 01:30 EST");
        assert_eq!(firings("0,30 1 * * *", from, 3), "01 01:00 EDT, 01 01:30 EDT, 02 01:00 EST");
        assert_eq!(firings("30 1 * * *", "2026-11-01T01:10:00-05:00", 1), "02 01:30 EST");
        for hourly in ["0 * * * *", "@hourly"] {
            assert_eq!(firings(hourly, from, 3), "01 01:00 EDT, 01 01:00 EST, 01 02:00 EST");
        }
    }

    #[test]
    fn days_are_read_as_cron_reads_them() {
        let friday = "2026-01-09T12:00:00-05:00";
        assert_eq!(firings(" 0 9 * * mon-fri\r\n", friday, 2), "12 09:00 EST, 13 09:00 EST");
        assert_eq!(firings("0 9 13 * 7", friday, 3), "11 09:00 EST, 13 09:00 EST, 18 09:00 EST");
        assert_eq!(firings("0 9 L * *", friday, 2), "31 09:00 EST, 28 09:00 EST");
        assert_eq!(firings("* * * * *", friday, 2), "09 12:01 EST, 09 12:02 EST");
    }

    #[test]
    fn a_late_run_is_not_followed_by_another_within_the_minute() {
        let timetable = Timetable::parse("* * * * *", "utc").unwrap();
        assert_eq!(timetable.zone_name(), "UTC");
        let late = millis("2026-01-09T12:00:58Z");
        assert_eq!(timetable.next(late, Some(late)), Some(millis("2026-01-09T12:02:00Z")));
        assert_eq!(timetable.next(late, None), Some(millis("2026-01-09T12:01:00Z")));
    }

    #[test]
    fn a_rare_day_is_found() {
        let next =
            |line| Timetable::parse(line, "UTC").unwrap().next(millis("2026-01-01T00:00Z"), None);
        assert_eq!(next("0 0 29 2 +SUN"), Some(millis("2032-02-29T00:00Z")));
        assert_eq!(next("0 0 29 2 *"), Some(millis("2028-02-29T00:00Z")));
    }

    #[test]
    fn a_bad_line_or_zone_is_named() {
        for (line, zone, expected) in [
            ("", "UTC", "five fields"),
            ("* * * * * *", "UTC", "five fields"),
            ("0 0 30 2 *", "UTC", "never fires"),
            ("* * 31 4,6 *", "UTC", "never fires"),
            ("@reboot", "UTC", "@daily"),
            ("60 * * * *", "UTC", "the minute `60`"),
            ("0 9-3 * * *", "UTC", "the hour `9-3`"),
            ("0 0 */0 * *", "UTC", "the day of the month `*/0`"),
            ("0 0 1 é *", "UTC", "the month `é`"),
            ("0 0 * * FUN", "UTC", "the day of the week `FUN`"),
            (&"1,".repeat(300), "UTC", "over 512 bytes"),
            ("* * * * *", "Mars/Olympus", "timeZone: `Mars/Olympus`"),
            ("* * * * *", "Etc/Unknown", "timeZone"),
            ("* * * * *", "+02:00", "timeZone"),
            ("* * * * *", "", "timeZone"),
        ] {
            let error = Timetable::parse(line, zone).err().unwrap();
            assert!(error.contains(expected), "{line} in {zone}: {error}");
        }
    }

    proptest::proptest! {
        #![proptest_config(proptest::test_runner::Config {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            failure_persistence: None,
            ..Default::default()
        })]

        #[test]
        fn no_line_panics_and_each_next_time_is_a_later_whole_minute(
            line in r"((\*|[0-9]{1,2}|[1-5]-[5-7])(/[0-9]{1,5}|,[1-9])?|[-*/,#LW?+é0-9]{1,3})( (\*|\*|[1-7]|[-*/,#LW?+é0-9]{1,3})){4}",
            now in 1_700_000_000_000_u64..2_000_000_000_000,
        ) {
            let timetable = Timetable::parse(&line, "Australia/Lord_Howe");
            if let Ok(timetable) = timetable {
                let next = timetable.next(now, None).unwrap();
                proptest::prop_assert!(next > now && next % 60_000 == 0);
            }
        }
    }
}
