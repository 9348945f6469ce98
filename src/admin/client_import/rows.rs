//! One checked row for each client, whether the file is CSV or JSON.

use std::sync::Arc;

use hashbrown::HashMap;

use super::columns::Columns;
use crate::overrides::Target;
use crate::rules::{BillingDay, DEFAULT_PLAN, Domain, Entry, RuleSet, check_plan_name};

/// A file with more different plans than this has the wrong column.
const MAX_PLANS: usize = 10_000;

#[derive(Debug, PartialEq)]
pub struct Row {
    pub target: Target,
    pub plan: Option<Arc<str>>,
    /// `None` if the file has no such column, and `Some(None)` for an empty cell.
    pub billing_day: Option<Option<BillingDay>>,
    /// Where the row begins in the text, in bytes.
    pub offset: usize,
}

#[derive(Default)]
pub struct Rows {
    /// One for each client, in the order of their targets.
    pub rows: Vec<Row>,
    /// The number of rows that were for another domain.
    pub skipped: usize,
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
    domain: &'a Domain,
    /// Each plan as the file spells it, and as the rules do.
    plans: HashMap<Box<str>, Arc<str>>,
    pub read: Rows,
}

impl<'a> Reader<'a> {
    pub fn new(rules: &'a RuleSet, domain: &'a Domain) -> Self {
        Self { rules, domain, plans: HashMap::new(), read: Rows::default() }
    }

    pub fn add(&mut self, offset: usize, columns: Columns, cells: &[&str]) -> Result<(), RowError> {
        let cell = |index: usize| cells.get(index).map_or("", |cell| tidy(cell));
        // Some exports have a `domain` that is the customer's web site, so only the rules' own domains count.
        let domain = columns.domain.map(cell).filter(|name| *name != &*self.domain.name);
        if domain.is_some_and(|name| self.rules.domain(name.as_bytes()).is_some()) {
            self.read.skipped += 1;
            return Ok(());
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
        let billing_day = columns.billing_day.map(|index| billing_day(offset, cell(index))).transpose()?;
        self.read.rows.push(Row { target, plan, billing_day, offset });
        Ok(())
    }

    pub fn has_plan(&self, given: &str) -> bool {
        !self.plans_like(given).is_empty()
    }

    /// The rules' plans that have this name, in any case.
    fn plans_like(&self, given: &str) -> Vec<&str> {
        let names = self.domain.plans().map(|(name, _)| name).chain([DEFAULT_PLAN]);
        names.filter(|name| name.eq_ignore_ascii_case(given)).collect()
    }

    /// The plan's name. A billing system's `Pro` is the rules' `pro`, unless they have several plans like it.
    fn plan(&mut self, offset: usize, given: &str) -> Result<Arc<str>, RowError> {
        if let Some(known) = self.plans.get(given) {
            return Ok(Arc::clone(known));
        } else if self.plans.len() == MAX_PLANS {
            return Err(RowError::new(offset, format!("the file has more than {MAX_PLANS} different plans")));
        }
        check_plan_name(given).map_err(|error| RowError::new(offset, error))?;
        let name: Arc<str> = match self.plans_like(given)[..] {
            [only] => only.into(),
            _ => given.into(),
        };
        self.plans.insert(given.into(), Arc::clone(&name));
        Ok(name)
    }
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
            format!("`billing_day` is \"{cell:.40}\"; give a day of the month, from 1 to 31"),
        )),
        day => Ok(day),
    }
}
