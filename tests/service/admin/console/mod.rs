//! The console in a real browser, used by the keyboard.

mod forms;
mod incident;
mod pages;
mod routes;
mod support;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::sleep;
use std::time::Duration;

use serde_json::json;

use crate::support::browser::{BACKSPACE, Browser, ENTER};
use crate::support::process::wait_until;

const MARKUP: &str = "<img src=x onerror=alert(1)>";

/// Rules with something for every page. No limit refills while a test runs.
const SAAS: &str = "domain: saas
client_key: org
defaults: { on_store_failure: local }
descriptors:
  - key: org
    rate_limits:
      - { name: steady, algorithm: token_bucket, unit: week, requests_per_unit: 5, burst: 10 }
      - { name: monthly, unit: month, calendar: true, requests_per_unit: 1000, metered: true }
    descriptors:
      - key: model
        rate_limit: { name: words, counts: tokens, unit: hour, unit_multiplier: 6, requests_per_unit: 9000, warn_at: 0.5 }
      - key: login
        rate_limit: { name: logins, unit: day, requests_per_unit: 1, penalty: { for: 1h } }
  - { key: search, shadow_mode: true, rate_limit: { unit: day, requests_per_unit: 1 } }
  - key: backend
    value: search
    rate_limit: { name: pool, algorithm: sliding_window, unit: second, requests_per_unit: 400, adapt: { target: 250, min: 20 } }
plans:
  pro: { steady: 50, words: 90000 }
";

/// Runs `watch` while `call` is repeated, with its number, about fifty times a second.
fn during_traffic(call: impl Fn(u32) + Sync, watch: impl FnOnce()) {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }
    let stopped = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let _stop = Stop(&stopped);
        scope.spawn(|| {
            for number in (0..).take_while(|_| !stopped.load(Relaxed)) {
                call(number);
                sleep(Duration::from_millis(20));
            }
        });
        watch();
    });
}

/// What the tests do with the console's own pages and forms.
impl Browser {
    fn count(&self, selector: &str) -> u64 {
        self.evaluate(&format!("document.querySelectorAll({}).length", json!(selector))).as_u64().unwrap()
    }

    #[track_caller]
    fn wait_for_count(&self, selector: &str, count: u64) {
        wait_until(&format!("there are {count} of {selector}"), || self.count(selector) == count);
    }

    #[track_caller]
    fn open_form(&self, button: &str) {
        self.activate(button);
        self.wait_for_count("dialog[open]", 1);
    }

    /// The text of the open form's field with this name.
    #[track_caller]
    fn field(&self, name: &str) -> String {
        let value =
            self.evaluate(&format!("document.querySelector('dialog form').elements[{}].value", json!(name)));
        value.as_str().unwrap().to_owned()
    }

    /// Replaces the text of a field, or chooses the option that begins with `text`.
    #[track_caller]
    fn fill(&self, name: &str, text: &str) {
        self.focus(&format!("dialog [name='{name}']"));
        let is_text =
            self.evaluate("(document.activeElement.select?.(), document.activeElement.matches('input'))");
        self.press(&format!("{}{text}", if is_text == true { BACKSPACE } else { "" }));
    }

    /// Sends the open form with this reason, and waits until the change is made.
    #[track_caller]
    fn save(&self, reason: &str) {
        self.fill("reason", reason);
        self.press(ENTER);
        self.wait_for_count("dialog[open] [aria-busy]", 0);
        assert_eq!(self.count("dialog[open]"), 0, "the form stays open: {}", self.text("dialog .error"));
    }

    #[track_caller]
    fn assert_no_errors(&self) {
        assert_eq!(self.errors(), [json!(null); 0]);
    }
}
