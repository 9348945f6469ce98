//! Loads rules so that a bad file holds back only its own domains, which keep their last good rules.
//!
//! Files that share a domain are judged together, since neither is right or wrong without the other. A file that has
//! been bad since the start has no last good rules, so the rule set names its domains as missing.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use crate::rules::{LoadError, LoadOptions, Loader, RuleSet, quoted};

const MAX_DOMAINS_NAMED: usize = 10;

pub type Domains = BTreeSet<String>;

/// The parts from which each domain in force was read.
pub type LastGood<P> = BTreeMap<String, Vec<Arc<P>>>;

/// A file, or what a source has in place of one.
pub trait Part {
    fn name(&self) -> &str;

    /// Adds those of its domains that are wanted.
    fn add_to(&self, loader: &mut Loader, is_wanted: &mut dyn FnMut(&str) -> bool);

    /// The domains that it seems to have, for when it cannot be read.
    fn apparent_domains(&self) -> Domains {
        Domains::new()
    }
}

/// Parts that do not load.
#[derive(Clone, Debug, PartialEq)]
pub struct Fault {
    pub parts: Vec<String>,
    /// The domains that they hold back.
    pub domains: Domains,
    pub error: LoadError,
}

impl Fault {
    fn overlaps(&self, other: &Self) -> bool {
        self.parts.iter().any(|part| other.parts.contains(part)) || !self.domains.is_disjoint(&other.domains)
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut names = Vec::from_iter(self.domains.iter().take(MAX_DOMAINS_NAMED).map(|name| quoted(name)));
        names.extend((self.domains.len() > names.len()).then(|| "more".to_owned()));
        match self.domains.len() {
            0 => write!(f, "{}", self.error),
            count => write!(
                f,
                "{} {} held back: {}",
                names.join(", "),
                if count == 1 { "is" } else { "are" },
                self.error
            ),
        }
    }
}

/// An error that is about the whole source, and holds back everything.
impl From<LoadError> for Fault {
    fn from(error: LoadError) -> Self {
        Self { parts: Vec::new(), domains: Domains::new(), error }
    }
}

pub struct Load {
    /// `None` if the faults leave nothing new to put in force.
    pub rules: Option<RuleSet>,
    pub faults: Vec<Fault>,
}

impl From<LoadError> for Load {
    fn from(error: LoadError) -> Self {
        Self { rules: None, faults: vec![error.into()] }
    }
}

pub struct Keeper<P> {
    pub options: LoadOptions,
    pub last_good: LastGood<P>,
    /// The version of the last rules that were given out.
    version: Option<String>,
    /// The faults that every load has had. `None` before the first.
    since_start: Option<Vec<Fault>>,
}

/// A part, and the domains to take from it. `None` takes all.
type Choice<P> = (Arc<P>, Option<Domains>);

/// Parts that are linked by the domains that they share.
struct Group<P> {
    parts: Vec<Arc<P>>,
    domains: Domains,
}

impl<P: Part> Keeper<P> {
    pub fn new(options: LoadOptions) -> Self {
        Self { options, last_good: LastGood::new(), version: None, since_start: None }
    }

    /// For a source that fills `last_good` from what the other nodes have in force, so that nothing is missing.
    pub fn sharing_last_good(options: LoadOptions) -> Self {
        Self { since_start: Some(Vec::new()), ..Self::new(options) }
    }

    fn missing(&self) -> Option<Domains> {
        let faults = self.since_start.as_ref().filter(|faults| !faults.is_empty())?;
        Some(faults.iter().flat_map(|fault| fault.domains.iter().cloned()).collect())
    }

    pub fn load(&mut self, parts: &[Arc<P>]) -> Load {
        let (built, faults) = match self.build(&whole(parts)) {
            Ok(built) => (Ok(built), Vec::new()),
            Err(_) => {
                let (choices, faults) = self.hold_back(parts);
                (self.build(&choices), faults)
            }
        };
        let (mut rules, last_good) = match built {
            Ok(built) => built,
            Err(error) => return error.into(),
        };
        self.last_good = last_good;
        let was_missing = self.missing();
        let lasts = |fault: &&Fault| {
            self.since_start.as_ref().is_none_or(|old| old.iter().any(|it| it.overlaps(fault)))
        };
        self.since_start = Some(faults.iter().filter(lasts).cloned().collect());
        rules.missing = self.missing();
        let differs = |old: &String| old != rules.version() || was_missing != rules.missing;
        let is_new = self.version.as_ref().map_or(!rules.domains().is_empty(), differs);
        let rules = (faults.is_empty() || is_new).then_some(rules);
        if let Some(rules) = &rules {
            self.version = Some(rules.version().to_owned());
        }
        Load { rules, faults }
    }

    /// The domains that a part names. One that cannot be read also claims those that it had.
    pub fn claims(&self, part: &P) -> Domains {
        let (mut loader, mut domains) = (Loader::new(&self.options), Domains::new());
        part.add_to(&mut loader, &mut |domain| {
            domains.insert(domain.to_owned());
            true
        });
        if loader.has_errors() {
            domains.extend(part.apparent_domains().into_iter().chain(self.former_domains(part.name())));
        }
        domains.remove("");
        domains
    }

    fn former_domains(&self, name: &str) -> impl Iterator<Item = String> {
        let had =
            self.last_good.iter().filter(move |(_, parts)| parts.iter().any(|part| part.name() == name));
        had.map(|(domain, _)| domain.clone())
    }

    fn build(&self, choices: &[Choice<P>]) -> Result<(RuleSet, LastGood<P>), LoadError> {
        let (mut loader, mut origins) = (Loader::new(&self.options), LastGood::new());
        for (part, only) in choices {
            part.add_to(&mut loader, &mut |domain| {
                if only.as_ref().is_some_and(|only| !only.contains(domain)) {
                    return false;
                }
                let parts: &mut Vec<_> = origins.entry(domain.to_owned()).or_default();
                if parts.last().is_none_or(|last| !Arc::ptr_eq(last, part)) {
                    parts.push(Arc::clone(part));
                }
                true
            });
        }
        Ok((loader.finish()?, origins))
    }

    /// The good parts, with the last good ones in place of the others.
    fn hold_back(&self, parts: &[Arc<P>]) -> (Vec<Choice<P>>, Vec<Fault>) {
        let (mut choices, mut faults, mut claimed) = (Vec::new(), Vec::new(), Domains::new());
        for Group { parts, domains } in self.groups(parts) {
            claimed.extend(domains.iter().cloned());
            match self.build(&whole(&parts)) {
                Ok(_) => choices.extend(whole(&parts)),
                Err(error) => {
                    let parts = parts.iter().map(|part| part.name().to_owned()).collect();
                    faults.push(Fault { parts, domains, error });
                }
            }
        }
        let mut held: Vec<(Arc<P>, Domains)> = Vec::new();
        for Fault { parts, domains, .. } in &mut faults {
            // A bad file cannot remove a domain either.
            let former = parts.iter().flat_map(|name| self.former_domains(name));
            domains.extend(former.filter(|domain| claimed.insert(domain.clone())));
            for domain in &*domains {
                for part in self.last_good.get(domain).into_iter().flatten() {
                    match held.iter_mut().find(|(other, _)| Arc::ptr_eq(other, part)) {
                        Some((_, only)) => drop(only.insert(domain.clone())),
                        None => held.push((Arc::clone(part), [domain.clone()].into())),
                    }
                }
            }
        }
        choices.extend(held.into_iter().map(|(part, only)| (part, Some(only))));
        // The version depends on the order, and must not change with which parts are held back.
        let places: BTreeMap<_, _> = parts.iter().map(|part| part.name()).zip(0..).collect();
        choices.sort_by_key(|(part, _)| places.get(part.name()).copied().unwrap_or(usize::MAX));
        (choices, faults)
    }

    fn groups(&self, parts: &[Arc<P>]) -> Vec<Group<P>> {
        let mut groups: Vec<Group<P>> = Vec::new();
        for part in parts {
            let claims = self.claims(part);
            let mut joined = Group { parts: Vec::new(), domains: claims.clone() };
            for group in groups.extract_if(.., |group| !group.domains.is_disjoint(&claims)) {
                joined.parts.extend(group.parts);
                joined.domains.extend(group.domains);
            }
            joined.parts.push(Arc::clone(part));
            groups.push(joined);
        }
        groups
    }
}

fn whole<P>(parts: &[Arc<P>]) -> Vec<Choice<P>> {
    parts.iter().map(|part| (Arc::clone(part), None)).collect()
}
