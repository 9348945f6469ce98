//! One domain's settings, and the search for a descriptor's rule in it.

use std::num::NonZeroU16;
use std::sync::Arc;

use hashbrown::HashMap;
use ipnet::IpNet;

use super::calendar::Calendar;
use super::matching::{KeyLists, Siblings};
use super::normalize::{Normalize, Spelling};
use super::requests::{self, HttpRequest, Requests};
use super::side_entries::{LIMIT_KEY, Side, SideEntries, SideKeys, TICKET_KEY};
use super::whole_request::RequestLimits;
use super::words::did_you_mean;
use super::{
    DEFAULT_PLAN, Defaults, Entry, Period, Plan, ResponseOptions, Rule, Unit, descriptor, parse_address,
};
use crate::telemetry::secrets;

/// The `shard_count` of a domain that names none. Stored keys depend on this number, so it cannot change.
pub const DEFAULT_SHARD_COUNT: NonZeroU16 = NonZeroU16::new(256).unwrap();

#[derive(Debug)]
pub struct Domain {
    pub name: Arc<str>,
    pub client_key: Option<String>,
    /// The key of the side entry in which Envoy names a client's plan.
    pub plan_key: Option<String>,
    pub shard_by: Option<String>,
    /// The number of hash tags over which `shard_by` spreads the domain.
    pub shard_count: NonZeroU16,
    pub response: Option<ResponseOptions>,
    /// How an HTTP request becomes descriptors, for forward auth and the replay of access logs.
    pub requests: Option<Requests>,
    pub defaults: Defaults,
    pub normalize: Normalize,
    pub limits: RequestLimits,
    /// Whether the domain has `descriptors`, and not only `limits`.
    pub(super) has_tree: bool,
    /// Why no limit can be `metered`.
    pub(super) metering_refusal: Option<Arc<str>>,
    pub(super) plans: HashMap<Box<str>, Arc<Plan>>,
    pub(super) calendar_months: bool,
    pub(super) top: Siblings,
    pub(super) key_lists: KeyLists,
    /// Each different set of side keys that a rule here has.
    pub(super) side_keys: Vec<Arc<SideKeys>>,
}

#[derive(Clone, Copy, Debug)]
pub struct Match<'a> {
    pub rule: Option<&'a Arc<Rule>>,
    /// The entries that took no part in matching.
    pub side: SideEntries,
}

impl Domain {
    pub fn plan(&self, name: &[u8]) -> Option<&Arc<Plan>> {
        self.plans.get(str::from_utf8(name).ok()?)
    }

    /// The plans in the order of their names. The default plan is not among them.
    pub fn plans(&self) -> impl Iterator<Item = (&str, &Plan)> {
        let mut plans = Vec::from_iter(self.plans.iter().map(|(name, plan)| (&**name, &**plan)));
        plans.sort_unstable_by_key(|(name, _)| *name);
        plans.into_iter()
    }

    pub fn has_plans(&self) -> bool {
        !self.plans.is_empty()
    }

    pub fn knows_plan(&self, name: &[u8]) -> bool {
        name == DEFAULT_PLAN.as_bytes() || self.plan(name).is_some()
    }

    /// Advice for someone who has named a plan that is not here.
    pub fn plans_hint(&self, unknown: &str) -> String {
        did_you_mean(unknown, self.plans.keys().map(AsRef::as_ref))
            .unwrap_or_else(|| "add it to `plans`".to_owned())
    }

    /// The calendar that a fixed window of this period follows when no rule names one.
    pub fn implied_calendar(&self, period: Period) -> Option<Arc<Calendar>> {
        let is_implied = self.calendar_months && period.unit == Unit::Month;
        is_implied.then(|| Calendar::new(period, "UTC").ok().map(Arc::new))?
    }

    /// The rule that the entries match, if any. `limiter::resolve` adds the overrides to this.
    pub fn find(&self, entries: &[Entry]) -> Match<'_> {
        let of_domain = self.side_entries(entries);
        let with_keys = |keys: &Arc<SideKeys>| {
            let side = keys.iter().fold(of_domain, |found, (side, key)| found.with_key(side, key, entries));
            let rule = (side != of_domain).then(|| self.find_without(entries, side))??;
            (rule.side_keys.as_ref() == Some(keys)).then_some(Match { rule: Some(rule), side })
        };
        let found = self.side_keys.iter().find_map(with_keys);
        found.unwrap_or_else(|| Match { rule: self.find_without(entries, of_domain), side: of_domain })
    }

    /// The entries of each descriptor that `requests` makes of an HTTP request.
    pub fn descriptors_of(&self, request: &impl HttpRequest) -> impl Iterator<Item = Vec<Entry>> {
        self.requests.iter().flat_map(|lists| lists.descriptors(request, |entries| self.find(entries).side))
    }

    /// Whether a descriptor with these keys is there for `limits` to read, and so need not match a rule of its own.
    pub fn takes_as_facts<'k>(&self, keys: impl Iterator<Item = &'k [u8]>) -> bool {
        let mut keys = keys.peekable();
        !self.limits.is_empty()
            && keys.peek() != Some(&LIMIT_KEY.as_bytes())
            && (!self.has_tree || keys.any(|key| self.limits.reads(key)))
    }

    /// The descriptor that an override for these entries belongs to. Where no rule of the tree has them, it is that of
    /// the first of the `limits` that are `per` them.
    pub fn overridden_by(&self, entries: &[Entry]) -> Option<Vec<Entry>> {
        self.limits.counted_by(entries).into_iter().next().filter(|_| self.find(entries).rule.is_none())
    }

    /// Fails, with the value to write instead, if an entry has its value in a spelling that no request does.
    /// With `by_range`, as for a block, any spelling will do, and only a part of one client's range is wrong.
    pub fn check_addresses(&self, entries: &[Entry], by_range: bool) -> Result<(), String> {
        for entry in entries {
            let Some(sent) = self.as_counted(entry) else { continue };
            let range = |value| parse_address(value).map(|range| range.trunc());
            let is_same_range =
                by_range && range(&entry.value).is_some_and(|it| Some(it) == range(sent.as_bytes()));
            let is_met = is_same_range || entry.value == sent;
            if !is_met {
                let written = descriptor::write(std::slice::from_ref(entry));
                return Err(format!(
                    "no request has {written}, since that client is counted as {sent}; write that"
                ));
            }
        }
        Ok(())
    }

    /// Whether requests have a wider range than this one under the key, so that none lies within it.
    pub fn is_sent_wider(&self, key: &str, range: IpNet) -> bool {
        let entry = Entry { key: key.to_owned().into(), value: range.to_string().into() };
        let sent = requests::address_as_sent(self.requests.as_ref(), &entry);
        sent.and_then(|sent| parse_address(sent.as_bytes()))
            .is_some_and(|it| it.prefix_len() < range.prefix_len())
    }

    /// The value that requests have in place of the entry's, if the domain has a spelling for it.
    fn as_counted(&self, entry: &Entry) -> Option<String> {
        let is_pattern = entry.value.contains(&b'*');
        match self.normalize.spelling_of(&entry.key) {
            _ if secrets::is_mask(&entry.value) => None,
            None => requests::address_as_sent(self.requests.as_ref(), entry),
            Some(Spelling::Path | Spelling::Address) if is_pattern => None,
            Some(_) => String::from_utf8(self.normalize.entry(entry).value.into()).ok(),
        }
    }

    /// Whether the entry's value is a range of addresses, and not one that is known to stand for a single client.
    pub fn is_range_of_clients(&self, entry: &Entry) -> bool {
        entry.value.contains(&b'/')
            && parse_address(&entry.value).is_some()
            && !requests::may_be_sent_as_range(self.requests.as_ref(), entry)
            && !(self.normalize.spelling_of(&entry.key) == Some(Spelling::Address)
                && entry.value.ends_with(b"/64"))
    }

    /// The rule of the entries other than `side`.
    pub fn find_without(&self, entries: &[Entry], side: SideEntries) -> Option<&Arc<Rule>> {
        // Nearly every descriptor has no side entry, and is spared the filter.
        let branch =
            if side.is_empty() { self.top.walk(entries.iter()) } else { self.top.walk(side.others(entries)) };
        branch?.rule.as_ref()
    }

    /// The entries that are side entries under every rule of this domain.
    pub(super) fn side_entries(&self, entries: &[Entry]) -> SideEntries {
        let side = SideEntries::default().with_key(Side::Ticket, TICKET_KEY, entries);
        let side = if side.is_empty() { side } else { side.with_key(Side::Limit, LIMIT_KEY, entries) };
        self.plan_key.as_ref().map_or(side, |key| side.with_key(Side::Plan, key, entries))
    }
}
