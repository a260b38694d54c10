//! Times as the CF (Climate and Forecast) conventions store them: numbers of steps since a date, in
//! a calendar. Joining files converts such times, and verifying compares them.

mod calendars;
mod units;
mod values;

pub(crate) use calendars::{calendars_agree, time_units_agree};
pub(super) use units::{Calendar, MICROSECOND, STEPS, TimeUnits, split_units};
pub(super) use values::{MissingValues, Number, TimeEncoding, retype};
