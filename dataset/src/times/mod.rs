//! Times as the CF conventions store them: numbers of steps since a date, in a calendar.

mod calendars;
mod units;
mod values;

pub(crate) use calendars::{calendars_agree, time_units_agree};
pub(super) use units::{Calendar, MICROSECOND, STEPS, TimeUnits, split_units};
pub(super) use values::{Missing, Number, Spelling, retype};
