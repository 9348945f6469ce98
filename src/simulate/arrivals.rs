//! Arrival times, as written or generated.

use std::ops::Range;

use super::simulation::LATEST;
use crate::algorithm::{Micros, SECOND};
use crate::clock::micros;
use crate::failure::Failure;

const MAX_GENERATED: f64 = 10_000_000.0;
/// As Unix seconds, these are the years from 2001 to 2112. As milliseconds, they would be in early 1970.
const UNIX_SECONDS: Range<Micros> = 1_000_000_000..LATEST / SECOND;

/// Reads the times of one input: durations, RFC 3339 dates, and bare numbers.
///
/// The first bare number sets the unit of them all. So a list of milliseconds that starts near zero can grow past
/// the range of Unix seconds.
#[derive(Default)]
pub struct TimeReader {
    unit: Option<&'static str>,
}

impl TimeReader {
    pub fn read(&mut self, text: &str) -> Option<Micros> {
        let duration = |text: &str| crate::duration::parse(text).ok().map(micros);
        let time = if text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.') {
            let whole: Micros = text.split('.').next()?.parse().unwrap_or(0);
            let unit = self.unit.unwrap_or(if UNIX_SECONDS.contains(&whole) { "s" } else { "ms" });
            duration(&format!("{text}{unit}")).inspect(|_| self.unit = Some(unit))
        } else {
            date(text).or_else(|| duration(text))
        };
        time.filter(|time| *time < LATEST)
    }
}

fn date(text: &str) -> Option<Micros> {
    instant(text.parse().ok()?)
}

/// `None` outside the range of the simulated clock.
pub fn instant(timestamp: jiff::Timestamp) -> Option<Micros> {
    Micros::try_from(timestamp.as_microsecond()).ok().filter(|time| *time < LATEST)
}

/// Times separated by commas or white space, in any order. `source` names them in messages.
pub fn parse(source: &str, text: &str) -> Result<Vec<Micros>, Failure> {
    let (mut reader, mut times) = (TimeReader::default(), Vec::new());
    for (number, line) in (1..).zip(text.lines().map(str::trim)).filter(|(_, line)| !line.starts_with('#')) {
        for word in line.split([',', ' ', '\t']).filter(|word| !word.is_empty()) {
            times.push(reader.read(word).ok_or_else(|| not_a_time(source, number, word))?);
        }
    }
    if times.is_empty() {
        return Err(format!("{source}: there are no arrival times").into());
    }
    times.sort_unstable();
    Ok(times)
}

pub fn not_a_time(source: &str, line: u64, text: &str) -> Failure {
    let fix = "write milliseconds (600), a duration (1.5s) or an RFC 3339 date";
    format!("{source}:{line}: {text:?} is not a time; {fix}").into()
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Pattern {
    /// Evenly spaced
    Steady,
    /// Each independent of the last
    Random,
    /// A window's worth at once, at random times
    Bursts,
    /// Crowded around every second window boundary, the worst case for a fixed window
    Boundary,
}

impl Pattern {
    pub fn generate(
        self,
        per_second: f64,
        length: Micros,
        window: Micros,
        seed: u64,
    ) -> Result<Vec<Micros>, Failure> {
        let (gap, length, window) = (SECOND as f64 / per_second, length as f64, window as f64);
        let count = (length / gap).round();
        if !(1.0..=MAX_GENERATED).contains(&count) {
            let fix = format!("from 1 to {MAX_GENERATED} can be simulated");
            return Err(format!("--rate and --for give {count} arrivals; {fix}").into());
        }
        let mut random = fastrand::Rng::with_seed(seed);
        let mut burst_at = 0.0;
        let times = (0..count as u64).map(|index| {
            let evenly = index as f64 * gap;
            match self {
                Self::Steady => evenly,
                Self::Random => random.f64() * length,
                Self::Bursts => {
                    if evenly % window < gap {
                        burst_at = random.f64() * length;
                    }
                    burst_at
                }
                Self::Boundary => {
                    let within_pair = evenly % (2.0 * window);
                    evenly - within_pair + 0.9 * window + within_pair / 10.0
                }
            }
        });
        let mut times: Vec<Micros> = times.map(|time| (time.round() as Micros).min(LATEST)).collect();
        times.sort_unstable();
        Ok(times)
    }
}
