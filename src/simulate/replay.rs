//! Runs requests through the limiter, and records what each limit did.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::simulation::{Simulation, label};
use super::timeline::{Client, Event, Timeline};
use crate::algorithm::Micros;
use crate::failure::Failure;
use crate::limiter::{AppliedLimit, Descriptor, Outcome, Request, ResolvedDescriptor};
use crate::overrides::Tables;
use crate::rules::{Entry, Limit, Rule, RuleSet, TICKET_KEY, descriptor, limit_named_by};

/// How much a replay remembers.
#[derive(Clone, Copy)]
pub struct Detail {
    /// The number of requests that are kept one by one, to be listed or drawn.
    pub max_events: u64,
    /// See `timeline::LOG_RESOLUTION`.
    pub resolution: u64,
    pub by_client: bool,
}

#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub forwarded: u64,
    pub refused: u64,
    /// The forwarded requests that met no limit.
    pub unmatched: u64,
}

pub struct Replay {
    simulation: Simulation,
    detail: Detail,
    pub totals: Totals,
    /// Keyed by the index of the rule, and of the limit in it.
    timelines: BTreeMap<(usize, usize), Timeline>,
}

impl Replay {
    pub fn new(rules: Arc<RuleSet>, tables: Arc<Tables>, detail: Detail) -> Result<Self, Failure> {
        let simulation = Simulation::new(rules, tables)?;
        Ok(Self { simulation, detail, totals: Totals::default(), timelines: BTreeMap::new() })
    }

    /// Checks the next request. If its `duration` is known, its holders are released after that long. A request
    /// without descriptors has no outcome, since a proxy forwards it without asking.
    pub fn send(
        &mut self,
        time: Micros,
        request: &Request,
        duration: Option<Micros>,
    ) -> Result<Option<Outcome>, Failure> {
        if request.descriptors.is_empty() {
            self.totals.forwarded += 1;
            self.totals.unmatched += 1;
            return Ok(None);
        }
        let outcome = self.simulation.check(time, request)?;
        let request = outcome.checked(request);
        *if outcome.admitted { &mut self.totals.forwarded } else { &mut self.totals.refused } += 1;
        self.totals.unmatched += u64::from(outcome.admitted && outcome.limits.is_empty());
        for (sent, resolved) in request.descriptors.iter().zip(&outcome.descriptors) {
            self.record(time, sent, resolved, &outcome);
        }
        if let Some(duration) = duration.filter(|_| outcome.admitted) {
            self.schedule_release(time.saturating_add(duration), request, &outcome);
        }
        Ok(Some(outcome))
    }

    /// Whether any request has met one of the rule's limits.
    pub fn has_met(&self, rule: &Rule) -> bool {
        self.timelines.range((rule.index, 0)..(rule.index + 1, 0)).next().is_some()
    }

    /// The timelines, in the order of the rules.
    pub fn into_timelines(self) -> Vec<Timeline> {
        self.timelines.into_values().collect()
    }

    fn schedule_release(&mut self, time: Micros, request: &Request, outcome: &Outcome) {
        let sent = request.descriptors.iter().zip(&outcome.descriptors);
        let holding = sent.filter(|(sent, resolved)| {
            resolved.resolution.has_holder_key() && limit_named_by(&sent.entries).is_none()
        });
        let mut descriptors: Vec<_> =
            holding.map(|(sent, _)| Descriptor { refund: true, ..sent.clone() }).collect();
        let ticket =
            outcome.ticket.clone().filter(|_| outcome.limits.iter().any(|applied| applied.is_place()));
        let entries = ticket.map(|ticket| vec![Entry { key: TICKET_KEY.into(), value: ticket.into() }]);
        descriptors.extend(entries.map(|entries| Descriptor { entries, ..Descriptor::default() }));
        if !descriptors.is_empty() {
            self.simulation.follow_up(time, request, descriptors);
        }
    }

    fn record(
        &mut self,
        arrived: Micros,
        sent: &Descriptor,
        resolved: &ResolvedDescriptor,
        outcome: &Outcome,
    ) {
        let Some(rule) = resolved.resolution.rule().filter(|_| !sent.refund) else { return };
        let Detail { max_events, resolution, by_client } = self.detail;
        let is_kept = self.totals.forwarded + self.totals.refused <= max_events;
        for applied in outcome.limits_of(resolved) {
            let key = (rule.index, position(rule, &applied.limit));
            let timeline = self.timelines.entry(key).or_insert_with(|| new_timeline(rule, applied));
            let (bucket, cost, fits) = (applied.check.bucket, applied.check.cost, applied.fits());

            if let Some(window) = timeline.window.filter(|_| by_client) {
                let client = timeline.clients.entry(bucket).or_insert_with(|| Client {
                    name: bucket_name(sent, resolved),
                    requests: 0,
                    refused: 0,
                    demand: Default::default(),
                });
                client.requests += 1;
                client.refused += u64::from(!fits);
                client.demand.add(arrived, cost, window, resolution);
            }
            if fits && !outcome.admitted {
                continue;
            }
            let forwarded = fits.then_some(arrived + outcome.delay);
            *if fits { &mut timeline.forwarded } else { &mut timeline.refused } += 1;
            timeline.longest_wait = timeline.longest_wait.max(forwarded.map_or(0, |_| outcome.delay));
            if let Some((time, window)) = forwarded.zip(timeline.window) {
                timeline.passed.entry(bucket).or_default().add(time, cost, window, resolution);
            }
            timeline.events.extend(is_kept.then_some(Event { arrived, forwarded }));
        }
    }
}

/// The descriptor without its side entries, as text.
pub fn bucket_name(sent: &Descriptor, resolved: &ResolvedDescriptor) -> String {
    descriptor::write_bounded(resolved.resolution.bucket_entries(&sent.entries))
}

/// Which of the rule's limits this is. A plan's limit is a copy, which counts in the same bucket.
fn position(rule: &Rule, limit: &Limit) -> usize {
    rule.limits.iter().position(|listed| listed.shares_bucket_with(limit)).unwrap_or(0)
}

fn new_timeline(rule: &Rule, applied: &AppliedLimit) -> Timeline {
    let name = label(rule, &applied.limit);
    let label = match (applied.limit.trial, applied.is_shadow()) {
        (true, _) => format!("{name}, trial"),
        (false, true) => format!("{name}, shadow"),
        (false, false) => name,
    };
    Timeline::new(label, applied.limit.period.map(|period| period.length()))
}
