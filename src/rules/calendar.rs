//! Windows that follow a time zone's calendar: hours, days, weeks from Monday, months and years.

use std::fmt;

use jiff::civil::{Date, DateTime, date};
use jiff::tz::{AmbiguousOffset, TimeZone};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::period::{Period, Unit};
use super::words::{nearest, quoted};
use crate::algorithm::{Boundaries, Micros, SECOND};

/// Windows of several units are counted from here, so that three months are a quarter.
const FIRST_DAY: DateTime = date(1970, 1, 1).at(0, 0, 0, 0);
const FIRST_MONDAY: DateTime = date(1969, 12, 29).at(0, 0, 0, 0);
/// How many windows are looked at on each side of a clock change. A zone that crosses the date line
/// skips 24 hourly windows.
const REACH: i64 = 28;

#[derive(Debug, thiserror::Error)]
#[error("`time_zone` {} is not known; {fix}", quoted(name))]
pub struct UnknownZone {
    name: String,
    fix: String,
}

/// The day of the month on which a client's calendar months start. A month without that day starts on its last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
#[serde(try_from = "u8")]
pub struct BillingDay(i8);

#[derive(Debug, thiserror::Error)]
#[error("a billing day is from 1 to 31")]
pub struct NoSuchDay;

impl TryFrom<u8> for BillingDay {
    type Error = NoSuchDay;

    fn try_from(day: u8) -> Result<Self, NoSuchDay> {
        (1..=31).contains(&day).then(|| Self(day.cast_signed())).ok_or(NoSuchDay)
    }
}

impl BillingDay {
    pub fn number(self) -> u8 {
        self.0.unsigned_abs()
    }
}

impl fmt::Display for BillingDay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[derive(Debug)]
pub struct Calendar {
    id: String,
    period: Period,
    zone: TimeZone,
}

impl Calendar {
    pub fn new(period: Period, zone_name: &str) -> Result<Self, UnknownZone> {
        let zone = TimeZone::get(zone_name).ok().filter(|zone| !zone.is_unknown()).ok_or_else(|| {
            let names: Vec<String> = jiff::tz::db().available().map(|name| name.to_string()).collect();
            let fix = match nearest(zone_name, names.iter().map(String::as_str)) {
                Some(near) => format!("did you mean {near}?"),
                None => "use an IANA name such as Europe/Berlin".to_owned(),
            };
            UnknownZone { name: zone_name.to_owned(), fix }
        })?;
        let id =
            format!("{} {} {}", period.multiplier, period.unit.name(), zone.iana_name().unwrap_or("UTC"));
        Ok(Self { id, period, zone })
    }

    /// Names the period and the zone. The text is part of a bucket's stored identity, so it must not change.
    pub fn id(&self) -> &str {
        &self.id
    }

    pub fn zone_name(&self) -> &str {
        self.zone.iana_name().unwrap_or("UTC")
    }

    /// The edges of the window that holds `now`, and of its two neighbours. `None` only for a time
    /// beyond the calendar's range.
    ///
    /// A billing day moves the edges of months. It is no part of `id`, so a client whose day changes keeps its usage.
    pub fn boundaries(&self, now: Micros, billing_day: Option<BillingDay>) -> Option<Boundaries> {
        let first_day = billing_day.filter(|_| self.period.unit == Unit::Month).map_or(1, |day| day.0);
        Windows { period: self.period, zone: &self.zone, first_day }.boundaries(now)
    }
}

/// The windows of one calendar, numbered from 1970.
struct Windows<'a> {
    period: Period,
    zone: &'a TimeZone,
    /// The day of the month on which a window of months starts.
    first_day: i8,
}

impl Windows<'_> {
    fn boundaries(&self, now: Micros) -> Option<Boundaries> {
        let now = Timestamp::from_microsecond(i64::try_from(now).ok()?).ok()?;
        let current = self.window_number(self.zone.to_datetime(now));
        let edges = self.ordinary_edges(current, now).or_else(|| self.edges_at_clock_change(current, now))?;
        Some(edges.map(|edge| Micros::try_from(edge.as_microsecond()).unwrap_or(0)))
    }

    /// The edges when no clock change is near, which is the fast and usual case. `None` if a clock change skips or
    /// repeats a window here.
    fn ordinary_edges(&self, current: i64, now: Timestamp) -> Option<[Timestamp; 4]> {
        let mut edges = [now; 4];
        for (edge, number) in edges.iter_mut().zip(current - 1..) {
            let start = self.start_of(number)?;
            if start.repeated.is_some() {
                return None;
            }
            *edge = start.first;
        }
        let holds_now = (edges[1]..edges[2]).contains(&now);
        (holds_now && edges.is_sorted_by(|earlier, later| earlier < later)).then_some(edges)
    }

    fn edges_at_clock_change(&self, current: i64, now: Timestamp) -> Option<[Timestamp; 4]> {
        let mut edges = Vec::new();
        for number in current - REACH..=current + REACH {
            let start = self.start_of(number)?;
            edges.push(start.first);
            edges.extend(start.repeated);
        }
        edges.sort_unstable();
        edges.dedup();
        let first = edges.partition_point(|edge| *edge <= now).checked_sub(2)?;
        edges.get(first..first + 4)?.try_into().ok()
    }

    fn start_of(&self, number: i64) -> Option<WindowStart> {
        let start = self.zone.to_ambiguous_timestamp(self.local_start(number)?);
        let earlier = start.earlier().ok()?;
        let hourly = self.period == Period { unit: Unit::Hour, multiplier: 1 };
        Some(match start.offset() {
            // The wall clock skips the start, so the window starts at the clock change.
            AmbiguousOffset::Gap { .. } => {
                WindowStart { first: self.zone.following(earlier).next()?.timestamp(), repeated: None }
            }
            AmbiguousOffset::Fold { .. } if hourly => {
                WindowStart { first: earlier, repeated: Some(start.later().ok()?) }
            }
            _ => WindowStart { first: earlier, repeated: None },
        })
    }

    fn step(&self) -> Step {
        let multiplier = i64::from(self.period.multiplier);
        let seconds = (self.period.length() / SECOND).cast_signed();
        match self.period.unit {
            Unit::Year => Step::Months(12 * multiplier),
            Unit::Month => Step::Months(multiplier),
            Unit::Week => Step::Seconds(seconds, FIRST_MONDAY),
            _ => Step::Seconds(seconds, FIRST_DAY),
        }
    }

    fn window_number(&self, local: DateTime) -> i64 {
        match self.step() {
            Step::Seconds(length, first) => local.duration_since(first).as_secs().div_euclid(length),
            Step::Months(length) => {
                let is_before_first_day = local.day() < self.first_day.min(local.days_in_month());
                let months = i64::from(local.year() - FIRST_DAY.year()) * 12 + i64::from(local.month() - 1);
                (months - i64::from(is_before_first_day)).div_euclid(length)
            }
        }
    }

    fn local_start(&self, number: i64) -> Option<DateTime> {
        match self.step() {
            Step::Seconds(length, first) => {
                first.checked_add(SignedDuration::from_secs(number * length)).ok()
            }
            Step::Months(length) => {
                let months = number * length;
                let year = (i64::from(FIRST_DAY.year()) + months.div_euclid(12)).try_into().ok()?;
                let month = (months.rem_euclid(12) + 1).try_into().ok()?;
                let last_day = Date::new(year, month, 1).ok()?.days_in_month();
                Date::new(year, month, self.first_day.min(last_day)).ok().map(DateTime::from)
            }
        }
    }
}

struct WindowStart {
    first: Timestamp,
    /// The second start of an hour that a clock change repeats. That hour is a window of its own.
    repeated: Option<Timestamp>,
}

/// A window's length on the wall clock.
enum Step {
    /// The length, and the start of window zero.
    Seconds(i64, DateTime),
    Months(i64),
}
