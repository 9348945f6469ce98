//! One checked row for each client, whether the file is CSV or JSON.

use std::collections::BTreeMap;

use super::columns::{ColumnNames, Columns};
use crate::admin::kinds::assignments::plan_like;
use crate::overrides::{Assignment, AssignmentCache, Mutation, Target};
use crate::rules::{BillingDay, Domain, Entry, RuleSet, check_plan_name, quoted};

/// A file with more different plans than this has the wrong column.
const MAX_PLANS: usize = 10_000;
const MAX_STATUSES: usize = 12;

pub struct Row {
    /// It keeps the stored billing day if the file has no such column.
    pub mutation: Mutation<Assignment>,
    /// Where the row begins in the text, in bytes.
    pub offset: usize,
}

#[derive(Default)]
pub struct Rows {
    pub rows: Vec<Row>,
    /// The number of rows that were for another domain, or not chosen.
    pub skipped: usize,
    /// The plans that the rules do not have.
    pub unknown_plans: BTreeMap<String, Mentions>,
    /// The statuses other than `active` of rows that were not chosen by theirs, with the name of their column.
    pub statuses: BTreeMap<(String, String), Mentions>,
    /// The field by which the file says that it is one page of a longer list.
    pub next_page: Option<String>,
    /// The file has more rows than there can be assignments, and was not read to its end.
    pub is_too_long: bool,
}

pub struct Mentions {
    pub first_offset: usize,
    pub count: usize,
}

/// What is wrong with the row that begins at `offset`.
pub struct RowError {
    pub offset: usize,
    pub message: String,
}

impl RowError {
    pub fn new(offset: usize, message: impl ToString) -> Self {
        Self { offset, message: message.to_string() }
    }
}

/// Checks rows and gathers them.
pub struct Reader<'a> {
    rules: &'a RuleSet,
    pub domain: &'a Domain,
    pub names: &'a ColumnNames,
    max_rows: usize,
    /// Each plan as the file spells it, and as the rules do if they have it.
    plans: BTreeMap<String, Option<&'a str>>,
    assignments: AssignmentCache,
    pub read: Rows,
}

impl<'a> Reader<'a> {
    pub fn new(rules: &'a RuleSet, domain: &'a Domain, names: &'a ColumnNames, max_rows: usize) -> Self {
        let (plans, assignments, read) = Default::default();
        Self { rules, domain, names, max_rows, plans, assignments, read }
    }

    pub fn add(&mut self, offset: usize, columns: &Columns, cells: &[&str]) -> Result<(), RowError> {
        let cell = |index: usize| cells.get(index).map_or("", |cell| tidy(cell));
        // Some exports have a `domain` that is the customer's web site, so only the rules' own domains count.
        let domain = columns.domain.map(cell).filter(|name| *name != &*self.domain.name);
        let mut conditions = columns.conditions.iter().zip(&self.names.conditions);
        if domain.is_some_and(|name| self.rules.domain(name.as_bytes()).is_some())
            || !conditions.all(|(index, (_, values))| values.contains(&cell(*index).to_lowercase()))
        {
            self.read.skipped += 1;
            return Ok(());
        } else if self.read.rows.len() == self.max_rows {
            self.read.is_too_long = true;
            return Err(RowError::new(offset, "the file has too many rows"));
        }
        if let Some((status, column)) = columns.status.as_ref().map(|(index, name)| (cell(*index), name))
            && !(status.is_empty() || status.eq_ignore_ascii_case("active"))
        {
            let (key, statuses) = ((column.clone(), status.to_owned()), &mut self.read.statuses);
            if statuses.len() < MAX_STATUSES || statuses.contains_key(&key) {
                mention(statuses, key, offset);
            }
        }
        let (client, plan) = (cell(columns.client), cell(columns.plan));
        if client.is_empty() {
            return Err(RowError::new(offset, "this row lacks a client's name; add one, or remove the row"));
        } else if client.contains(char::REPLACEMENT_CHARACTER) || plan.contains(char::REPLACEMENT_CHARACTER) {
            return Err(RowError::new(
                offset,
                "the client or the plan is not UTF-8; save the file as CSV in UTF-8",
            ));
        } else if is_rounded_number(client) {
            let fix = "export it again, or format that column as text";
            return Err(RowError::new(
                offset,
                format!("a spreadsheet has rounded the client {client}; {fix}"),
            ));
        }
        let target =
            Target::client(&self.domain.name, client).map_err(|error| RowError::new(offset, error))?;
        let key = self.domain.client_key.clone().unwrap_or_default();
        let entry = Entry { key: key.into(), value: client.to_owned().into() };
        self.domain.check_addresses(&[entry], false).map_err(|fix| RowError::new(offset, fix))?;
        let plan = (!plan.is_empty()).then(|| self.plan(offset, plan)).transpose()?;
        let day = columns.billing_day.map(|index| billing_day(offset, cell(index))).transpose()?.flatten();
        let value = (plan.is_some() || day.is_some()).then(|| self.assignments.get(plan, day)).transpose();
        let mut mutation = Mutation::new(target, value.map_err(|error| RowError::new(offset, error))?);
        if columns.billing_day.is_none() {
            mutation.merge = Some(Assignment::keep_billing_day);
        }
        self.read.rows.push(Row { mutation, offset });
        Ok(())
    }

    /// The plan's name, as the rules spell it if they have it.
    fn plan<'p>(&mut self, offset: usize, given: &'p str) -> Result<&'p str, RowError>
    where
        'a: 'p,
    {
        let known = match self.plans.get(given) {
            Some(known) => *known,
            None if self.plans.len() == MAX_PLANS => {
                return Err(RowError::new(
                    offset,
                    format!("the file has more than {MAX_PLANS} different plans"),
                ));
            }
            None => {
                check_plan_name(given).map_err(|error| RowError::new(offset, error))?;
                *self.plans.entry(given.to_owned()).or_insert(plan_like(self.domain, given))
            }
        };
        if known.is_none() {
            mention(&mut self.read.unknown_plans, given.to_owned(), offset);
        }
        Ok(known.unwrap_or(given))
    }
}

fn mention<K: Ord>(all: &mut BTreeMap<K, Mentions>, key: K, offset: usize) {
    all.entry(key).or_insert(Mentions { first_offset: offset, count: 0 }).count += 1;
}

/// A cell without the blanks around it, and without the `="…"` by which an export keeps a spreadsheet from reading
/// text as a number.
pub fn tidy(cell: &str) -> &str {
    let cell =
        cell.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}' | '\u{1a}'));
    cell.strip_prefix("=\"").and_then(|rest| rest.strip_suffix('"')).unwrap_or(cell)
}

/// Whether this is a long number as a spreadsheet shows it, such as `1.23457E+11`.
fn is_rounded_number(cell: &str) -> bool {
    cell.contains("E+") && cell.replace(',', ".").parse::<f64>().is_ok()
}

fn billing_day(offset: usize, cell: &str) -> Result<Option<BillingDay>, RowError> {
    // A spreadsheet or a data frame may add decimal places.
    let digits = match cell.split_once(['.', ',']) {
        Some((whole, places)) if places.bytes().all(|place| place == b'0') => whole,
        _ => cell,
    };
    match digits.parse::<u8>().ok().and_then(|day| day.try_into().ok()) {
        None if !cell.is_empty() => Err(RowError::new(
            offset,
            format!("`billing_day` is {}; give a day of the month, from 1 to 31", quoted(cell)),
        )),
        day => Ok(day),
    }
}
