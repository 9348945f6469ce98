//! Finds what loads but is probably a mistake.

use std::sync::Arc;

use hashbrown::HashSet;

use crate::rules::descriptor::is_invisible;
use crate::rules::matching::{Selector, Siblings};
use crate::rules::problem::{Origin, Report};
use crate::rules::spec::DescriptorSpec;
use crate::rules::words::{did_you_mean, quoted};
use crate::rules::{Domain, Entry, Rule};

/// Bounds the search for a misspelt name, which would otherwise be quadratic.
const NAMES_COMPARED: usize = 100;

/// Warns about text that the file's author most likely did not mean literally.
pub fn odd_text(origin: &Origin, key: &str, text: &str, report: &mut Report) {
    let names_variable =
        |rest: &str| rest.starts_with(|c: char| c.is_ascii_uppercase() || c == '{' || c == '(');
    let cause = if text.split('$').skip(1).any(names_variable) || text.contains("{{") {
        "looks like a variable that was never expanded; fill it in before Weir reads the file"
    } else if text.starts_with(['“', '‘', '„']) {
        "has typographic quotes, which count as part of it; use straight ones"
    } else if text.contains(['\u{a0}', '\u{2007}', '\u{202f}']) {
        "has a no-break space, which a plain space in a request does not match; replace it or remove it"
    } else if text.trim() != text || text.contains(is_invisible) {
        "has a blank at one end or an invisible character, which a request would need too; remove it"
    } else {
        return;
    };
    report.warn(origin, key, format!("`{key}` {} {cause}", quoted(text)));
}

/// Warns about one branch. Call this before the branch is added to `siblings`.
pub fn branch(spec: &DescriptorSpec, selector: &Selector, siblings: &Siblings, report: &mut Report) {
    let origin = &spec.origin;
    odd_text(origin, "key", spec.key(), report);
    if spec.limits().is_empty() && (spec.shadow_mode || spec.quota_mode) {
        let key = if spec.shadow_mode { "shadow_mode" } else { "quota_mode" };
        let fix = "nested descriptors do not inherit it, so put it beside each `rate_limit`";
        report.warn(origin, key, format!("`{key}` has no effect on a descriptor without a limit; {fix}"));
    }
    if let Some(limit) = spec.limits().iter().find(|limit| spec.shadow_mode && !limit.replaces.is_empty()) {
        let message = "a shadow rule's `replaces` still removes the enforced limit, which leaves these requests \
                       unlimited; remove it until the rule is enforced";
        report.warn(&limit.origin, "replaces", message);
    }
    let wildcard = match selector {
        Selector::Any => "*",
        Selector::Regex(_) => {
            if let Some(regex) =
                spec.regex.as_ref().filter(|regex| regex.contains(|c| is_invisible(c) && c != '\n'))
            {
                let cause =
                    "has a no-break space or an invisible character; remove it, or write it as `\\x{a0}`";
                report.warn(origin, "regex", format!("`regex` {} {cause}", quoted(regex)));
            }
            "*"
        }
        Selector::Ranges(_) => return,
        Selector::Value(value) => {
            plain_value(spec, value, report);
            if !value.contains('*') {
                return;
            }
            value
        }
    };
    if let Some(cover) = siblings.covering(spec.key(), wildcard) {
        let fix =
            if matches!(selector, Selector::Any) { "remove one of them" } else { "move this one above it" };
        let cause =
            format!("{} at {} takes all of its values", quoted(&cover.level.to_string()), cover.location);
        report.warn(origin, "key", format!("this descriptor can never match, because {cause}; {fix}"));
    } else if let (Some("*"), Some(bare)) = (spec.value.as_deref(), siblings.bare(spec.key())) {
        let cause = format!("the `*` at {} takes all of its values", report.location(origin.line));
        let message = format!("this descriptor can never match, because {cause}; remove one of them");
        report.warn_at(bare.location.clone(), message);
    }
}

fn plain_value(spec: &DescriptorSpec, value: &str, report: &mut Report) {
    odd_text(&spec.origin, "value", value, report);
    let is_range = value.contains('/') && crate::rules::matching::parse_range(value).is_some();
    if is_range && spec.key() == "remote_address" {
        let message =
            format!("`value` {} is compared as text, so no address matches it; use `cidr`", quoted(value));
        report.warn(&spec.origin, "value", message);
    } else if value.starts_with('^') && value.ends_with(['$', '*', '+']) {
        let message = format!("`value` {} is not read as a regular expression; use `regex`", quoted(value));
        report.warn(&spec.origin, "value", message);
    }
}

/// Warns about each `replaces` that names no limit. `rules` are the domain's own.
pub fn dangling_names(domain: &Domain, rules: &[Arc<Rule>], report: &mut Report) {
    let names = || rules.iter().flat_map(|rule| &rule.limits).filter_map(|limit| limit.name.as_deref());
    let known: HashSet<&str> = names().collect();
    let compared: Vec<&str> = names().take(NAMES_COMPARED).collect();
    for rule in rules {
        for name in rule.replaces.iter().filter(|name| !known.contains(&***name)) {
            let message = unknown_limit(domain, name, compared.iter().copied());
            report.warn_at(rule.location.clone(), format!("`replaces` names {message}"));
        }
    }
}

/// Says that the domain has no limit of this name, and which of the `known` names may be meant.
pub fn unknown_limit<'a>(domain: &Domain, name: &str, known: impl Iterator<Item = &'a str>) -> String {
    let fix = did_you_mean(name, known.take(NAMES_COMPARED));
    let fix = fix.as_deref().unwrap_or("give that `name` to the limit that is meant");
    format!("{}, which is no limit of {}; {fix}", quoted(name), quoted(&domain.name))
}

/// Warns of each branch that selects a value in a spelling that no request has, under `requests` or `normalize`.
pub fn unmet_values(domain: &Domain, branches: &[DescriptorSpec], report: &mut Report) {
    for branch in branches.iter().filter(|_| domain.requests.is_some() || !domain.normalize.is_empty()) {
        let ranges = branch.cidr.iter().flatten().map(|range| ("cidr", range));
        for (key, text) in branch.value.iter().map(|value| ("value", value)).chain(ranges) {
            let entry = Entry { key: branch.key().to_owned().into(), value: text.clone().into() };
            if let Err(message) = domain.check_addresses(&[entry], key == "cidr") {
                report.warn(&branch.origin, key, message);
            }
        }
        unmet_values(domain, &branch.descriptors, report);
    }
}
