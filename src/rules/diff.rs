//! What a change of the rules does: which limit becomes which, whose buckets start afresh, and what operators have set
//! that stops applying.

use std::collections::{BTreeSet, VecDeque};
use std::hash::Hash;

use hashbrown::HashMap;

use super::descriptor::visible;
use super::words::quoted;
use super::{Domain, Entry, LIMIT_KEY, Level, Limit, Rule, RuleSet};

/// One limit of a rule. An `unlimited` rule has one without a limit.
#[derive(Clone, Copy)]
pub struct Placed<'a> {
    pub domain: &'a Domain,
    pub rule: &'a Rule,
    pub limit: Option<&'a Limit>,
}

/// A limit before and after. One that is added or removed has only one of them.
pub struct Pair<'a> {
    pub old: Option<Placed<'a>>,
    pub new: Option<Placed<'a>>,
}

/// Matches the limits of two rule sets. Those of `new` come first, in their order.
pub fn pairs<'a>(old: &'a RuleSet, new: &'a RuleSet) -> Vec<Pair<'a>> {
    let mut unpaired = Vec::from_iter(placed(old).map(Some));
    let mut pairs = Vec::from_iter(placed(new).map(|new| Pair { old: None, new: Some(new) }));
    let is_in_both =
        |it: &Placed| [old, new].iter().all(|rules| rules.domain(it.domain.name.as_bytes()).is_some());
    let (old, new) = (&mut unpaired, &mut pairs);
    let shape =
        |it: &Placed<'a>| it.limit.map(|it| (it.params.algorithm, it.params.window, &it.counts, it.trial));
    pair_by(old, new, |it| Some((it.path(), it.name(), shape(it))));
    pair_by(old, new, |it| Some((it.path(), it.name()?)));
    pair_by(old, new, |it| Some((it.path(), shape(it))));
    pair_by(old, new, |it| it.name());
    pair_by(old, new, |it| Some(it.path()));
    // An item of `limits` with a new name, and a gateway's rule with a new number.
    pair_by(old, new, |it| {
        let [first, rest @ ..] = &it.path()[..] else { return None };
        let stays = if first.0 == LIMIT_KEY { rest.to_vec() } else { vec![*rest.first().and(Some(first))?] };
        Some((stays, rest.len(), it.limit?.describe(), shape(it), &it.rule.conditions))
    });
    // A domain with a new name.
    pair_across(old, new, |it| (!is_in_both(it)).then(|| (it.path(), it.name(), shape(it))));
    pairs.extend(unpaired.into_iter().flatten().map(|old| Pair { old: Some(old), new: None }));
    pairs
}

fn placed(rules: &RuleSet) -> impl Iterator<Item = Placed<'_>> {
    let with_domain =
        rules.rules().iter().filter_map(|rule| Some((rules.domain(rule.domain.as_bytes())?, &**rule)));
    with_domain.flat_map(|(domain, rule)| {
        let limits = rule.limits.iter().map(Some).chain(rule.limits.is_empty().then_some(None));
        limits.map(move |limit| Placed { domain, rule, limit })
    })
}

/// Pairs the limits of one domain that are still alone and have the same key.
fn pair_by<'a, K: Hash + Eq>(
    unpaired: &mut [Option<Placed<'a>>],
    pairs: &mut [Pair<'a>],
    key: impl Fn(&Placed<'a>) -> Option<K>,
) {
    pair_across(unpaired, pairs, |placed| Some((&placed.domain.name, key(placed)?)));
}

/// As `pair_by`, whatever their domains.
fn pair_across<'a, K: Hash + Eq>(
    unpaired: &mut [Option<Placed<'a>>],
    pairs: &mut [Pair<'a>],
    key: impl Fn(&Placed<'a>) -> Option<K>,
) {
    let mut by_key: HashMap<_, VecDeque<usize>> = HashMap::new();
    for (index, key) in
        unpaired.iter().enumerate().filter_map(|(index, it)| Some((index, key(it.as_ref()?)?)))
    {
        by_key.entry(key).or_default().push_back(index);
    }
    for Pair { old, new } in pairs.iter_mut().filter(|pair| pair.old.is_none()) {
        let index = new.as_ref().and_then(&key).and_then(|key| by_key.get_mut(&key)?.pop_front());
        *old = index.and_then(|index| unpaired[index].take());
    }
}

impl<'a> Placed<'a> {
    fn name(&self) -> Option<&'a str> {
        self.limit?.name.as_deref()
    }

    fn path(&self) -> Vec<(&'a str, Option<&'a str>)> {
        self.rule.levels.iter().map(|level| (&*level.key, level.pattern.as_deref())).collect()
    }

    /// The domain and the rule's levels, such as `shop: client, path=/exports`.
    pub fn place(&self) -> String {
        let levels = Vec::from_iter(self.rule.levels.iter().map(ToString::to_string));
        visible(&format!("{}: {}", self.domain.name, levels.join(", ")))
    }

    /// The parts of a bucket's identity that the rule's levels fix.
    fn identity(&self) -> impl Iterator<Item = (&'a str, Option<&'a str>)> {
        let part = |level: &'a Level| {
            (
                &*level.key,
                level.pattern.as_deref().filter(|_| level.share_threshold || level.key == LIMIT_KEY),
            )
        };
        self.rule.levels.iter().map(move |level| part(level))
    }

    fn sharding(&self) -> Option<(&'a str, u16)> {
        let key =
            self.domain.shard_by.as_deref().filter(|key| self.rule.levels.iter().any(|it| it.key == *key));
        key.map(|key| (key, self.domain.shard_count.get()))
    }
}

impl Pair<'_> {
    /// Why the new limit does not count in the old one's buckets.
    pub fn cause_of_fresh_buckets(&self) -> Option<&'static str> {
        let (old, new) = self.old.zip(self.new)?;
        let (was, is) = old.limit.zip(new.limit).filter(|(was, _)| !was.trial)?;
        let respells = |level: &std::sync::Arc<Level>| {
            let [was, is] = [old, new].map(|it| it.domain.normalize.spelling_of(level.key.as_bytes()));
            was != is
        };
        Some(if old.domain.name != new.domain.name {
            "its domain is another"
        } else if !old.identity().eq(new.identity()) {
            "its descriptor is another"
        } else if !was.shares_bucket_with(is) || was.distinct != is.distinct {
            "its algorithm, its window, its calendar or what it counts is another"
        } else if old.sharding() != new.sharding() {
            "`shard_by` or `shard_count` moves them"
        } else if new.rule.levels.iter().any(respells) {
            "`normalize` gives some values another spelling"
        } else {
            return None;
        })
    }

    /// What a metered limit's new name does, since the ledger and the allowance that it holds go by name.
    pub fn renamed_usage(&self) -> Option<String> {
        let (was, is) = self.old?.limit.zip(self.new?.limit).filter(|(was, is)| was.metered && is.metered)?;
        let (old, new) = was.name.as_deref().zip(is.name.as_deref()).filter(|(old, new)| old != new)?;
        let allowance = if is.credits || is.overage.is_some() {
            ", and each client has its whole allowance again"
        } else {
            ""
        };
        Some(format!(
            "usage so far stays under {}, so invoice that too; {} starts at zero{allowance}",
            quoted(old),
            quoted(new)
        ))
    }
}

/// A domain before a change of the rules, and afterwards.
pub struct DomainChange<'a> {
    pub old: &'a Domain,
    pub new: Option<&'a Domain>,
}

impl<'a> DomainChange<'a> {
    pub fn all(old: &'a RuleSet, new: &'a RuleSet) -> impl Iterator<Item = Self> {
        old.domains().iter().map(|old| Self { old, new: new.domain(old.name.as_bytes()) })
    }

    /// Each plan that no longer applies to the clients who are assigned to it, and why.
    pub fn lost_plans(&self) -> impl Iterator<Item = (&'a str, &'static str)> {
        self.old.plans().filter_map(|(name, was)| {
            let cause = match self.new.map(|new| (new.plan(name.as_bytes()), new)) {
                None => "its domain is gone",
                Some((None, _)) => "it is gone",
                Some((_, new)) if new.client_key != self.old.client_key => "the `client_key` is another",
                Some((Some(is), _)) if is.iter().next().is_none() && was.iter().next().is_some() => {
                    "its limits are gone"
                }
                Some(_) => return None,
            };
            Some((name, cause))
        })
    }

    /// Whether an override for these entries had a rule, and has none any more.
    pub fn strands_override(&self, entries: &[Entry]) -> bool {
        let meets_rule = |domain: &Domain| {
            domain.find(entries).rule.is_some() && domain.normalize.entries(entries) == entries
        };
        meets_rule(self.old) && !self.new.is_some_and(meets_rule)
    }
}

pub fn stranded_plan(name: &str, cause: &str, clients: usize) -> String {
    format!(
        "the plan {} stops applying to {}, since {cause}",
        quoted(name),
        super::counted(clients, "client")
    )
}

/// A limit whose clients' credits no request can spend any more. Credits belong to a domain, a client and a limit's name.
pub struct LostCredits<'a> {
    pub domain: &'a str,
    pub limit: &'a str,
    cause: &'static str,
}

impl<'a> LostCredits<'a> {
    /// In the order of their domains.
    pub fn all(old: &'a RuleSet, new: &'a RuleSet) -> Vec<Self> {
        let with_credits = |rules| {
            let limits = placed(rules).filter(|it| it.limit.is_some_and(|limit| limit.credits));
            BTreeSet::from_iter(limits.filter_map(|it| Some((&*it.domain.name, it.name()?))))
        };
        let kept = with_credits(new);
        let lost = |(domain, limit): (&'a str, &'a str)| {
            let [was, is] = [old, new].map(|rules| rules.domain(domain.as_bytes()).map(|it| &it.client_key));
            let cause = if is.is_none() {
                "its domain is gone"
            } else if is != was {
                "the `client_key` is another"
            } else if !kept.contains(&(domain, limit)) {
                "no limit of that name has `credits`; once these rules are in force, use `weir credits move`"
            } else {
                return None;
            };
            Some(Self { domain, limit, cause })
        };
        with_credits(old).into_iter().filter_map(lost).collect()
    }

    /// `clients` is the number of those with a balance, if it is known.
    pub fn in_words(&self, clients: Option<usize>) -> String {
        let whom =
            clients.map(|count| format!(" to {}", super::counted(count, "client"))).unwrap_or_default();
        format!("the credits of {} stop applying{whom}, since {}", quoted(self.limit), self.cause)
    }
}
