//! What a simulation found, and that as text.

use comfy_table::{CellAlignment, Table, presets};

use super::compare::{Comparison, Refusals};
use super::logs::LogSummary;
use super::replay::Totals;
use super::timeline::{Demand, Event, PERCENTILES, Share, Timeline};
use crate::algorithm::{Micros, SECOND};
use crate::rules::counted;
use crate::rules::descriptor::visible;

/// Up to this many requests are listed one by one.
const MAX_REQUESTS_LISTED: usize = 60;
/// The text has this many rows of each list of clients. JSON has them all.
const MAX_CHANGES_LISTED: usize = 20;
const MAX_PEAKS_LISTED: usize = 5;

#[derive(Default)]
pub struct Report {
    pub heading: String,
    pub requests: u64,
    /// `None` if several algorithms ran, each with totals of its own.
    pub totals: Option<Totals>,
    pub timelines: Vec<Timeline>,
    /// Every timeline has the same requests, so they can be listed side by side.
    pub has_same_arrivals: bool,
    pub logs: Option<LogSummary>,
    pub comparison: Option<Comparison>,
    /// The share of clients to spare, under `--by-client`.
    pub spare: Option<Share>,
}

pub fn write(report: &Report) -> String {
    let mut text = format!("{}\n", report.heading);
    text.extend(report.logs.as_ref().map(ToString::to_string));
    text.extend(report.has_same_arrivals.then(|| side_by_side(&report.timelines)));
    text.extend((!report.timelines.is_empty()).then(|| limits(&report.timelines)));
    if let Some(spare) = report.spare {
        text.extend(report.timelines.iter().filter_map(|timeline| demand(timeline, spare)));
    }
    text.extend(report.comparison.as_ref().map(comparison));
    text
}

fn side_by_side(timelines: &[Timeline]) -> String {
    let requests = timelines.first().map_or(&[][..], |timeline| &timeline.events);
    if requests.len() > MAX_REQUESTS_LISTED {
        return String::new();
    }
    let fate = |event: &Event| match event.forwarded {
        None => "refused".to_owned(),
        Some(time) if time == event.arrived => "ok".to_owned(),
        Some(time) => format!("at {}", duration(time)),
    };
    let rows = requests.iter().enumerate().map(|(index, request)| {
        let fates = timelines.iter().filter_map(|timeline| timeline.events.get(index)).map(fate);
        [duration(request.arrived)].into_iter().chain(fates).collect()
    });
    let labels = timelines.iter().map(|timeline| &*timeline.label);
    table(&Vec::from_iter(["arrives"].into_iter().chain(labels)), rows)
}

fn limits(timelines: &[Timeline]) -> String {
    let rows = timelines.iter().map(|timeline| {
        vec![
            visible(&timeline.label),
            timeline.forwarded.to_string(),
            timeline.refused.to_string(),
            timeline.most_in_a_window().map_or("-".to_owned(), |most| most.to_string()),
            duration(timeline.longest_wait),
        ]
    });
    table(&["limit", "forwarded", "refused", "most in a window", "longest wait"], rows)
}

fn demand(timeline: &Timeline, spare: Share) -> Option<String> {
    let (demand, window) = (Demand::of(timeline)?, duration(timeline.window?));
    let percentiles = PERCENTILES.map(|(name, share)| format!("{name} {}", demand.sparing(share))).join(", ");
    let (clients, amount) = (counted(demand.clients.len(), "client"), demand.sparing(spare));
    let text = format!(
        "\n{}: {clients}, whose peaks in any {window} are {percentiles}\n\
         A limit of {amount} per {window} spares {}% of them; {} asked for more.\n",
        visible(&timeline.label),
        spare.percent(),
        counted(demand.above(amount), "client"),
    );
    let rows = demand.clients.iter().take(MAX_PEAKS_LISTED).map(|client| {
        let numbers = [client.demand.most, client.requests, client.refused].map(|number| number.to_string());
        [visible(&client.name)].into_iter().chain(numbers).collect()
    });
    Some(text + &table(&["client", "peak", "requests", "refused"], rows))
}

fn comparison(Comparison { old, newly_refused, refused_more, refused_less }: &Comparison) -> String {
    let text = format!(
        "\nThe old rules forward {} and refuse {}. The change newly refuses {}, refuses {} more often and {} less often.\n",
        old.forwarded,
        old.refused,
        counted(newly_refused.len(), "client"),
        refused_more.len(),
        refused_less.len(),
    );
    text + &changes("newly refused", newly_refused) + &changes("refused more often", refused_more)
}

fn changes(title: &str, clients: &[Refusals]) -> String {
    let rows = clients.iter().take(MAX_CHANGES_LISTED).map(|it| {
        vec![
            visible(&it.client),
            it.before.to_string(),
            it.after.to_string(),
            visible(it.by.as_deref().unwrap_or("-")),
        ]
    });
    let table = table(&[title, "before", "after", "by"], rows);
    match clients.len() {
        0 => String::new(),
        1..=MAX_CHANGES_LISTED => table,
        count => format!("{table}and {} more, which --json lists\n", count - MAX_CHANGES_LISTED),
    }
}

/// A time as text, in the largest unit that shows it whole. Any other time is rounded up to a millisecond.
pub fn duration(time: Micros) -> String {
    let whole = [(3600 * SECOND, "h"), (60 * SECOND, "m"), (SECOND, "s")]
        .into_iter()
        .find(|(unit, _)| time.is_multiple_of(*unit));
    match whole {
        _ if time == 0 => "0".to_owned(),
        Some((unit, name)) => format!("{}{name}", time / unit),
        None if time < 10 * SECOND => format!("{}ms", time.div_ceil(1000)),
        None => format!("{}s", time.div_ceil(1000) as f64 / 1000.0),
    }
}

/// Lays out a table after an empty line, with the first column aligned left and the others right.
pub fn table(titles: &[&str], rows: impl Iterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).add_row(titles).add_rows(rows);
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((if index == 0 { 0 } else { 2 }, 0));
        column.set_cell_alignment(if index == 0 { CellAlignment::Left } else { CellAlignment::Right });
    }
    format!("\n{}\n", table.trim_fmt())
}
