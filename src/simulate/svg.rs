//! The timelines as a picture.

use std::collections::BTreeMap;
use std::fmt::Write;

use super::report::duration;
use super::timeline::Timeline;
use super::xml::{PICTURE_WIDTH, escape, picture};
use crate::algorithm::{Micros, SECOND};

const LEFT: u64 = 32;
const RIGHT: u64 = PICTURE_WIDTH - 32;
const TOP: u64 = 44;
const ROW: u64 = 96;
/// Marks closer than this share a column, in which at most `STACK` of a kind are drawn. That bounds
/// the file whatever the traffic.
const COLUMN: u64 = 8;
const STACK: u64 = 5;
const MAX_ROWS: usize = 40;
const MAX_WAITS: usize = 100;

const STYLE: &str = ".axis{stroke:#afb8c1}.edge{stroke:#afb8c1;stroke-dasharray:3 3}.ok{fill:#0969da}\
    .no{stroke:#cf222e;stroke-width:1.8}.wait{fill:none;stroke:#0969da;stroke-opacity:.45}";

/// From time to the horizontal position.
struct Scale {
    start: Micros,
    end: Micros,
    tick: Micros,
}

impl Scale {
    fn new(timelines: &[Timeline]) -> Self {
        let events = timelines.iter().flat_map(|timeline| &timeline.events);
        let first = events.clone().map(|event| event.arrived).min().unwrap_or(0);
        let last = events.map(|event| event.forwarded.unwrap_or(event.arrived)).max().unwrap_or(0);
        let steps = [1, 2, 5, 10, 20, 50, 100, 200, 500].map(|ms| ms * 1000).into_iter();
        let steps = steps.chain([1, 2, 5, 10, 30, 60, 120, 300, 600, 1800].map(|seconds| seconds * SECOND));
        let mut steps = steps.chain((0..24).map(|doublings| (3600 * SECOND) << doublings));
        let tick = steps.find(|step| (last - first) / step < 11).unwrap_or(last);
        Self { start: first - first % tick, end: (last / tick + 1) * tick, tick }
    }

    fn x(&self, time: Micros) -> u64 {
        let share = (time - self.start) as f64 / (self.end - self.start) as f64;
        LEFT + (share * (RIGHT - LEFT) as f64).round() as u64
    }

    fn multiples(&self, step: Micros) -> impl Iterator<Item = Micros> {
        (self.start.div_ceil(step)..=self.end / step).map(move |count| count * step)
    }
}

pub fn draw(heading: &str, timelines: &[Timeline]) -> String {
    let timelines = &timelines[..timelines.len().min(MAX_ROWS)];
    let scale = Scale::new(timelines);
    let bottom = TOP + ROW * timelines.len() as u64;
    let mut svg = String::new();
    for (timeline, top) in timelines.iter().zip((TOP..).step_by(ROW as usize)) {
        svg += &row(timeline, &scale, top);
    }
    // Dates are shown as the time since the picture's start.
    let origin = if scale.start > 365 * 86_400 * SECOND { scale.start } else { 0 };
    for time in scale.multiples(scale.tick) {
        let (x, label) = (scale.x(time), duration(time - origin));
        let _ = writeln!(svg, r#"<text x="{x}" y="{}" text-anchor="middle">{label}</text>"#, bottom + 10);
    }
    picture(heading, bottom + 64, STYLE, &(svg + &legend(bottom + 42)))
}

fn row(timeline: &Timeline, scale: &Scale, top: u64) -> String {
    let axis = top + ROW - 20;
    let most =
        timeline.most_in_a_window().map(|most| format!(", at most {most} in a window")).unwrap_or_default();
    let mut svg = format!(
        r#"<text x="{LEFT}" y="{}"><tspan class="name">{}</tspan><tspan dx="10">{} of {} forwarded{most}</tspan></text>
<path class="axis" d="M{LEFT} {axis}H{RIGHT}"/>
"#,
        top + 20,
        escape(&timeline.label),
        timeline.forwarded,
        timeline.forwarded + timeline.refused,
    );
    if let Some(window) = timeline.window.filter(|window| (scale.end - scale.start) / window <= 60) {
        svg.extend(
            scale
                .multiples(window)
                .map(|edge| format!(r#"<path class="edge" d="M{} {}v52"/>"#, scale.x(edge), top + 30)),
        );
    }

    let waits =
        timeline.events.iter().filter_map(|event| Some((scale.x(event.arrived), scale.x(event.forwarded?))));
    svg.extend(waits.filter(|(from, to)| from < to).take(MAX_WAITS).map(|(from, to)| wait(from, to, axis)));

    let mut stacks = BTreeMap::<(u64, bool), u64>::new();
    let mut heights = BTreeMap::<u64, u64>::new();
    for event in &timeline.events {
        let x = scale.x(event.forwarded.unwrap_or(event.arrived));
        let of_its_kind = stacks.entry((x / COLUMN, event.forwarded.is_some())).or_default();
        let height = heights.entry(x / COLUMN).or_default();
        // The top of a column is kept for the other kind.
        if *of_its_kind < STACK && *height <= STACK {
            svg += &mark(x, axis - *height * COLUMN, event.forwarded.is_some());
            (*of_its_kind, *height) = (*of_its_kind + 1, *height + 1);
        }
    }
    svg + "\n"
}

fn mark(x: u64, y: u64, forwarded: bool) -> String {
    if forwarded {
        format!(r#"<circle class="ok" cx="{x}" cy="{y}" r="4"/>"#)
    } else {
        format!(r#"<path class="no" d="M{x} {y}m-3.5-3.5l7 7m0-7l-7 7"/>"#)
    }
}

fn wait(from: u64, to: u64, y: u64) -> String {
    format!(
        r#"<path class="wait" d="M{from} {y}Q{} {} {to} {y}"/>"#,
        from.midpoint(to),
        y - ((to - from) / 3).min(70)
    )
}

fn legend(y: u64) -> String {
    let label = |x: u64, text: &str| format!(r#"<text x="{x}" y="{}">{text}</text>"#, y + 4);
    [
        mark(LEFT + 4, y, true) + &label(LEFT + 16, "forwarded"),
        mark(LEFT + 114, y, false) + &label(LEFT + 126, "refused"),
        wait(LEFT + 204, LEFT + 244, y + 4) + &label(LEFT + 252, "held until its turn"),
        format!(r#"<path class="edge" d="M{} {}v18"/>"#, LEFT + 394, y - 9)
            + &label(LEFT + 404, "window boundary"),
    ]
    .join("\n")
}
