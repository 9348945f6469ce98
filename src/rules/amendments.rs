//! Amendments: files that add to the rules which a gateway sends by xDS, since that has no word for most of Weir.
//!
//! They change the specs before those are validated, so an amended rule is checked like any other. The gateway can
//! change its rules at any time, and must not be refused for that. So whatever an amendment no longer finds is only a
//! warning.

use std::collections::HashSet;
use std::sync::Arc;

use super::matching::Wildcard;
use super::spec::amendments::{AmendSpec, AmendmentSpec};
use super::spec::{DescriptorSpec, Document, DomainSpec, LimitSpec};
use super::words::quoted;
use super::yaml::{self, Node, Report, Spec};
use super::{LoadError, Location, read};
use crate::algorithm::Algorithm;

#[derive(Clone, Debug, Default, Hash)]
pub struct Amendments {
    /// Each document, after the name of its file.
    documents: Vec<(Arc<str>, AmendmentSpec)>,
    /// What reading them has warned of.
    warnings: Vec<(Location, String)>,
}

impl Amendments {
    /// Reads files, each a name and its bytes. What depends on the gateway's rules is checked when they are applied.
    pub fn read(files: &[(String, Vec<u8>)]) -> Result<Self, LoadError> {
        let (mut report, mut documents) = (Report::default(), Vec::new());
        report.marks_origins = true;
        for (name, bytes) in files {
            report.source = name.as_str().into();
            let Some(text) = yaml::decode(bytes, &mut report) else { continue };
            let (nodes, before) = (yaml::documents(&text, 0, &mut report), documents.len());
            for node in nodes.iter().filter(|node| !matches!(node, Node::Null)) {
                let spec: AmendmentSpec = read::spec(node, Some(1), &mut report);
                spec.additions.check_keys(None, &mut report);
                spec.own.amend.iter().for_each(|amend| check(amend, &mut report));
                documents.push((report.source.clone(), spec));
            }
            if documents.len() == before && report.failures == 0 {
                report.error_at(None, "the file holds no amendments; give it a `domain`, or remove it");
            }
        }
        let warnings = report.finish()?.listed.into_iter().map(|it| (it.location, it.message)).collect();
        Ok(Self { documents, warnings })
    }

    /// Amends the documents of each domain, and gives the number of selections that found nothing.
    pub(super) fn apply(&self, domains: &mut [Vec<Document>], report: &mut Report) -> usize {
        self.warnings.iter().for_each(|(location, message)| report.warn_at(location.clone(), message));
        let mut unmatched = 0;
        for (_, AmendmentSpec { additions, own }) in &self.documents {
            if selected(domains, additions).next().is_none() {
                let message =
                    format!("no domain matches {}, so nothing is amended", quoted(additions.domain()));
                report.warn(&additions.origin, "domain", message);
                unmatched += own.amend.len().max(1);
                continue;
            }
            for amend in &own.amend {
                let select = amend.select.as_deref().unwrap_or_default();
                let patterns = Vec::from_iter(select.iter().map(|pattern| Wildcard::new(pattern)));
                let documents = selected(domains, additions).flatten();
                if documents.map(|it| amend_among(&mut it.spec.descriptors, &patterns, amend)).sum::<usize>()
                    == 0
                {
                    let cause = format!("`select` {} matches no rule", quoted(&select.join(", ")));
                    let fix = "the gateway may have renumbered its rules; `weir xds-rules` shows their keys";
                    report.warn(&amend.origin, "select", format!("{cause}, so it amends nothing; {fix}"));
                    unmatched += 1;
                }
            }
        }
        self.add_top_levels(domains, report);
        unmatched
    }

    /// Adds each amendment's other keys as one more document of its domains. A plan keeps only the limits that a
    /// domain has.
    fn add_top_levels(&self, domains: &mut [Vec<Document>], report: &mut Report) {
        for (source, AmendmentSpec { additions, .. }) in &self.documents {
            for documents in selected(domains, additions) {
                let spec = DomainSpec { domain: documents[0].spec.domain.clone(), ..additions.clone() };
                documents.push(Document { source: source.clone(), spec });
            }
        }
        let amended = self.documents.iter().flat_map(|(_, spec)| &spec.own.amend).flat_map(AmendSpec::limits);
        let mut known: HashSet<String> = amended.filter_map(|limit| limit.name.clone()).collect();
        for documents in domains.iter_mut().filter(|it| it.iter().any(|it| it.spec.origin.source.is_some())) {
            let mut names = HashSet::new();
            for Document { spec, .. } in &*documents {
                add_names(&spec.descriptors, &mut names);
                names.extend(spec.limits.iter().filter_map(|it| it.limit.name.clone()));
            }
            let own = documents.iter_mut().filter(|it| it.spec.origin.source.is_some());
            own.flat_map(|it| &mut it.spec.plans)
                .for_each(|plan| plan.limits.retain(|it| names.contains(&it.limit)));
            known.extend(names);
        }
        for (source, AmendmentSpec { additions, .. }) in &self.documents {
            for amounts in
                additions.plans.iter().flat_map(|plan| &plan.limits).filter(|it| !known.contains(&it.limit))
            {
                let message = super::unknown(
                    "a plan names no limit that the rules have:",
                    &amounts.limit,
                    known.iter().map(|it| &**it),
                );
                report.warn_at(Location { source: source.clone(), line: amounts.origin.line }, message);
            }
        }
    }
}

fn check(amend: &AmendSpec, report: &mut Report) {
    amend.check_keys(None, report);
    let cause = match amend.select.as_deref() {
        _ if amend.origin.damaged => return,
        Some([]) => "`select` is empty; give a pattern for each level's key",
        _ if amend.limits().next().is_none() && !amend.shadow_mode => {
            "this item changes nothing; give it a `rate_limit`, `rate_limits` or `shadow_mode: true`"
        }
        _ => return,
    };
    report.error(&amend.origin, "select", cause);
}

/// The documents of each domain that the amendment is for.
fn selected<'a>(
    domains: &'a mut [Vec<Document>],
    amendment: &DomainSpec,
) -> impl Iterator<Item = &'a mut Vec<Document>> + use<'a> {
    let pattern = Wildcard::new(amendment.domain());
    domains
        .iter_mut()
        .filter(move |it| it.first().is_some_and(|it| pattern.matches(it.spec.domain().as_bytes())))
}

/// Amends the branches that the patterns lead to, and counts them. A pattern matches a key, or `key=value`.
fn amend_among(branches: &mut [DescriptorSpec], patterns: &[Wildcard], amend: &AmendSpec) -> usize {
    let Some((pattern, deeper)) = patterns.split_first() else { return 0 };
    let is_selected = |branch: &&mut DescriptorSpec| {
        let with_value = |value: &String| pattern.matches(format!("{}={value}", branch.key()).as_bytes());
        pattern.matches(branch.key().as_bytes()) || branch.value.as_ref().is_some_and(with_value)
    };
    let count = |branch: &mut DescriptorSpec| match deeper {
        [] => usize::from(amend_rule(branch, amend)),
        _ => amend_among(&mut branch.descriptors, deeper, amend),
    };
    branches.iter_mut().filter(is_selected).map(count).sum()
}

/// False if the branch has no limit to change, and the amendment gives it no whole one.
fn amend_rule(branch: &mut DescriptorSpec, amend: &AmendSpec) -> bool {
    let is_whole = |limit: &LimitSpec| {
        limit.unlimited
            || limit.max_in_flight.is_some()
            || (limit.unit.is_some() && limit.requests_per_unit.is_some())
    };
    let mut limits = branch.limits().to_vec();
    limits.retain(|limit| !limit.unlimited);
    match (limits.first_mut(), amend.rate_limit.as_deref()) {
        (Some(sent), Some(given)) if given.unlimited => {
            *sent = LimitSpec { name: sent.name.take(), ..LimitSpec::default() };
            sent.overlay(given);
        }
        (Some(sent), Some(given)) => {
            if given.algorithm == Some(Algorithm::Concurrency) {
                (sent.unit, sent.unit_multiplier, sent.requests_per_unit) = (None, None, None);
            }
            sent.overlay(given);
        }
        (Some(sent), None) => sent.origin = amend.origin.clone(),
        (None, Some(given)) if is_whole(given) => limits.push(given.clone()),
        (None, _) => {}
    }
    limits.extend(amend.rate_limits.iter().cloned());
    if limits.is_empty() {
        return false;
    }
    (branch.rate_limit, branch.rate_limits) = (None, limits);
    branch.shadow_mode |= amend.shadow_mode;
    true
}

fn add_names(branches: &[DescriptorSpec], names: &mut HashSet<String>) {
    for branch in branches {
        names
            .extend(branch.limits().iter().filter(|it| !it.unlimited).filter_map(|limit| limit.name.clone()));
        add_names(&branch.descriptors, names);
    }
}
