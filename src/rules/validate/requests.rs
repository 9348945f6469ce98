//! Holds a domain's `requests` against its rules.

use crate::rules::problem::{Origin, Report};
use crate::rules::requests::{EntryTemplate, ValueSource};
use crate::rules::side_entries::TICKET_KEY;
use crate::rules::spec::Document;
use crate::rules::words::quoted;
use crate::rules::{Charge, Domain, Limit, PossibleEntry, Rule};

pub fn review(domain: &Domain, documents: &[Document], report: &mut Report) {
    // The documents of a merged domain agree, so the first that has the key stands for all.
    let given =
        documents.iter().find_map(|document| Some((&document.source, document.spec.requests.as_ref()?)));
    let Some((source, spec)) = given else { return };

    report.source = source.clone();
    let lists = &spec.requests.lists;
    for (index, (list, origins)) in lists.iter().zip(&spec.origins).enumerate() {
        let Some(first) = origins.first() else { continue };
        for (template, origin) in list.iter().zip(origins) {
            review_template(template, origin, report);
        }
        if lists[..index].contains(list) {
            report.warn(
                first,
                "key",
                "this list is in `requests` twice, so each request counts twice; remove one",
            );
        }
        let entries: Vec<_> = list.iter().map(possible_entry).collect();
        if !domain.expects_keys(&entries.iter().map(PossibleEntry::to_entry).collect::<Vec<_>>()) {
            let keys = quoted(&list.iter().map(|template| &*template.key).collect::<Vec<_>>().join(","));
            let cause = format!("no rule has the keys {keys} in this order, so they limit nothing");
            report.warn(first, "key", format!("{cause}; list the keys as `descriptors` nests them"));
        }
        domain.reach(&entries).rules.iter().for_each(|rule| warn_of_second_calls(rule, report));
    }
    let entries = Vec::from_iter(lists.iter().flatten().map(possible_entry));
    for rule in domain.reach_limits(&Vec::from_iter(&entries)) {
        warn_of_second_calls(rule, report);
    }
}

fn review_template(template: &EntryTemplate, origin: &Origin, report: &mut Report) {
    super::warnings::odd_text(origin, "key", &template.key, report);
    if template.key == TICKET_KEY {
        let cause = "it would make a report of the check, and a report is always admitted";
        report.error(origin, "key", format!("`requests` cannot have the key `{TICKET_KEY}`: {cause}"));
    } else if let ValueSource::Header(name) = &template.source
        && name == "x-forwarded-for"
    {
        report.warn(origin, "header", "a client can put any text in this header; use `from: address`");
    } else if let ValueSource::Constant(value) = &template.source {
        super::warnings::odd_text(origin, "value", value, report);
    }
}

/// The template's entry, whose value is known only if it is a constant.
fn possible_entry(template: &EntryTemplate) -> PossibleEntry {
    let value = if let ValueSource::Constant(value) = &template.source { Some(value.clone()) } else { None };
    PossibleEntry { key: Some(template.key.clone()), value }
}

fn warn_of_second_calls(rule: &Rule, report: &mut Report) {
    for limit in &rule.limits {
        if let Some((key, effect)) = without_second_call(limit) {
            let name = quoted(&limit.name.as_deref().map_or_else(|| limit.describe(), str::to_owned));
            let cause =
                format!("the limit {name} needs Envoy's second call for {key}, and forward auth makes none");
            let fix = "put it on a descriptor that `requests` does not make";
            report.warn_at(rule.location.clone(), format!("{cause}, so {effect}; {fix}"));
        }
    }
}

/// The key that needs a call after the response, and what happens without one.
fn without_second_call(limit: &Limit) -> Option<(&'static str, &'static str)> {
    if limit.period.is_none() {
        Some(("`concurrency`", "each request stays in flight until `hold_timeout`"))
    } else if limit.reserve.is_some() {
        Some(("`reserve`", "the estimate stays charged"))
    } else if limit.adapts() {
        Some(("`adapt`", "those requests report no signal"))
    } else if limit.charge == Charge::Costs {
        Some(("`charge: costs`", "no real cost is ever charged"))
    } else {
        None
    }
}
