//! The rows of a JSON file: a list of objects, an object with such a list, or one object a line.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde_json::value::RawValue;
use serde_json::{Deserializer, Map, Value};

use super::columns::ColumnError;
use super::rows::{Reader, RowError};
use crate::admin::import::MAX_ITEM_BYTES;
use crate::admin::input::{Object, for_each_item};

/// Where a page of `/v1/clients`, a backup, or a page of a billing system's API has its list.
const LISTS: [&str; 2] = ["clients", "data"];

pub fn read(text: &str, rows: &mut Reader) -> Result<(), RowError> {
    let mut documents = Deserializer::from_str(text).into_iter::<&RawValue>();
    while let Some(document) = documents.next() {
        let document = document
            .map_err(|error| RowError::new(documents.byte_offset(), format!("this is not JSON: {error}")))?;
        let page = Object::parse(document.get().as_bytes()).map(|page| page.0).unwrap_or_default();
        let list = LISTS.iter().filter_map(|name| page.get(*name)).find(|list| list.get().starts_with('['));
        // Of pages that were joined, only the last can tell.
        rows.read.next_page = list.and_then(|_| next_page(&page, 1));
        // An item is a part of the text, so its address says where.
        let mut add = |item: &RawValue| add(item.get().as_ptr().addr() - text.as_ptr().addr(), item, rows);
        for_each_item(list.unwrap_or(&document), &mut add).unwrap_or_else(|| add(document))?;
    }
    Ok(())
}

/// The field by which a page says that another follows, such as `next`, `has_more` or `nextPageToken`. It may lie
/// `depth` objects down, as in `links` or `meta`.
fn next_page(page: &BTreeMap<String, &RawValue>, depth: u8) -> Option<String> {
    page.iter().find_map(|(name, value)| {
        let letters = name.to_ascii_lowercase().replace('_', "");
        if ["next", "hasmore", "hasnext"].iter().any(|start| letters.starts_with(start)) {
            return (!["null", "false", "\"\""].contains(&value.get())).then(|| name.clone());
        }
        let inner =
            (depth > 0 && value.get().starts_with('{')).then(|| Object::parse(value.get().as_bytes()))?;
        next_page(&inner.ok()?.0, depth - 1)
    })
}

fn add(offset: usize, item: &RawValue, rows: &mut Reader) -> Result<(), RowError> {
    let names = rows.names;
    if item.get().len() > MAX_ITEM_BYTES {
        let fix = "a list of clients goes under `clients` or `data`";
        return Err(RowError::new(offset, format!("this item has more than {MAX_ITEM_BYTES} bytes; {fix}")));
    }
    let object: Map<String, Value> = serde_json::from_str(item.get()).map_err(|_| {
        RowError::new(offset, r#"each item must be an object, such as {"client": "acme", "plan": "pro"}"#)
    })?;
    let mut header: Vec<&str> = object.keys().map(String::as_str).collect();
    let columns = match names.find(&header) {
        // Weir's own lists leave out the plan of a client that has only a billing day.
        Err(ColumnError::Missing { parameter: "plan_column", .. })
            if header == ["billing_day", "client", "domain"] =>
        {
            header.push("plan");
            names.find(&header)
        }
        found => found,
    };
    let columns = columns.map_err(|error| RowError::new(offset, error))?;
    let mut cells = Vec::new();
    for (index, (name, value)) in object.iter().enumerate() {
        cells.push(match value {
            Value::String(text) => Cow::from(text),
            Value::Null => Cow::from(""),
            Value::Number(number) if !number.is_f64() || index != columns.client => number.to_string().into(),
            _ if [Some(columns.client), Some(columns.plan), columns.billing_day].contains(&Some(index)) => {
                return Err(RowError::new(offset, format!("`{name}` must be text or a whole number")));
            }
            Value::Bool(flag) => flag.to_string().into(),
            _ => Cow::from(""),
        });
    }
    rows.add(offset, &columns, &cells.iter().map(AsRef::as_ref).collect::<Vec<_>>())
}
