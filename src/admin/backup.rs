//! Export and import of all that operators have set. A backup of format 1 has one list for each kind.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::openapi::{Array, Object, RefOr, Schema, Type};
use utoipa::{IntoParams, PartialSchema, ToSchema};

use super::call::{Answer, Call, Reply, in_background, reply};
use super::description::{Describe, Schemas, describe};
use super::import::{Import, Imported, MAX_IMPORT_BYTES, require_loaded};
use super::input::{Form, OnlyDomain};
use super::kinds::Resource;
use super::problem::Problem;
use super::values::{Place, View};
use crate::algorithm::Micros;
use crate::overrides::{
    Assignment, Block, Boost, Collections, InvalidField, Kind, Mutation, Override, Pin, json_text,
};
use crate::rules::RuleSet;

pub const IMPORT_PATH: &str = "/v1/import";
const FORMAT: u64 = 1;

/// The lists, in the order in which they are restored.
const LISTS: [List; 5] = [
    List::of::<Block>(),
    List::of::<Override>(),
    List::of::<Pin>(),
    List::of::<Boost>(),
    List::of::<Assignment>(),
];

pub struct List {
    name: &'static str,
    item: Describe,
    write: fn(&Collections, Option<&str>, &mut String) -> Result<(), Problem>,
    restore: fn(&mut Restorer, &RawValue) -> Result<(), Problem>,
}

impl List {
    const fn of<K: Resource>() -> Self {
        Self { name: K::PLURAL, item: describe::<View<K::Fields>>, write: write::<K>, restore: restore::<K> }
    }
}

/// Stands for a backup in the description. It can be too large to hold as structs, so it is handled list by list.
pub struct Backup;

impl ToSchema for Backup {
    fn schemas(schemas: &mut Schemas) {
        LISTS.iter().for_each(|list| drop((list.item)(schemas)));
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
    let text = in_background(move || {
        let mut text = format!("{{\"format\":{FORMAT}");
        // Every backup begins with the overrides, so that those of different times can be compared.
        let (overrides, others): (Vec<_>, Vec<_>) =
            LISTS.iter().partition(|list| list.name == Override::PLURAL);
        for list in overrides.into_iter().chain(others) {
            (list.write)(&admin.collections, query.domain.as_deref(), &mut text)?;
        }
        Ok::<_, Problem>(text + "}\n")
    });
    let (text, most) = (text.await??, MAX_IMPORT_BYTES >> 20);
    let too_large = (text.len() > MAX_IMPORT_BYTES)
        .then(|| format!("this backup is past the {most} MiB that one import takes; split it by lines"));
    Ok(Reply::file("application/json", text.into()).warn(too_large))
}

/// Adds one list. Each value has a line of its own.
fn write<K: Resource>(all: &Collections, domain: Option<&str>, text: &mut String) -> Result<(), Problem> {
    require_loaded(K::collection(all))?;
    text.extend([",\"", K::PLURAL, "\":["]);
    for (index, (target, value)) in K::collection(all).values(domain, None).enumerate() {
        let view = View { place: Place::of::<K>(&target), fields: value.fields() };
        text.extend([if index == 0 { "\n" } else { ",\n" }, &json_text(&view)]);
    }
    text.push_str("\n]");
    Ok(())
}

#[derive(Default, Serialize, Deserialize, IntoParams, clap::Args)]
#[serde(default)]
#[into_params(parameter_in = Query)]
pub struct RestoreQuery {
    /// Also delete what the backup's lists do not have, in every domain unless one is named
    #[arg(long)]
    replace: bool,
    /// Touch only this domain
    #[arg(long, short)]
    domain: Option<String>,
    /// Show what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
}

/// Restores a backup. Nothing is written unless the whole body is valid. A domain need not be in the rules.
pub async fn import(call: Call<RestoreQuery>) -> Answer<Imported> {
    let (all, rules, body) = (call.admin.collections.clone(), call.admin.limiter.rules(), call.body.clone());
    all.catch_up().await?;
    let now = all.overrides.now().await?;
    let import = Import::new(call.query.domain.clone(), call.query.replace, call.query.dry_run);
    let (import, has_unknown_domain) = in_background(move || {
        let mut restorer = Restorer { all: &all, rules: &rules, now, import, has_unknown_domain: false };
        for (list, items) in lists(&body)? {
            (list.restore)(&mut restorer, items)?;
        }
        Ok::<_, Problem>((restorer.import, restorer.has_unknown_domain))
    })
    .await??;
    let unknown_domain = "some values are for a domain that the rules do not have, and wait until they do";
    Ok(reply(import.run(&call, "backup").await?)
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
    rules: &'a RuleSet,
    now: Micros,
    import: Import,
    has_unknown_domain: bool,
}

fn restore<K: Resource>(restorer: &mut Restorer, list: &RawValue) -> Result<(), Problem> {
    let Restorer { all, rules, now, import, has_unknown_domain } = restorer;
    require_loaded(K::collection(all))?;
    let mut listed = read_list::<K>(list, rules, *now)?;
    listed.retain(|it| import.domain.as_deref().is_none_or(|only| it.target.domain() == only));
    *has_unknown_domain |= listed.iter().any(|it| rules.domain(it.target.domain().as_bytes()).is_none());
    import.add(K::collection(all), listed);
    Ok(())
}

/// The values of a list that have not expired, in the order of their targets.
pub fn read_list<K: Resource>(
    list: &RawValue,
    rules: &RuleSet,
    now: Micros,
) -> Result<Vec<Mutation<K>>, InvalidField> {
    let items: Vec<&RawValue> = serde_json::from_str(list.get())
        .map_err(|_| InvalidField::new(K::PLURAL, format!("`{}` must be a list", K::PLURAL)))?;
    let within = |index: usize, InvalidField { field, message }| InvalidField {
        field: format!("{}[{index}].{field}", K::PLURAL),
        message,
    };
    let (form, mut cache) = (Form::of::<K::Fields>(&["domain", K::NAMED_BY]), K::Cache::default());
    let mut read = |item: &RawValue| {
        let object = form.parse(item.get().as_bytes())?;
        let place: Place = object.read()?;
        let domain = place.domain.as_deref().unwrap_or_default();
        let target = K::target(domain, place.name())?;
        Ok((target, K::read(object.read()?, rules.domain(domain.as_bytes()), now, &mut cache)?))
    };
    let mut values = Vec::with_capacity(items.len());
    for (index, item) in items.into_iter().enumerate() {
        let (target, value) = read(item).map_err(|error| within(index, error))?;
        values.push((target, value, index));
    }
    values.sort_by(|(one, ..), (other, ..)| one.cmp(other));
    if let Some([_, (.., index)]) = values.array_windows().find(|[(one, ..), (other, ..)]| one == other) {
        let message = format!("an earlier {} has the same domain and {}", K::NAME, K::NAMED_BY);
        return Err(within(*index, InvalidField::new(K::NAMED_BY, message)));
    }
    let live = values.into_iter().filter(|(_, value, _)| !value.has_expired(now));
    Ok(live.map(|(target, value, _)| Mutation::set(target, value)).collect())
}
