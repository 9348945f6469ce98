//! Finds clients by a part of their name, among those that were active lately and those that have something set.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{Report, report};
use crate::admin::call::{Answer, Call, in_background};
use crate::admin::input::PageSize;
use crate::admin::kinds::Resource;
use crate::overrides::{Assignment, Block, Boost, Collections, Override};
use crate::rules::{Entry, RuleSet, descriptor};

/// The search of a kind of value ends at this many matches, so that one letter is quick among a million clients.
const MAX_MATCHES_OF_KIND: usize = 1000;

#[derive(Default, Deserialize, IntoParams)]
#[serde(default)]
#[into_params(parameter_in = Query)]
pub struct SearchQuery {
    /// A part of a client's name or of a descriptor, in either case.
    contains: String,
    /// Only those of this domain.
    domain: Option<String>,
    limit: PageSize,
}

#[derive(Serialize, ToSchema)]
pub struct Matches {
    /// Those with a value that begins with the text come first, and then the shortest.
    matches: Vec<Match>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, ToSchema)]
struct Match {
    descriptor: String,
    domain: String,
}

pub async fn list(Call { admin, query, .. }: Call<SearchQuery>) -> Answer<Report<Matches>> {
    let (size, (coverage, active)) = (query.limit.get()?, admin.fleet.active_subjects().await);
    let domains = admin.domains();
    in_background(move || {
        let search =
            Search { text: query.contains.to_lowercase(), domain: query.domain, rules: &domains.rules };
        let active = active.iter().filter(|(domain, descriptor)| {
            search.domain.as_ref().is_none_or(|wanted| wanted == domain) && search.finds(descriptor)
        });
        let mut found: BTreeSet<_> =
            active.cloned().map(|(domain, descriptor)| Match { descriptor, domain }).collect();
        found.extend(search.among::<Assignment>(&admin.collections));
        found.extend(search.among::<Boost>(&admin.collections));
        found.extend(search.among::<Override>(&admin.collections));
        found.extend(search.among::<Block>(&admin.collections));

        let as_value = format!("={}", search.text);
        let mut matches = Vec::from_iter(found.into_iter().filter(|it| domains.has(&it.domain)));
        matches.sort_by_cached_key(|it| {
            (!it.descriptor.to_lowercase().contains(&as_value), it.descriptor.len())
        });
        matches.truncate(size);
        report(coverage, Matches { matches })
    })
    .await
}

struct Search<'a> {
    text: String,
    domain: Option<String>,
    rules: &'a RuleSet,
}

impl Search<'_> {
    fn finds(&self, name: &str) -> bool {
        name.to_lowercase().contains(&self.text)
    }

    fn among<K: Resource>(&self, collections: &Collections) -> Vec<Match> {
        // A value that is named by its client is found by `org=ac` as well as by `ac`.
        let is_by_client = K::NAMED_BY == "client";
        let part = self.text.split_once('=').filter(|_| is_by_client).map_or(&*self.text, |(_, value)| value);
        let values = K::collection(collections).values(self.domain.as_deref(), None);
        let matches = values.filter(|(target, _)| target.name().to_lowercase().contains(part)).filter_map(
            |(target, _)| {
                let (domain, name) = target.parts();
                let descriptor = if is_by_client {
                    let key = self.rules.domain(domain.as_bytes())?.client_key.clone()?;
                    descriptor::write(&[Entry { key: key.into(), value: name.to_owned().into() }])
                } else {
                    name.to_owned()
                };
                self.finds(&descriptor).then(|| Match { descriptor, domain: domain.to_owned() })
            },
        );
        matches.take(MAX_MATCHES_OF_KIND).collect()
    }
}
