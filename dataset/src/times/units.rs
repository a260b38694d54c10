//! Parses the CF conventions' units of time, such as `days since 1850-01-01`, in each of their
//! calendars.
//!
//! Durations are in nanoseconds. An instant is the nanoseconds since a fixed day of its calendar.
//!
//! CF is the Climate and Forecast conventions. A step is the duration that the numbers count, such
//! as a day.

/// A microsecond in nanoseconds.
pub(crate) const MICROSECOND: i128 = 1000;
/// A second in nanoseconds.
pub(super) const SECOND: i128 = 1_000_000_000;
/// A day in nanoseconds.
const DAY: i128 = 86_400 * SECOND;

/// The steps that units can count, longest first. Each has its nanoseconds and its names, of which
/// the first is used for writing.
pub(crate) const STEPS: [(i128, &[&str]); 7] = [
    (DAY, &["days", "day", "d"]),
    (3600 * SECOND, &["hours", "hour", "hrs", "hr", "h"]),
    (60 * SECOND, &["minutes", "minute", "mins", "min"]),
    (SECOND, &["seconds", "second", "secs", "sec", "s"]),
    (
        1_000_000,
        &[
            "milliseconds",
            "millisecond",
            "millisecs",
            "millisec",
            "msecs",
            "msec",
            "ms",
        ],
    ),
    (
        MICROSECOND,
        &["microseconds", "microsecond", "microsecs", "microsec", "us"],
    ),
    (1, &["nanoseconds", "nanosecond", "ns"]),
];

/// A calendar of the CF conventions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Calendar {
    /// Julian until 1582-10-04, and Gregorian from the next day, which is 1582-10-15.
    Standard,
    /// The Gregorian rules for all dates, which CF calls `proleptic_gregorian`.
    Gregorian,
    /// Every fourth year is a leap year.
    Julian,
    /// Every year has 365 days.
    NoLeap,
    /// Every year has 366 days.
    AllLeap,
    /// Every month has 30 days.
    Days360,
}

impl Calendar {
    /// Returns the calendar that the attribute `calendar` names, or the standard one without that
    /// attribute. Returns `None` for an unknown name.
    pub(crate) fn named(name: Option<&str>) -> Option<Self> {
        let name = name.unwrap_or("standard").trim().to_lowercase();
        match name.as_str() {
            "standard" | "gregorian" => Some(Self::Standard),
            "proleptic_gregorian" => Some(Self::Gregorian),
            "julian" => Some(Self::Julian),
            "noleap" | "365_day" => Some(Self::NoLeap),
            "all_leap" | "366_day" => Some(Self::AllLeap),
            "360_day" => Some(Self::Days360),
            _ => None,
        }
    }

    /// Returns the first instant at which the standard calendar is the Gregorian one.
    pub(super) fn reform() -> i128 {
        Self::Gregorian
            .day_number(1582, 10, 15)
            .expect("that date exists")
            * DAY
    }

    /// Returns the days from some fixed day to a date, if the calendar has that date.
    fn day_number(self, year: i128, month: i128, day: i128) -> Option<i128> {
        let date = (year, month, day);
        let rule = match self {
            Self::Standard if date >= (1582, 10, 15) => Self::Gregorian,
            Self::Standard if date <= (1582, 10, 4) => Self::Julian,
            Self::Standard => return None,
            other => other,
        };
        // In the Julian calendar, the year before 1 is -1.
        let year = match year {
            0 if rule == Self::Julian => return None,
            ..0 if rule == Self::Julian => year + 1,
            _ => year,
        };
        let days_before = |year: i128| {
            let every = |period: i128| (year - 1).div_euclid(period);
            match rule {
                Self::Days360 => 360 * year,
                Self::NoLeap => 365 * year,
                Self::AllLeap => 366 * year,
                // With the offset of 2, a day has the same number as in the Gregorian calendar.
                Self::Julian => 365 * year + every(4) - 2,
                Self::Gregorian | Self::Standard => 365 * year + every(4) - every(100) + every(400),
            }
        };
        let february = days_before(year + 1) - days_before(year) - (365 - 28);
        let lengths = if rule == Self::Days360 {
            [30; 12]
        } else {
            [31, february, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31]
        };
        let earlier_months = usize::try_from(month - 1).ok()?;
        if day < 1 || day > *lengths.get(earlier_months)? {
            return None;
        }
        let days_in_earlier_months: i128 = lengths[..earlier_months].iter().sum();
        Some(days_before(year) + days_in_earlier_months + day - 1)
    }
}

/// The parsed units of a time variable, whose numbers count steps from a start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct TimeUnits {
    /// The length of one step in nanoseconds.
    pub step: i128,
    /// The instant that 0 stands for. Instants count from a fixed day of the calendar.
    pub start: i128,
    pub calendar: Calendar,
}

/// Splits `STEP since DATE` into the name of the step and the date. Returns `None` for any other
/// text.
pub(crate) fn split_units(text: &str) -> Option<(&str, &str)> {
    let (step, rest) = text.trim().split_once(char::is_whitespace)?;
    let (since, date) = rest.trim_start().split_once(char::is_whitespace)?;
    since
        .eq_ignore_ascii_case("since")
        .then_some((step, date.trim_start()))
}

impl TimeUnits {
    /// Parses `STEP since DATE`. Returns `None` if the text is not valid, and for months and years
    /// whose lengths vary.
    pub(crate) fn parse(text: &str, calendar: Calendar) -> Option<Self> {
        let (name, date) = split_units(text)?;
        let step = match (name.to_lowercase().as_str(), calendar) {
            ("months" | "month", Calendar::Days360) => 30 * DAY,
            (name, _) => STEPS.iter().find(|(_, names)| names.contains(&name))?.0,
        };
        Some(Self {
            step,
            start: parse_instant(date, calendar)?,
            calendar,
        })
    }

    /// Returns whether the units count from a date on which the standard calendar is the Gregorian
    /// one, and are in either of those.
    pub(crate) fn is_after_reform(self) -> bool {
        let is_gregorian = matches!(self.calendar, Calendar::Standard | Calendar::Gregorian);
        is_gregorian && self.start >= Calendar::reform()
    }

    /// Returns whether xarray decodes an instant in these units to `datetime64[ns]`. For all others
    /// it needs cftime, whose finest unit is the microsecond.
    pub(crate) fn decodes_to_nanoseconds(self, instant: i128) -> bool {
        let new_year = |year| {
            Calendar::Gregorian
                .day_number(year, 1, 1)
                .expect("that date exists")
                * DAY
        };
        let range = new_year(1678)..new_year(2262);
        let is_gregorian = matches!(self.calendar, Calendar::Standard | Calendar::Gregorian);
        is_gregorian && range.contains(&self.start) && range.contains(&instant)
    }
}

/// Parses up to three whole numbers with a separator between them. Numbers that are left out are
/// `default`.
fn parse_fields(text: &str, separator: char, default: i128) -> Option<[i128; 3]> {
    let mut numbers = [default; 3];
    for (place, digits) in text.split(separator).enumerate() {
        *numbers.get_mut(place)? = digits.parse::<u32>().ok()?.into();
    }
    Some(numbers)
}

/// Parses a date with an optional time of day and time zone, such as `2000-01-01 12:30:00.5
/// +01:00`.
fn parse_instant(text: &str, calendar: Calendar) -> Option<i128> {
    let (sign, text) = text.strip_prefix('-').map_or((1, text), |rest| (-1, rest));
    let date_end = text.find(|c: char| !c.is_ascii_digit() && c != '-');
    let (date, rest) = text.split_at(date_end.unwrap_or(text.len()));
    let [year, month, day] = match parse_fields(date, '-', 1)? {
        // The form `20000101`.
        [joined, ..] if date.len() == 8 && !date.contains('-') => {
            [joined / 10_000, joined / 100 % 100, joined % 100]
        }
        apart => apart,
    };
    let rest = rest.strip_prefix('T').unwrap_or(rest).trim_start();
    let time_end = rest.find(|c: char| !matches!(c, '0'..='9' | ':' | '.'));
    let (time, zone) = rest.split_at(time_end.unwrap_or(rest.len()));
    let (clock, fraction) = time.split_once('.').unwrap_or((time, ""));
    let [hour, minute, second] = if time.is_empty() {
        [0; 3]
    } else {
        parse_fields(clock, ':', 0)?
    };
    // The fraction of a second is cut or padded to nine digits.
    let nanoseconds: i128 = format!("{fraction:0<9.9}").parse().ok()?;
    let minutes = hour * 60 + minute - zone_minutes(zone.trim())?;
    let midnight = calendar.day_number(sign * year, month, day)? * DAY;
    if hour >= 24 || minute >= 60 || second >= 60 {
        return None;
    }
    Some(midnight + (minutes * 60 + second) * SECOND + nanoseconds)
}

/// Parses a time zone, such as `Z`, `+05:30` or `-0600`, into the minutes by which it is ahead of
/// UTC.
fn zone_minutes(zone: &str) -> Option<i128> {
    let utc_names = ["", "Z", "UTC", "GMT"];
    if utc_names.iter().any(|name| zone.eq_ignore_ascii_case(name)) {
        return Some(0);
    }
    let (sign, offset) = match zone.split_at_checked(1) {
        Some(("+", offset)) => (1, offset),
        Some(("-", offset)) => (-1, offset),
        // Only an offset of zero may lack a sign.
        _ if zone.chars().all(|c| c == '0' || c == ':') => (1, zone),
        _ => return None,
    };
    let [hours, minutes, _] = parse_fields(offset, ':', 0)?;
    let is_hhmm = offset.len() == 4 && !offset.contains(':');
    let total = if is_hhmm {
        hours / 100 * 60 + hours % 100
    } else {
        hours * 60 + minutes
    };
    Some(sign * total)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn days_between(from: &str, to: &str, calendar: Calendar) -> Option<i128> {
        Some((parse_instant(to, calendar)? - parse_instant(from, calendar)?) / DAY)
    }

    #[test]
    fn each_calendar_has_its_own_days() {
        for (calendar, days) in [
            (Calendar::Standard, 36_524),
            (Calendar::Julian, 36_525),
            (Calendar::NoLeap, 36_500),
            (Calendar::AllLeap, 36_600),
            (Calendar::Days360, 36_000),
        ] {
            assert_eq!(days_between("1900-01-01", "2000-1-1", calendar), Some(days));
        }
        assert_eq!(
            days_between("1582-10-04", "1582-10-15", Calendar::Standard),
            Some(1)
        );
        // The Julian day of noon on 2000-01-01.
        assert_eq!(
            days_between("-4713-01-01 12:00", "2000-01-01T12", Calendar::Standard),
            Some(2_451_545)
        );
        assert_eq!(parse_instant("2000-02-29", Calendar::NoLeap), None);
    }

    #[test]
    fn one_instant_has_many_spellings() {
        let expected =
            parse_instant("2000-01-01", Calendar::Standard).unwrap() + 5400 * SECOND + SECOND / 2;
        for text in [
            "2000-1-1 1:30:0.5",
            "20000101T01:30:00.500Z",
            "2000-01-01 07:00:00.5 +05:30",
            "1999-12-31 19:30:00.5-0600",
        ] {
            assert_eq!(
                parse_instant(text, Calendar::Standard),
                Some(expected),
                "{text}"
            );
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn gregorian_days_are_those_of_jiff(days in 0_i32..3_000_000) {
            let date = jiff::civil::date(1, 1, 1) + jiff::Span::new().days(days);
            prop_assert_eq!(
                days_between("0001-01-01", &date.to_string(), Calendar::Gregorian),
                Some(days.into())
            );
        }

        #[test]
        fn no_text_panics(date in "[-+0-9:. TZé]{0,30}") {
            TimeUnits::parse(&format!("days since {date}"), Calendar::Standard);
        }
    }
}
