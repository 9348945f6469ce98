use std::io::{self, Write};

use parking_lot::Mutex;
use tracing_subscriber::layer::SubscriberExt;

use super::*;

#[derive(Clone, Default)]
struct Output(Arc<Mutex<Vec<u8>>>);

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct Rig {
    output: Output,
    queue: Arc<Queue>,
    metrics: Arc<Metrics>,
}

impl Rig {
    fn new() -> Self {
        let output = Output::default();
        Self { queue: Queue::spawn(output.clone()).unwrap(), output, metrics: Arc::default() }
    }

    fn run(&self, level: LevelFilter, format: LogFormat, act: impl FnOnce()) {
        let logs = Logs::new(level, format, false, self.queue.clone(), self.metrics.clone());
        tracing::subscriber::with_default(tracing_subscriber::registry().with(logs), act);
    }

    fn text(&self) -> String {
        self.queue.close();
        String::from_utf8(self.output.0.lock().clone()).unwrap()
    }
}

fn logged(level: LevelFilter, format: LogFormat, act: impl FnOnce()) -> String {
    let rig = Rig::new();
    rig.run(level, format, act);
    rig.text()
}

const ODD: &str = "a\"b\nlevel=error \u{1b}[2J\u{2028}\\";

#[test]
fn user_text_stays_inside_its_field() {
    let log = || tracing::warn!(value = ODD, count = 3, key = "plain", "saw {ODD}");
    let text = logged(LevelFilter::WARN, LogFormat::Text, log);
    let escaped = r#"a\"b\nlevel=error \u001b[2J\u2028\\"#;
    let expected = format!("level=warning msg=\"saw {escaped}\" value=\"{escaped}\" count=3 key=plain\n");
    assert_eq!(text.split_once(' ').unwrap().1, expected);

    let json: serde_json::Value =
        serde_json::from_str(&logged(LevelFilter::WARN, LogFormat::Json, log)).unwrap();
    assert_eq!((&json["value"], &json["count"], &json["level"]), (&ODD.into(), &3.into(), &"warning".into()));
    assert_eq!(json["@message"], format!("saw {ODD}"));
    json["@timestamp"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
}

#[test]
fn dependencies_are_heard_only_from_warnings_up() {
    let text = logged(LevelFilter::TRACE, LogFormat::Text, || {
        tracing::info!(target: "h2::codec", "frame");
        tracing::warn!(target: "h2::codec", "trouble");
        tracing::debug!("ours");
    });
    assert!(!text.contains("frame") && text.contains("trouble") && text.contains("ours"), "{text}");
}

#[test]
fn a_stalled_reader_costs_lines_but_not_the_errors_or_the_caller() {
    let rig = Rig::new();
    let stall = rig.output.0.lock();
    let long = "x".repeat(10_000);
    rig.run(LevelFilter::INFO, LogFormat::Text, || {
        (0..1000).for_each(|_| tracing::info!(long));
        tracing::error!("the last word");
    });
    drop(stall);
    let (text, dropped) = (rig.text(), rig.metrics.dropped_log_lines.get());
    assert!(dropped > 0 && text.ends_with("msg=\"the last word\"\n"));
    assert_eq!(text.lines().count() as u64 + dropped, 1001);
}

#[test]
fn debug_lines_past_the_allowance_are_not_worked_out() {
    let (rig, mut evaluated) = (Rig::new(), 0);
    rig.run(LevelFilter::DEBUG, LogFormat::Text, || {
        for _ in 0..50_000 {
            tracing::debug!(
                count = {
                    evaluated += 1;
                    evaluated
                }
            );
        }
    });
    assert!((DEBUG_LINES_PER_SECOND..25_000).contains(&evaluated), "{evaluated}");
    assert_eq!(rig.metrics.dropped_log_lines.get(), 50_000 - evaluated);
}

#[test]
fn after_closing_a_line_is_written_before_the_call_returns() {
    let rig = Rig::new();
    rig.queue.close();
    rig.run(LevelFilter::WARN, LogFormat::Text, || tracing::error!("cannot bind"));
    assert!(rig.output.0.lock().ends_with(b"msg=\"cannot bind\"\n"));
}
