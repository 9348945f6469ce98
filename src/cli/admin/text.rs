//! The admin API's answers as a person would read them: tables and times.

use comfy_table::{Table, presets};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;

/// A value as one line of text. It is escaped here, so that a table can measure it. An absent one is empty.
pub trait Cell {
    fn cell(&self) -> String;
}

impl Cell for str {
    fn cell(&self) -> String {
        crate::telemetry::escaped(self).into_owned()
    }
}

impl Cell for String {
    fn cell(&self) -> String {
        self.as_str().cell()
    }
}

impl Cell for u64 {
    fn cell(&self) -> String {
        self.to_string()
    }
}

impl Cell for Timestamp {
    /// Without the fraction of a second.
    fn cell(&self) -> String {
        format!("{self:.0}")
    }
}

impl Cell for Value {
    fn cell(&self) -> String {
        match self {
            Self::Null => String::new(),
            Self::String(text) => text.cell(),
            other => other.to_string().cell(),
        }
    }
}

impl<T: Cell> Cell for Option<T> {
    fn cell(&self) -> String {
        self.as_ref().map(T::cell).unwrap_or_default()
    }
}

/// The cells of one row of a table.
macro_rules! row {
    ($($value:expr),* $(,)?) => { [$($value.cell()),*] };
}
pub(crate) use row;

/// A table without borders. A column that is empty in every row is left out.
pub fn table<const N: usize>(
    titles: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
    if_empty: &str,
) -> String {
    let rows: Vec<_> = rows.collect();
    if rows.is_empty() {
        return if_empty.to_owned();
    }
    let used = Vec::from_iter((0..N).filter(|column| rows.iter().any(|row| !row[*column].is_empty())));
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(used.iter().map(|column| titles[*column]));
    table.add_rows(rows.iter().map(|row| used.iter().map(|column| &row[*column])));
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}

/// A time in its two largest units, such as `6d 7h` or `3m 20s`.
pub fn span(seconds: f64) -> String {
    let whole = seconds.ceil() as u64;
    let (large, small) = match whole {
        _ if seconds < 10.0 => return format!("{}s", (seconds * 10.0).ceil() / 10.0),
        ..60 => return format!("{whole}s"),
        60..3600 => ((whole / 60, "m"), (whole % 60, "s")),
        3600..86_400 => ((whole / 3600, "h"), (whole / 60 % 60, "m")),
        _ => ((whole / 86_400, "d"), (whole / 3600 % 24, "h")),
    };
    joined([large, small].map(|(count, unit)| (count > 0).then(|| format!("{count}{unit}"))), " ")
}

pub fn joined(parts: impl IntoIterator<Item = Option<String>>, between: &str) -> String {
    parts.into_iter().flatten().collect::<Vec<_>>().join(between)
}

/// A value as `--json` prints it, with its keys in order.
pub fn sorted_json(value: &impl Serialize) -> String {
    serde_json::to_value(value).unwrap_or_default().to_string()
}

/// The word by which the API names a variant.
pub fn word(variant: &impl Serialize) -> String {
    serde_json::to_value(variant).unwrap_or_default().cell()
}

/// The value after some words, if there is one.
pub fn labelled(label: &str, value: &Option<impl Cell>) -> Option<String> {
    value.as_ref().map(|value| format!("{label}{}", value.cell()))
}

/// The line that ends a list of which only some are shown.
pub fn and_more(total: usize, shown: usize) -> Option<String> {
    (total > shown).then(|| format!("and {} more", total - shown))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_has_its_two_largest_units() {
        let times = [0.0, 0.31, 9.99, 59.2, 200.0, 3600.0, 543_835.595];
        assert_eq!(times.map(span), ["0s", "0.4s", "10s", "1m", "3m 20s", "1h", "6d 7h"]);
    }
}
