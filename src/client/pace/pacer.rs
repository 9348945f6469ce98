//! Finds the rate at which a server admits this client's requests. Time is an argument.
//!
//! A client is unpaced until it first meets the limit. From then on its rate falls by a share and rises by small steps,
//! as TCP's does, so that clients which share a limit drift towards equal parts of it. A refusal is costly, since
//! `Retry-After` is at least a second. So a limit that is nearly spent also lowers the rate, before any refusal.
//!
//! The constants were tuned together, on the simulation in `tests.rs`.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

use super::signals::{Signal, Standing};

const SECOND: Duration = Duration::from_secs(1);
/// The first rate, as a share of what was admitted just before the limit was met.
const FIRST_SHARE: f64 = 0.88;
/// The share of the rate that is kept after a refusal.
const AFTER_REFUSAL: f64 = 0.8;
/// The share of the rate that is lost when nothing of the limit is left. Less is lost while something is.
const LOSS_WHEN_SPENT: f64 = 0.1;
/// A limit is nearly spent when less than this share of it is left.
const NEARLY_SPENT: f64 = 0.05;
/// Each second the rate grows by this times its square root. Without `RateLimit` headers, which warn before a refusal,
/// it grows at `BLIND_GROWTH`.
const GROWTH: f64 = 0.055;
const BLIND_GROWTH: f64 = 0.025;
/// The most that one answer adds to the rate, as a share of it. This bounds the refusals at low rates.
const MOST_GROWTH_AN_ANSWER: f64 = 0.02;
/// Growth doubles this long after the last fall and goes on quickening, so that a raised limit is found.
const QUICKENS_AFTER: Duration = Duration::from_secs(12);
const MOST_QUICKENING: f64 = 100.0;
/// The bounds on the rate, in requests a second. Past the upper one the client is as good as unpaced.
const MIN_RATE: f64 = 1.0 / 30.0;
const MAX_RATE: f64 = 1e7;
/// A pause is lengthened at random by up to this share, so that refused clients do not return together.
const PAUSE_JITTER: f64 = 0.25;
const MOST_PAUSE_JITTER: Duration = Duration::from_secs(10);
/// The time between two requests varies by this share, so that clients do not stay in step.
const GAP_JITTER: f64 = 0.05;
/// Without `Retry-After`, the pause is a second and doubles this often.
const MOST_DOUBLINGS: u32 = 4;
/// Timers fire up to a millisecond late. A turn this far behind its time does not delay the next, or no rate could
/// pass 1,000 a second.
const TIMER_SLACK: Duration = Duration::from_millis(5);
/// Admitted requests are counted in slices of time, this long and this many.
const SLICE: Duration = Duration::from_millis(250);
const SLICES: usize = 240;

#[derive(Debug)]
pub struct Pacer {
    /// Requests a second, or `None` until the limit is first met.
    rate: Option<f64>,
    /// When pacing began, and what each request that was admitted before then adds to the rate.
    beginning: (Instant, f64),
    next_turn: Instant,
    paused_until: Instant,
    /// When pacing began, or a refusal last lowered the rate. Requests that were sent before then do not lower it
    /// again.
    given_up_at: Option<Instant>,
    /// When the limit was last seen spent or nearly so.
    strained_at: Instant,
    /// The share of the rate that a nearly spent limit has taken, and until when. A window takes its share only once.
    loss: (f64, Instant),
    refusals_in_a_row: u32,
    most_remaining: u64,
    /// The start of each recent slice, and the requests admitted in it. It is kept only while unpaced.
    admitted: VecDeque<(Instant, u32)>,
}

/// One request's passage through the pacer.
#[derive(Clone, Copy)]
pub struct Turn {
    pub at: Instant,
    /// The request had to wait. If none has to, the rate is not what holds the client back, and must not grow.
    pub waited: bool,
}

impl Pacer {
    pub fn new(now: Instant) -> Self {
        Self {
            rate: None,
            beginning: (now, 0.0),
            next_turn: now,
            paused_until: now,
            given_up_at: None,
            strained_at: now,
            loss: (0.0, now),
            refusals_in_a_row: 0,
            most_remaining: 0,
            admitted: VecDeque::new(),
        }
    }

    pub fn next_turn(&self) -> Instant {
        self.next_turn.max(self.paused_until)
    }

    /// Takes the turn if it has come. The error says when it will.
    pub fn take_turn(&mut self, now: Instant) -> Result<(), Instant> {
        let turn = self.next_turn();
        if turn > now {
            return Err(turn);
        }
        if let Some(rate) = self.rate {
            let gap = (1.0 + GAP_JITTER * (2.0 * fastrand::f64() - 1.0)) / rate;
            self.next_turn = now - (now - turn).min(TIMER_SLACK) + Duration::from_secs_f64(gap);
        }
        Ok(())
    }

    /// Learns from the answer to the request that had `turn`. A limit that resets later than `horizon` is left to the
    /// server to enforce: its headers may tell when the bucket is full again, long after there is room.
    pub fn learn(&mut self, turn: Turn, signal: Signal, horizon: Duration, now: Instant) {
        match signal {
            Signal::Refused { retry_after } => self.refused(turn, retry_after, now),
            Signal::Admitted { standing } => {
                self.admitted(turn, standing.filter(|it| it.reset <= horizon), now)
            }
        }
    }

    fn refused(&mut self, turn: Turn, retry_after: Option<Duration>, now: Instant) {
        let is_news = !self.is_stale(turn);
        self.refusals_in_a_row = self.refusals_in_a_row.saturating_add(is_news.into());
        let backoff = || SECOND * 2u32.pow(self.refusals_in_a_row.saturating_sub(1).min(MOST_DOUBLINGS));
        let wait = retry_after.unwrap_or_else(backoff);
        self.pause(wait, now);
        if is_news {
            self.given_up_at = Some(now);
            self.strained_at = now;
            match self.rate {
                Some(rate) => self.set_rate(rate * AFTER_REFUSAL),
                None => self.begin_pacing(wait, now),
            }
        }
    }

    fn admitted(&mut self, turn: Turn, standing: Option<Standing>, now: Instant) {
        let is_stale = self.is_stale(turn);
        if !is_stale {
            self.refusals_in_a_row = 0;
        }
        self.most_remaining = self.most_remaining.max(standing.map_or(0, |it| it.remaining));
        let spent_for = standing.filter(|it| it.remaining == 0).map(|it| it.reset);
        let Some(rate) = self.rate else {
            self.count(now);
            if let Some(reset) = spent_for {
                self.pause(reset, now);
                self.begin_pacing(reset, now);
            }
            return;
        };
        // Answers overtake each other, so the first refusal may come before most of a burst's admissions.
        let (began_at, worth) = self.beginning;
        if turn.at <= began_at {
            return self.set_rate(rate + worth);
        }
        // A reset of one second is rounded up from any shorter time, so a paced client does better to go on.
        if let Some(reset) = spent_for.filter(|reset| *reset > SECOND) {
            self.pause(reset, now);
        }
        match standing.and_then(|it| Some((self.loss_at(it)?, it.reset))) {
            Some((loss, reset)) => {
                let (lost, until) =
                    if now < self.loss.1 { self.loss } else { (0.0, now + reset.max(SECOND)) };
                self.loss = (loss.max(lost), until);
                self.strained_at = now;
                self.set_rate(rate * (1.0 - (loss - lost).max(0.0)));
            }
            None if turn.waited && !is_stale => {
                let growth = if standing.is_some() { GROWTH } else { BLIND_GROWTH };
                let step = (growth / rate.sqrt()).min(MOST_GROWTH_AN_ANSWER * rate);
                let calm = (now - self.strained_at).div_duration_f64(QUICKENS_AFTER);
                self.set_rate(rate + step * (1.0 + calm * calm).min(MOST_QUICKENING));
            }
            None => {}
        }
    }

    /// Whether the request was sent under a rate that has since been given up.
    fn is_stale(&self, turn: Turn) -> bool {
        self.given_up_at.is_some_and(|given_up_at| turn.at <= given_up_at)
    }

    /// The share of the rate that this standing costs, if the limit is nearly spent. A bucket whose burst is small
    /// beside its limit always looks so, unless what is left is also held against the most that ever was.
    fn loss_at(&self, Standing { limit, remaining, .. }: Standing) -> Option<f64> {
        let margin = NEARLY_SPENT * limit.unwrap_or(self.most_remaining) as f64;
        let margin = margin.min(self.most_remaining as f64 / 2.0);
        let remaining = remaining as f64;
        (remaining < margin).then(|| LOSS_WHEN_SPENT * (1.0 - remaining / margin).powf(0.25))
    }

    fn count(&mut self, now: Instant) {
        match self.admitted.back_mut() {
            Some((start, count)) if now - *start < SLICE => *count = count.saturating_add(1),
            _ => self.admitted.push_back((now, 1)),
        }
        if self.admitted.len() > SLICES {
            self.admitted.pop_front();
        }
    }

    /// Takes the server's `wait` for the length of its window, and begins a little below what that window admitted.
    fn begin_pacing(&mut self, wait: Duration, now: Instant) {
        let window = wait.clamp(SECOND, SLICE * SLICES as u32);
        let recent =
            std::mem::take(&mut self.admitted).into_iter().filter(|(start, _)| now - *start <= window);
        let admitted: f64 = recent.map(|(_, count)| f64::from(count)).sum();
        self.strained_at = now;
        let worth = FIRST_SHARE / window.as_secs_f64();
        self.beginning = (now, worth);
        self.given_up_at = Some(now);
        self.set_rate(worth * admitted.max(1.0));
    }

    fn set_rate(&mut self, rate: f64) {
        self.rate = Some(rate.clamp(MIN_RATE, MAX_RATE));
    }

    fn pause(&mut self, wait: Duration, now: Instant) {
        let jitter = wait.mul_f64(PAUSE_JITTER).min(MOST_PAUSE_JITTER).mul_f64(fastrand::f64());
        self.paused_until = self.paused_until.max(now + wait + jitter);
    }
}
