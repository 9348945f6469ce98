//! What makes a well-formed file unsafe to import. All of it is named at once, so that one edit can mend the file.

use std::collections::BTreeMap;

use super::rows::{Row, Rows};
use crate::admin::kinds::assignments::{FORCE, unknown_plan};
use crate::overrides::InvalidField;
use crate::rules::{Domain, counted, quoted};

/// A message names this many conflicts and this many plans, and counts the rest.
const MAX_NAMED: usize = 100;

/// Fails if rows of ended subscriptions would get a plan, if rows disagree, or if a plan is unknown. The rows must be
/// in the order of their targets.
pub fn check(
    text: &str,
    read: &Rows,
    domain: &Domain,
    allows_unknown_plans: bool,
) -> Result<(), InvalidField> {
    let differs = |one: &Row, other: &Row| one.mutation.value != other.mutation.value;
    let clients = read.rows.chunk_by(|one, other| one.mutation.target == other.mutation.target);
    let mut conflicts =
        clients.filter_map(|rows| Some((&rows[0], rows.iter().find(|it| differs(&rows[0], it))?)));
    let named: Vec<_> = conflicts.by_ref().take(MAX_NAMED).collect();
    let mut plans = read.unknown_plans.iter().filter(|_| !allows_unknown_plans);
    let unknown: Vec<_> = plans.by_ref().take(MAX_NAMED).collect();

    let firsts = read.statuses.values().chain(unknown.iter().map(|(_, it)| *it)).map(|it| it.first_offset);
    let lines =
        lines_at(text, firsts.chain(named.iter().flat_map(|(one, other)| [one.offset, other.offset])));
    let mut doubts = Vec::new();
    for ((column, status), it) in &read.statuses {
        let (column, status, rows) = (quoted(column), quoted(status), counted(it.count, "row"));
        doubts.push((lines[&it.first_offset], format!("{column} is {status} in {rows}")));
    }
    for (first, second) in &named {
        let (client, line) = (quoted(first.mutation.target.name()), lines[&first.offset]);
        doubts.push((
            lines[&second.offset],
            format!("{client} is also on line {line}, with another plan or billing day"),
        ));
    }
    for (plan, it) in &unknown {
        let rows = counted(it.count, "row");
        doubts.push((lines[&it.first_offset], format!("in {rows}, {}", unknown_plan(domain, plan))));
    }
    doubts.sort();
    let Some((line, first)) = doubts.first() else { return Ok(()) };

    let mut message = vec![first.clone()];
    message.extend(doubts[1..].iter().map(|(line, doubt)| format!("line {line}: {doubt}")));
    message.extend(
        Some(conflicts.count() + plans.count())
            .filter(|more| *more > 0)
            .map(|more| format!("and {more} more")),
    );
    if let Some((column, _)) = read.statuses.keys().next() {
        message.push(format!(
            "Choose the rows that get their plan, as in --where '{column:.80}=active' (`where=`)"
        ));
    } else if !named.is_empty() {
        message.push(
            "Keep one row for each client, or choose rows with --where COLUMN=VALUE (`where=`)".to_owned(),
        );
    }
    message.extend(
        (!unknown.is_empty())
            .then(|| format!("Correct each plan, or remove a row that is no client's. {FORCE}")),
    );
    Err(InvalidField::new(&format!("line {line}"), message.join("\n")))
}

/// For each offset, the line of the first character at or after it that is not a line break. A line may end in CR
/// alone.
pub fn lines_at(text: &str, offsets: impl Iterator<Item = usize>) -> BTreeMap<usize, usize> {
    let mut lines: BTreeMap<_, _> = offsets.map(|offset| (offset, 0)).collect();
    let (mut counted_to, mut breaks) = (0, [0, 0]);
    for (offset, line) in &mut lines {
        let rest = text.get(*offset..).unwrap_or_default().trim_start_matches(['\r', '\n']);
        let start = (text.len() - rest.len()).max(counted_to);
        for (count, end) in breaks.iter_mut().zip(*b"\n\r") {
            *count += memchr::memchr_iter(end, &text.as_bytes()[counted_to..start]).count();
        }
        (counted_to, *line) = (start, 1 + breaks[0].max(breaks[1]));
    }
    lines
}
