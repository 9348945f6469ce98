//! A run as a picture: the rates above, and the latency below.

use super::model::{Second, latency};
use crate::algorithm::SECOND;
use crate::rules::Limit;
use crate::simulate::xml::{PICTURE_WIDTH, picture};

const LEFT: f64 = 72.0;
const RIGHT: f64 = PICTURE_WIDTH as f64 - 32.0;
const PANEL_HEIGHT: f64 = 170.0;
/// From the top of one panel's title to the next one's.
const PANEL_STEP: f64 = PANEL_HEIGHT + 62.0;
const TOP: f64 = 60.0;

const STYLE: &str = ".grid{stroke:#e4e8ec}.line{fill:none;stroke-width:1.8;stroke-linejoin:round}";
const GREY: &str = r##"stroke="#8c959f""##;
const BLUE: &str = r##"stroke="#0969da""##;
const ORANGE: &str = r##"stroke="#d4690a""##;
const DASHED: &str = r##"stroke="#1f2328" stroke-dasharray="5 4""##;

struct Line {
    name: &'static str,
    stroke: &'static str,
    /// One value for each second that has one.
    values: Vec<Option<f64>>,
}

/// `target` is that of `adapt`, if it is in milliseconds.
pub fn draw(heading: &str, seconds: &[Second], pool: &Limit, target: Option<u64>) -> String {
    let line = |name, stroke, value: &dyn Fn(&Second) -> Option<f64>| Line {
        name,
        stroke,
        values: seconds.iter().map(value).collect(),
    };
    let windows_a_second = pool.period.map_or(1.0, |period| SECOND as f64 / period.length() as f64);
    let amount = line("amount", DASHED, &|it| Some(it.amount as f64 * windows_a_second));
    let mut rates = vec![
        line("offered", GREY, &|it| Some(it.offered as f64)),
        line("admitted", BLUE, &|it| Some(it.admitted as f64)),
    ];
    let millis =
        |it: &Second, share| latency(std::slice::from_ref(it), share).map(|time| time as f64 / 1000.0);
    let mut latencies =
        vec![line("p90", ORANGE, &|it| millis(it, 0.9)), line("median", BLUE, &|it| millis(it, 0.5))];
    latencies.extend(target.map(|target| line("target", DASHED, &|_| Some(target as f64))));

    let mut panels = Vec::new();
    if pool.period.is_some() {
        rates.push(amount);
        panels.push(("Requests a second", rates));
    } else {
        panels.extend([("Requests a second", rates), ("Requests in flight", vec![amount])]);
    }
    panels.push(("Latency in milliseconds", latencies));

    let height = TOP + PANEL_STEP * panels.len() as f64 - 10.0;
    let panels = panels
        .iter()
        .enumerate()
        .map(|(index, (title, lines))| panel(title, lines, seconds.len(), TOP + PANEL_STEP * index as f64));
    picture(heading, height as u64, STYLE, &panels.collect::<String>())
}

fn panel(title: &str, lines: &[Line], seconds: usize, top: f64) -> String {
    let most = lines.iter().flat_map(|line| line.values.iter().flatten()).fold(1.0, |most, it| it.max(most));
    let (value_step, time_step) = (round_step(most / 5.0), round_step(seconds as f64 / 10.0));
    let rows = (most / value_step).ceil();
    let bottom = top + 14.0 + PANEL_HEIGHT;
    let x = |second: f64| LEFT + (RIGHT - LEFT) * second / seconds as f64;
    let y = |value: f64| bottom - PANEL_HEIGHT * value / (rows * value_step);

    let mut parts = vec![format!(r#"<text class="name" x="32" y="{top}">{title}</text>"#)];
    for value in (0..=rows as u64).map(|row| row as f64 * value_step) {
        let y = y(value).round();
        parts.push(format!(r#"<path class="grid" d="M{LEFT} {y}H{RIGHT}"/>"#));
        parts.push(format!(r#"<text x="{}" y="{}" text-anchor="end">{value}</text>"#, LEFT - 8.0, y + 4.0));
    }
    for second in (0..=seconds).step_by(time_step as usize) {
        let (x, y) = (x(second as f64), bottom + 18.0);
        parts.push(format!(r#"<text x="{x:.0}" y="{y}" text-anchor="middle">{second}s</text>"#));
    }
    for (index, Line { name, stroke, values }) in lines.iter().enumerate() {
        let points = values.iter().enumerate().filter_map(|(second, value)| {
            Some(format!("{:.1},{:.1} ", x(second as f64 + 0.5), y((*value)?)))
        });
        parts.push(format!(r#"<polyline class="line" {stroke} points="{}"/>"#, points.collect::<String>()));
        let left = RIGHT - 104.0 * (lines.len() - index) as f64 + 16.0;
        parts.push(format!(r#"<path class="line" {stroke} d="M{left} {}h23"/>"#, top - 4.0));
        parts.push(format!(r#"<text x="{}" y="{top}">{name}</text>"#, left + 30.0));
    }
    parts.join("\n") + "\n"
}

/// The least of 1, 2, 5, 10, 20 and so on that is at least `step`.
fn round_step(step: f64) -> f64 {
    let power = 10f64.powf(step.max(1.0).log10().floor());
    [1.0, 2.0, 5.0]
        .map(|factor| factor * power)
        .into_iter()
        .find(|round| *round >= step)
        .unwrap_or(10.0 * power)
}
