//! Finds the columns that matter among those of a CSV header, or the fields of a JSON object.

use crate::overrides::InvalidField;
use crate::rules::{Domain, Entry, descriptor, quoted};

/// A message about a missing column lists this many of those that are there.
const MAX_NAMES_SHOWN: usize = 12;

/// The names that each column may have, the preferred one first.
pub struct ColumnNames {
    client: Vec<String>,
    plan: Vec<String>,
    /// Each column that `where` names, with the values that choose a row.
    pub conditions: Vec<(String, Vec<String>)>,
}

/// Where the columns are.
pub struct Columns {
    pub client: usize,
    pub plan: usize,
    pub billing_day: Option<usize>,
    pub domain: Option<usize>,
    /// The column of each condition.
    pub conditions: Vec<usize>,
    /// A subscription's status with its column's name, unless a condition is on one.
    pub status: Option<(usize, String)>,
}

#[derive(Debug, thiserror::Error)]
pub enum ColumnError {
    #[error("there is no `{wanted}` among {found}; rename one, or name it with `{parameter}`")]
    Missing { parameter: &'static str, wanted: String, found: String },
    #[error("`{0}` is there twice; remove one")]
    Repeated(String),
}

impl ColumnNames {
    /// A name that the caller gives is the only one for its column.
    pub fn new(domain: &Domain, client: Option<String>, plan: Option<String>) -> Self {
        let names = |given: Option<String>, first: &str, key: &Option<String>, others: &[&str]| match given {
            Some(name) => vec![name],
            None => [first]
                .into_iter()
                .chain(key.as_deref())
                .chain(others.iter().copied())
                .map(str::to_owned)
                .collect(),
        };
        Self {
            client: names(client, "client", &domain.client_key, &["client_id", "customer_id"]),
            plan: names(plan, "plan", &domain.plan_key, &[]),
            conditions: Vec::new(),
        }
    }

    /// Chooses the rows that meet conditions such as `status=active,status=trialing,region=eu`. Values for one column
    /// are alternatives.
    pub fn choosing(mut self, conditions: Option<&str>) -> Result<Self, InvalidField> {
        let fix = "write COLUMN=VALUE, such as status=active, and `\\,` for a comma in a value";
        let entries =
            conditions.map(descriptor::parse).transpose().map_err(|_| InvalidField::new("where", fix))?;
        for Entry { key, value } in entries.unwrap_or_default() {
            let [column, value] = [key, value].map(|part| String::from_utf8_lossy(&part).trim().to_owned());
            match self.conditions.iter_mut().find(|(other, _)| is_same_name(other, &column)) {
                Some((_, values)) => values.push(value.to_lowercase()),
                None => self.conditions.push((column, vec![value.to_lowercase()])),
            }
        }
        Ok(self)
    }

    pub fn find(&self, header: &[&str]) -> Result<Columns, ColumnError> {
        let position = |name: &str| {
            let mut found = (0..header.len()).filter(|index| is_same_name(header[*index], name));
            match (found.next(), found.next()) {
                (_, Some(_)) => Err(ColumnError::Repeated(name.to_owned())),
                (first, None) => Ok(first),
            }
        };
        let required = |parameter, names: &[String]| {
            names.iter().find_map(|name| position(name).transpose()).unwrap_or_else(|| {
                let shown = header.iter().take(MAX_NAMES_SHOWN).map(|name| quoted(name));
                let found = shown.collect::<Vec<_>>().join(", ");
                Err(ColumnError::Missing {
                    parameter,
                    wanted: names.first().cloned().unwrap_or_default(),
                    found,
                })
            })
        };
        let conditions =
            self.conditions.iter().map(|(name, _)| required("where", std::slice::from_ref(name)));
        let is_chosen_by_status = self.conditions.iter().any(|(name, _)| is_status(name));
        let status = header.iter().position(|name| is_status(name)).filter(|_| !is_chosen_by_status);
        Ok(Columns {
            client: required("client_column", &self.client)?,
            plan: required("plan_column", &self.plan)?,
            billing_day: position("billing_day")?,
            domain: position("domain")?,
            conditions: conditions.collect::<Result<_, _>>()?,
            status: status.map(|index| (index, header[index].to_owned())),
        })
    }
}

/// Whether a column is named as `Status` and `subscription_status` are.
fn is_status(name: &str) -> bool {
    name.as_bytes().last_chunk::<6>().is_some_and(|end| end.eq_ignore_ascii_case(b"status"))
}

/// Whether two names differ only in case and punctuation, as `Billing Day`, `billingDay` and `billing_day` do.
fn is_same_name(one: &str, other: &str) -> bool {
    fn letters(name: &str) -> impl Iterator<Item = char> {
        name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase)
    }
    letters(one).eq(letters(other))
}
