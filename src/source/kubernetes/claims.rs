//! Which namespace a domain belongs to.
//!
//! It stays with the namespace whose rules for it are in force, for as long as that claims it. So an edit of an old
//! ConfigMap cannot take it away. A domain that nobody has goes to the oldest ConfigMap that names it.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::config_maps::{ConfigMap, namespace_of};
use crate::rules::quoted;
use crate::source::files::File;
use crate::source::keeper::Keeper;

/// Every file, where one that names another namespace's domain has that error in place of its content.
pub fn allowed_files(maps: &[Arc<ConfigMap>], keeper: &Keeper<File>) -> Vec<Arc<File>> {
    let files =
        maps.iter().flat_map(|map| map.files.iter().map(|file| (&map.metadata, file, keeper.claims(file))));
    let files = Vec::from_iter(files);

    let mut best_claims = BTreeMap::new();
    for (metadata, _, domains) in &files {
        for domain in domains {
            let mut in_force = keeper.last_good.get(domain).into_iter().flatten();
            let is_newcomer = !in_force.any(|file| namespace_of(file) == metadata.namespace);
            let claim = (is_newcomer, &metadata.creation_timestamp, &metadata.namespace);
            best_claims.entry(domain).and_modify(|best| *best = claim.min(*best)).or_insert(claim);
        }
    }

    let allowed = files.iter().map(|(metadata, file, domains)| {
        let mut owners = domains.iter().filter_map(|domain| Some((domain, best_claims.get(domain)?.2)));
        let Some((domain, owner)) = owners.find(|(_, owner)| **owner != metadata.namespace) else {
            return Arc::clone(file);
        };
        let cause =
            format!("domain {} belongs to the namespace {owner}; choose another name", quoted(domain));
        Arc::new(File { name: file.name.clone(), content: Err(cause) })
    });
    allowed.collect()
}
