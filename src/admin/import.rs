//! What restoring a backup and importing clients have in common: the mutations, a dry run, and the answer.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::call::{Call, in_background};
use super::kinds::Resource;
use super::problem::Problem;
use super::state::OwnDomains;
use super::values::{Place, may_be_stored};
use crate::fleet::Change;
use crate::overrides::{Assignment, Collection, Kind, Mutation, WriteError};

/// The largest body of an import.
pub const MAX_IMPORT_BYTES: usize = 128 << 20;
/// The largest row of a list of clients.
pub const MAX_ITEM_BYTES: usize = Assignment::MAX_ITEM_BYTES;
/// A dry run shows this many of the changes, and counts the rest.
const MAX_CHANGES_SHOWN: usize = 20;

#[derive(Default, Serialize, Deserialize, ToSchema)]
pub struct Imported {
    /// The values that the file has.
    pub imported: usize,
    /// The values that are deleted because of it.
    pub deleted: usize,
    /// How many of all those differ from what was there.
    pub changed: usize,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub dry_run: bool,
    /// In a dry run, the first 20 of those that would change.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub changes: Option<Vec<PlannedChange>>,
    /// The rows or values that were for another domain, or that `where` left out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub skipped: Option<usize>,
    /// In a list of clients, how many are on each plan that the rules do not have.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unknown_plans: Option<BTreeMap<String, usize>>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct PlannedChange {
    /// Such as `override` or `block`. `old` and `new` have the fields of that kind, or are null.
    pub kind: String,
    #[serde(flatten)]
    pub place: Place,
    pub old: Value,
    pub new: Value,
}

/// A valid file, as the mutations that it stands for.
pub struct Import {
    /// The import touches only this domain.
    domain: Option<String>,
    pub domains: OwnDomains,
    /// Values that the file does not have are deleted.
    replace: bool,
    batches: Vec<Box<dyn Batch>>,
    pub outcome: Imported,
}

impl Import {
    pub fn new(domains: OwnDomains, domain: Option<String>, replace: bool, dry_run: bool) -> Self {
        let outcome = Imported { dry_run, ..Imported::default() };
        Self { domain, domains, replace, batches: Vec::new(), outcome }
    }

    /// Whether the caller has asked for this domain.
    pub fn is_for(&self, domain: &str) -> bool {
        self.domain.as_deref().is_none_or(|only| only == domain)
    }

    /// Adds the mutations of one list, which are in the order of their targets. Deletions come first, to make room.
    pub fn add<K: Resource>(&mut self, collection: &Arc<Collection<K>>, mut listed: Vec<Mutation<K>>) {
        let mut deletions = Vec::new();
        if K::IS_PERMANENT {
            listed.iter_mut().for_each(|mutation| mutation.merge = K::MERGE);
        } else if self.replace {
            let existing = collection.values(self.domain.as_deref(), None).map(|(target, _)| target);
            let own = existing.filter(|target| self.domains.has(target.domain()));
            let dropped = own.filter(|target| listed.binary_search_by(|it| it.target.cmp(target)).is_err());
            deletions.extend(dropped.map(Mutation::delete));
        }
        self.outcome.imported += listed.len();
        self.outcome.deleted += deletions.len();
        listed.reserve_exact(deletions.len());
        listed.splice(..0, deletions);
        self.batches.push(Box::new(Mutations(Arc::clone(collection), listed)));
    }

    /// Applies the import of `what`, and records it once however many values it has. One that fails halfway is
    /// recorded with what it had changed. A dry run only says what would change.
    pub async fn run(self, call: &Call<impl Sync>, what: &'static str) -> Result<Imported, Problem> {
        let Self { domain, batches, mut outcome, .. } = self;
        for batch in &batches {
            batch.check_room().await?;
        }
        if outcome.dry_run {
            return in_background(move || {
                let mut shown = Vec::new();
                let changed = batches.iter().map(|batch| batch.preview(&mut shown)).sum();
                Imported { changed, changes: Some(shown), ..outcome }
            })
            .await;
        }
        let result = apply(batches, &mut outcome.changed).await;
        if outcome.changed > 0 || may_be_stored(&result) {
            let change = Change::new(what, if result.is_ok() { "imported" } else { "imported in part" });
            let change = if let Some(domain) = domain { change.of(&domain, &[]) } else { change };
            call.audit(change.new_value(&outcome)).await;
        }
        Ok(result.map(|()| outcome)?)
    }
}

async fn apply(batches: Vec<Box<dyn Batch>>, changed: &mut usize) -> Result<(), WriteError> {
    for batch in batches {
        batch.apply(changed).await?;
    }
    Ok(())
}

/// The mutations of one collection, whatever its kind.
trait Batch: Send + Sync {
    /// Fails if the collection would have too many values.
    fn check_room(&self) -> BoxFuture<'_, Result<(), WriteError>>;

    fn apply(self: Box<Self>, changed: &mut usize) -> BoxFuture<'_, Result<(), WriteError>>;

    /// Counts the mutations that would change something, and adds them to `shown` while that has room.
    fn preview(&self, shown: &mut Vec<PlannedChange>) -> usize;
}

struct Mutations<K: Kind>(Arc<Collection<K>>, Vec<Mutation<K>>);

impl<K: Resource> Batch for Mutations<K> {
    fn check_room(&self) -> BoxFuture<'_, Result<(), WriteError>> {
        Box::pin(self.0.check_room_for(&self.1))
    }

    fn apply(self: Box<Self>, changed: &mut usize) -> BoxFuture<'_, Result<(), WriteError>> {
        Box::pin(async move { self.0.apply(self.1, |_| *changed += 1).await })
    }

    fn preview(&self, shown: &mut Vec<PlannedChange>) -> usize {
        let mut count = 0;
        for mutation @ Mutation { target, .. } in &self.1 {
            let old = self.0.get(target);
            let new = &mutation.outcome(old.as_ref());
            count += usize::from(old != *new);
            if old != *new && shown.len() < MAX_CHANGES_SHOWN {
                let [old, new] = [&old, new]
                    .map(|value| serde_json::to_value(value.as_ref().map(K::fields)).unwrap_or_default());
                shown.push(PlannedChange {
                    kind: K::NAME.to_owned(),
                    place: Place::of::<K>(target),
                    old,
                    new,
                });
            }
        }
        count
    }
}

/// Fails on a node that has never read the stored values. Its export would be empty and look complete.
pub fn require_loaded<K: Kind>(collection: &Collection<K>) -> Result<(), Problem> {
    let detail = format!("this node has yet to read the stored {}s", K::NAME);
    collection.has_loaded().then_some(()).ok_or_else(|| Problem::unavailable(detail))
}

pub fn too_large() -> String {
    format!(
        "one import takes {} MiB; split the file by lines, and import the parts without `replace`",
        MAX_IMPORT_BYTES >> 20
    )
}
