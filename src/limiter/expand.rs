//! The request as a domain with `normalize` or `limits` sees it: its values in one spelling, and after its own
//! descriptors one for each of the `limits` that applies. All later parts treat those like any others.

use super::request::{Descriptor, Part, Request};
use crate::rules::{Domain, Entry, TICKET_KEY, limit_named_by};

/// `None` if the domain takes requests as they come.
#[inline]
pub fn expand(domain: &Domain, request: &Request) -> Option<Box<Request>> {
    (!domain.normalize.is_empty() || !domain.limits.is_empty()).then(|| expanded(domain, request))
}

#[inline(never)]
fn expanded(domain: &Domain, request: &Request) -> Box<Request> {
    let mut descriptors = Vec::with_capacity(request.descriptors.len() + 4);
    descriptors.extend(request.descriptors.iter().map(|sent| {
        let is_facts = domain.takes_as_facts(sent.entries.iter().map(|entry| &entry.key[..]));
        let part = if is_facts { Part::Facts } else { Part::Sent };
        Descriptor { entries: domain.normalize.entries(&sent.entries), part, ..*sent }
    }));
    // A report has all that it needs in its ticket, and a descriptor that names a limit meets only that one.
    let asking = descriptors.iter().map(|it| &it.entries[..]).enumerate().filter(|(_, entries)| {
        limit_named_by(entries).is_none() && !entries.iter().any(|it| it.key == TICKET_KEY.as_bytes())
    });
    for made in domain.limits.applying(asking) {
        let Descriptor { cost, refund, .. } = descriptors[made.source];
        let part = Part::Made { source: made.source as u16 };
        descriptors.push(Descriptor { entries: made.entries, limit: None, cost, refund, part });
    }
    Box::new(Request { domain: request.domain.clone(), descriptors, ..*request })
}

/// The descriptors whose buckets an operator means by these entries: their own, and those of the `limits` that are
/// `per` them.
pub fn of_subject(domain: &Domain, entries: &[Entry]) -> Vec<Vec<Entry>> {
    let entries = domain.normalize.entries(entries);
    let mut of_limits = domain.limits.counted_by(&entries);
    let is_plan = |entry: &Entry| domain.plan_key.as_ref().is_some_and(|key| entry.key == key.as_bytes());
    let (plan, others): (Vec<_>, Vec<_>) = entries.iter().cloned().partition(is_plan);
    if !plan.is_empty() && !others.is_empty() {
        of_limits
            .extend(domain.limits.counted_by(&others).into_iter().map(|made| [made, plan.clone()].concat()));
    }
    [entries].into_iter().chain(of_limits).collect()
}
