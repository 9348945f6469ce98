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
    let mut applying = domain.limits.applying(asking);
    if descriptors.iter().any(|it| it.refund) {
        // The call that releases a holder must not also refund the rate limits that read its entries.
        let has_holder = |entries: &[Entry]| {
            let rule = domain.find(entries).rule;
            rule.is_some_and(|it| it.holder_key().is_some() && !it.limits.iter().any(|limit| limit.distinct))
        };
        let of_limits = applying.iter().map(|it| (&it.entries, descriptors[it.source].refund));
        let mut all = descriptors.iter().map(|it| (&it.entries, it.refund)).chain(of_limits);
        let is_release = all.any(|(entries, is_refund)| is_refund && has_holder(entries));
        applying.retain(|it| !is_release || !descriptors[it.source].refund || has_holder(&it.entries));
    }
    for made in applying {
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
