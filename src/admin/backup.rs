//! Export and import of all that operators have set. A backup of format 1 has one list for each kind.

use std::iter::once;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::openapi::{Array, Object, RefOr, Schema, Type};
use utoipa::{IntoParams, PartialSchema, ToSchema};

use super::call::{Answer, Call, Reply, in_background, reply};
use super::description::{Describe, Schemas, describe};
use super::import::{Import, Imported, require_loaded};
use super::input::{Form, OnlyDomain, for_each_item};
use super::kinds::Resource;
use super::problem::Problem;
use super::state::OwnDomains;
use super::values::{Place, View};
use crate::algorithm::Micros;
use crate::overrides::{
    Assignment, Block, Boost, Collections, Exemption, Grant, InvalidField, Kind, Mutation, Override, Pin,
    RangeList, Shadow, Spending, Target, json_text,
};
use crate::rules::{RuleSet, descriptor};

pub const IMPORT_PATH: &str = "/v1/import";
const FORMAT: u64 = 1;
const MASKS: &str = "some blocks name a credential by its mask, and match only under the key of the digests that they were set with";

/// The lists, in the order in which they are restored.
const LISTS: &[List] = &[
    List::of::<Block>(),
    List::of::<Exemption>(),
    List::of::<RangeList>(),
    List::of::<Override>(),
    List::of::<Pin>(),
    List::of::<Shadow>(),
    List::of::<Boost>(),
    List::of::<Assignment>(),
    List::of::<Spending>(),
    List::of::<Grant>(),
];

type Parts = Box<dyn Iterator<Item = String> + Send>;

pub struct List {
    name: &'static str,
    item: Describe,
    fields: Describe,
    write: fn(&Collections, OwnDomains, Option<&str>) -> Result<Parts, Problem>,
    restore: fn(&mut Restorer, &RawValue) -> Result<(), Problem>,
}

impl List {
    const fn of<K: Resource>() -> Self {
        Self {
            name: K::PLURAL,
            item: describe::<View<K::Fields>>,
            fields: describe::<K::Fields>,
            write: write::<K>,
            restore: restore::<K>,
        }
    }
}

/// Stands for a backup in the description. It can be too large to hold as structs, so it is handled list by list.
pub struct Backup;

impl ToSchema for Backup {
    fn schemas(schemas: &mut Schemas) {
        LISTS.iter().flat_map(|list| [list.item, list.fields]).for_each(|describe| drop(describe(schemas)));
    }
}

impl PartialSchema for Backup {
    fn schema() -> RefOr<Schema> {
        let format = Object::builder().schema_type(Type::Integer).enum_values(Some([FORMAT]));
        let backup = Object::builder().property("format", format).required("format");
        let array = |list: &List| Array::new((list.item)(&mut Schemas::new()));
        LISTS.iter().fold(backup, |backup, list| backup.property(list.name, array(list))).into()
    }
}

pub async fn export(Call { admin, query, .. }: Call<OnlyDomain>) -> Answer<Backup> {
    let domains = admin.domains();
    domains.require_known()?;
    let stale = admin.ledger.copy_all_wallets().await.err().map(|error| {
        format!("what clients have spent of their credits is that of the last copy, and may be too little: {error}")
    });
    // Every backup begins with the overrides, so that those of different times can be compared.
    let (overrides, others): (Vec<_>, Vec<_>) = LISTS.iter().partition(|list| list.name == Override::PLURAL);
    let write = |list: &List| (list.write)(&admin.collections, domains.clone(), query.domain.as_deref());
    let lists = overrides.into_iter().chain(others).map(write).collect::<Result<Vec<_>, _>>()?;
    let parts = once(format!("{{\"format\":{FORMAT}")).chain(lists.into_iter().flatten());
    Ok(Reply::stream("application/json", parts.chain(once("}\n".to_owned()))).warn(stale))
}

/// The text of one list. Each value has a line of its own.
fn write<K: Resource>(all: &Collections, domains: OwnDomains, only: Option<&str>) -> Result<Parts, Problem> {
    require_loaded(K::collection(all))?;
    let values =
        K::collection(all).values(only, None).filter(move |(target, _)| domains.has(target.domain()));
    let lines = values.enumerate().map(|(index, (target, value))| {
        let mut view = View { place: Place::of::<K>(&target), fields: value.all_fields() };
        K::to_listed(&mut view.fields);
        format!("{}\n{}", if index == 0 { "" } else { "," }, json_text(&view))
    });
    Ok(Box::new(once(format!(",\"{}\":[", K::PLURAL)).chain(lines).chain(once("\n]".to_owned()))))
}

#[derive(Default, Serialize, Deserialize, IntoParams, clap::Args)]
#[serde(default)]
#[into_params(parameter_in = Query)]
pub struct RestoreQuery {
    /// Also delete what the backup's lists do not have, in each of the service's domains unless one is named
    #[arg(long)]
    replace: bool,
    /// Touch only this domain
    #[arg(long, short)]
    domain: Option<String>,
    /// Show what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
}

/// Restores a backup. Nothing is written unless the whole body is valid.
pub async fn import(mut call: Call<RestoreQuery>) -> Answer<Imported> {
    let (all, domains, body) =
        (call.admin.collections.clone(), call.admin.domains(), std::mem::take(&mut call.body));
    domains.require_known()?;
    call.query.domain.as_deref().map(|domain| domains.check(domain)).transpose()?;
    all.catch_up().await?;
    // An earlier grant moves a wallet to another place, and only the copy tells what was spent at this one. If this
    // fails, the nodes' own copies follow within seconds.
    let _ = call.admin.ledger.copy_all_wallets().await;
    let now = all.overrides.now().await?;
    let import = Import::new(domains, call.query.domain.clone(), call.query.replace, call.query.dry_run);
    let (import, has_unknown_domain, has_masks) = in_background(move || {
        let mut restorer = Restorer { all: &all, now, import, has_unknown_domain: false, has_masks: false };
        for (list, items) in lists(&body)? {
            (list.restore)(&mut restorer, items)?;
        }
        Ok::<_, Problem>((restorer.import, restorer.has_unknown_domain, restorer.has_masks))
    })
    .await??;
    let unknown_domain = match import.outcome.skipped {
        Some(_) => {
            "some values are for a domain that the rules do not have or the token is not for, and are skipped; import them through a node that has it"
        }
        None => "some values are for a domain that the rules do not have, and wait until they do",
    };
    Ok(reply(import.run(&call, "backup").await?)
        .warn(has_masks.then(|| MASKS.to_owned()))
        .warn(call.admin.collections.overrides.not_durable())
        .warn(has_unknown_domain.then(|| unknown_domain.to_owned())))
}

/// The lists that a backup has. A kind that it lacks is left alone, even under `replace`: a backup from before
/// there were blocks must not end them.
pub fn lists(body: &[u8]) -> Result<Vec<(&'static List, &RawValue)>, InvalidField> {
    let fields = Form::of::<Backup>(&[]).parse(body)?.0;
    if fields.get("format").and_then(|format| format.get().parse().ok()) != Some(FORMAT) {
        return Err(InvalidField::new("format", format!("this Weir reads `format` {FORMAT} only")));
    } else if fields.len() == 1 {
        return Err(InvalidField::new(Override::PLURAL, "`overrides` is missing"));
    }
    Ok(LISTS.iter().filter_map(|list| Some((list, *fields.get(list.name)?))).collect())
}

struct Restorer<'a> {
    all: &'a Collections,
    now: Micros,
    import: Import,
    has_unknown_domain: bool,
    has_masks: bool,
}

fn restore<K: Resource>(restorer: &mut Restorer, list: &RawValue) -> Result<(), Problem> {
    let Restorer { all, now, import, has_unknown_domain, has_masks } = restorer;
    let (collection, rules) = (K::collection(all), Arc::clone(&import.domains.rules));
    require_loaded(collection)?;
    let mut count = 0;
    let listed = read_list::<K>(list, &rules, *now, |target| {
        if !import.is_for(target.domain()) {
            return Ok(false);
        }
        *has_unknown_domain |=
            !import.domains.has(target.domain()) || rules.domain(target.domain().as_bytes()).is_none();
        if !import.domains.has(target.domain()) {
            *import.outcome.skipped.get_or_insert(0) += 1;
            return Ok(false);
        }
        count += 1;
        *has_masks |= K::MATCHES_RANGES && descriptor::hides_values(target.name());
        Ok(collection.check_count(count).map(|()| true)?)
    })?;
    import.add(collection, listed);
    Ok(())
}

/// The values of a list that have not expired and that are wanted, in the order of their targets.
pub fn read_list<K: Resource>(
    list: &RawValue,
    rules: &RuleSet,
    now: Micros,
    mut is_wanted: impl FnMut(&Target) -> Result<bool, Problem>,
) -> Result<Vec<Mutation<K>>, Problem> {
    let within = |index: usize, InvalidField { field, message }| InvalidField {
        field: format!("{}[{index}].{field}", K::PLURAL),
        message,
    };
    let (form, mut cache) = (Form::of::<K::Fields>(&["domain", K::NAMED_BY]), K::Cache::default());
    let mut read = |item: &RawValue| {
        if item.get().len() > K::MAX_ITEM_BYTES {
            return Err(InvalidField::new(
                "body",
                format!("a value has at most {} bytes", K::MAX_ITEM_BYTES),
            ));
        }
        let object = form.parse(item.get().as_bytes())?;
        let place: Place = object.read()?;
        let domain = place.domain.as_deref().unwrap_or_default();
        let target = K::target(domain, place.name())?;
        let mut fields = object.read()?;
        K::from_listed(&mut fields);
        let value = K::read(fields, rules.domain(domain.as_bytes()), now, &mut cache)?;
        Ok((target, if value.has_expired(now) { value.after_expiry() } else { Some(value) }))
    };
    let (mut values, mut indices) = (Vec::new(), 0..);
    let add = |item| {
        let index = indices.next().unwrap_or_default();
        let (target, value) = read(item).map_err(|error| within(index, error))?;
        if value.is_none() || is_wanted(&target)? {
            values.push((target, value, index));
        }
        Ok::<_, Problem>(())
    };
    for_each_item(list, add)
        .ok_or_else(|| InvalidField::new(K::PLURAL, format!("`{}` must be a list", K::PLURAL)))??;
    values.sort_unstable_by(|one, other| (&one.0, one.2).cmp(&(&other.0, other.2)));
    if let Some([_, (.., index)]) = values.array_windows().find(|[(one, ..), (other, ..)]| one == other) {
        let message = format!("an earlier {} has the same domain and {}", K::NAME, K::NAMED_BY);
        return Err(within(*index, InvalidField::new(K::NAMED_BY, message)).into());
    }
    Ok(values.into_iter().filter_map(|(target, value, _)| Some(Mutation::set(target, value?))).collect())
}
