//! A number that changes at given times, such as `20,10@30s,20@90s`.

use std::str::FromStr;

use crate::algorithm::Micros;
use crate::clock::micros;

/// Larger numbers of workers or of requests a second cannot be simulated in any useful time.
const MOST: f64 = 1_000_000.0;

/// Each value with the time from which it holds, in order. The first holds from zero.
#[derive(Clone, Debug)]
pub struct Schedule(Vec<(Micros, f64)>);

impl FromStr for Schedule {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let step = |text: &str| {
            let (value, from) = text.split_once('@').unwrap_or((text, "0s"));
            let value = value.trim().parse().ok().filter(|value| (0.0..=MOST).contains(value))?;
            Some((micros(crate::duration::parse(from.trim()).ok()?), value))
        };
        let steps: Option<Vec<_>> = text.split(',').map(step).collect();
        let steps = steps.filter(|steps| steps[0].0 == 0 && steps.is_sorted_by(|one, next| one.0 < next.0));
        let changes = "then any changes as NUMBER@TIME in the order of time, as in 20,10@30s,20@90s";
        steps.map(Self).ok_or_else(|| format!("write a number up to {MOST}, {changes}"))
    }
}

impl Schedule {
    pub fn at(&self, time: Micros) -> f64 {
        self.0.iter().rfind(|(from, _)| *from <= time).map_or(0.0, |(_, value)| *value)
    }

    pub fn next_change(&self, time: Micros) -> Option<Micros> {
        self.0.iter().map(|(from, _)| *from).find(|from| *from > time)
    }

    pub fn most(&self) -> f64 {
        self.0.iter().map(|(_, value)| *value).fold(0.0, f64::max)
    }
}
