//! Reads a domain's `requests`: a list of lists, where each inner item makes one entry.

use http::HeaderName;
use serde_json::json;

use crate::rules::MAX_DEPTH;
use crate::rules::requests::{EntryTemplate, Part, Requests, ValueSource};
use crate::rules::yaml::{Choice, Custom, Fields, Node, Origin, Parsed, Report, Spec, Text, Whole, section};

/// Each list is worked out for every request.
const MAX_LISTS: usize = 256;
const EXAMPLE: &str = "`- [{ key: org, header: x-org-id }]`";
const INCOMPLETE: &str =
    "an entry of `requests` needs a `key`, and one of `header`, `query`, `cookie`, `from` and `value`";

section! {
    EntrySpec, "an entry of `requests`", "{ key: org, header: x-org-id }" {
        /// The entry's key.
        key: Option<String> = Text, required(INCOMPLETE);
        /// The value is this header's. Without it, a side entry is left out, and any other drops its descriptor.
        header: Option<String> = Parsed(header_name, || json!({ "type": "string" }));
        /// The value is this query parameter's, decoded.
        query: Option<String> = Text;
        /// The value is this cookie's.
        cookie: Option<String> = Text;
        /// The value is this part of the request.
        from: Option<Part> = Choice::<Part>::OF;
        /// The value is this constant.
        value: Option<String> = Text;
        /// With `from: address`, the length of the prefix by which IPv6 is counted. The default is 64.
        ipv6_prefix: Option<u64> = Whole(1..=128);
    }
}

#[derive(Clone, Debug, Hash)]
pub struct RequestsSpec {
    pub requests: Requests,
    /// Where each entry of each list was written.
    pub origins: Vec<Vec<Origin>>,
}

pub const REQUESTS: Custom<Option<RequestsSpec>> = Custom(requests, || {
    let list =
        |most: usize, items| json!({ "type": "array", "minItems": 1, "maxItems": most, "items": items });
    list(MAX_LISTS, list(MAX_DEPTH, EntrySpec::SECTION.schema()))
});

fn requests(fields: &mut Fields<'_, '_>, key: &'static str) -> Option<RequestsSpec> {
    let lists = match fields.node(key)? {
        Node::List(lists) if lists.len() > MAX_LISTS => {
            fields.reject(key, format!("`requests` has {} lists; use at most {MAX_LISTS}", lists.len()));
            return None;
        }
        Node::List(lists) if !lists.is_empty() => lists,
        _ => {
            fields.reject(key, format!("`requests` takes a line for each descriptor, such as {EXAMPLE}"));
            return None;
        }
    };
    let mut spec = RequestsSpec { requests: Requests { lists: Vec::new() }, origins: Vec::new() };
    for (index, list) in lists.iter().enumerate() {
        let number = index + 1;
        let Node::List(items) = list else {
            let fix = format!("put its entries in brackets, as in {EXAMPLE}");
            fields.reject(key, format!("item {number} of `requests` is not a list; {fix}"));
            continue;
        };
        if !(1..=MAX_DEPTH).contains(&items.len()) {
            let count = items.len();
            let message = format!("item {number} of `requests` has {count} entries; give 1 to {MAX_DEPTH}");
            fields.reject(key, message);
            continue;
        }
        let (templates, origins): (Vec<_>, Vec<Origin>) = items
            .iter()
            .filter_map(|item| {
                let entry = EntrySpec::read(fields.child(key, Some(index), item, EntrySpec::SECTION));
                Some((template(&entry, fields.report)?, entry.origin))
            })
            .unzip();
        spec.requests.lists.push(templates);
        spec.origins.push(origins);
    }
    Some(spec)
}

fn header_name(text: &str) -> Result<String, String> {
    match HeaderName::try_from(text.trim()) {
        Ok(name) => Ok(name.as_str().to_owned()),
        Err(_) if text.starts_with(':') => Err("use `from` for the path, the method or the host".to_owned()),
        Err(_) => Err("write only the header's name, such as x-org-id".to_owned()),
    }
}

fn template(spec: &EntrySpec, report: &mut Report) -> Option<EntryTemplate> {
    let EntrySpec { key, header, query, cookie, from, value, ipv6_prefix, origin } = spec.clone();
    if origin.damaged {
        return None;
    }
    let sources = [
        header.map(ValueSource::Header),
        query.map(ValueSource::Query),
        cookie.map(ValueSource::Cookie),
        from.map(ValueSource::Part),
        value.map(ValueSource::Constant),
    ];
    let mut given = sources.into_iter().flatten();
    let (Some(key), Some(mut source), None) = (key, given.next(), given.next()) else {
        report.error(&origin, "key", INCOMPLETE);
        return None;
    };
    match (ipv6_prefix, &mut source) {
        (None, _) => {}
        (Some(length), ValueSource::Part(Part::Address { ipv6_prefix })) => *ipv6_prefix = length as u8,
        (Some(_), _) => report.error(&origin, "ipv6_prefix", "`ipv6_prefix` goes only with `from: address`"),
    }
    Some(EntryTemplate { key, source })
}
