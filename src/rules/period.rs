//! The length of a window, as a rule writes it.

use super::Word;
use crate::algorithm::{Micros, SECOND};

/// A unit of time. The numbers are those of Envoy's API.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Unit {
    Second = 1,
    Minute = 2,
    Hour = 3,
    Day = 4,
    Month = 5,
    Year = 6,
    Week = 7,
}

impl Unit {
    pub const ALL: [Self; 7] =
        [Self::Second, Self::Minute, Self::Hour, Self::Day, Self::Week, Self::Month, Self::Year];

    pub fn from_number(number: i32) -> Option<Self> {
        Self::ALL.into_iter().find(|unit| *unit as i32 == number)
    }

    pub const fn name(self) -> &'static str {
        match self {
            Self::Second => "second",
            Self::Minute => "minute",
            Self::Hour => "hour",
            Self::Day => "day",
            Self::Week => "week",
            Self::Month => "month",
            Self::Year => "year",
        }
    }

    /// Without `calendar`, a month is 30 days and a year 365.
    pub const fn length(self) -> Micros {
        const DAY: Micros = 86_400 * SECOND;
        match self {
            Self::Second => SECOND,
            Self::Minute => 60 * SECOND,
            Self::Hour => 3_600 * SECOND,
            Self::Day => DAY,
            Self::Week => 7 * DAY,
            Self::Month => 30 * DAY,
            Self::Year => 365 * DAY,
        }
    }
}

impl Word for Unit {
    const CHOICES: &'static [Self] = &Self::ALL;

    fn word(self) -> &'static str {
        self.name()
    }
}

/// A window as it was written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Period {
    pub unit: Unit,
    /// The number of units in the window: at least one.
    pub multiplier: u32,
}

impl Period {
    /// The window of this length, in its largest unit.
    pub fn of_length(length: Micros) -> Self {
        let unit =
            Unit::ALL.into_iter().rfind(|unit| length.is_multiple_of(unit.length())).unwrap_or(Unit::Second);
        Self { unit, multiplier: u32::try_from(length / unit.length()).unwrap_or(u32::MAX).max(1) }
    }

    pub fn length(self) -> Micros {
        self.unit.length().saturating_mul(self.multiplier.into())
    }
}
