//! Headless Chromium, driven over WebDriver. It can reach nothing but loopback.

use std::path::Path;
use std::process::Command;

use fantoccini::actions::{InputSource, KeyAction, KeyActions};
use fantoccini::wd::WebDriverCompatibleCommand;
use fantoccini::{Client, ClientBuilder};
use hyper_util::client::legacy::connect::HttpConnector;
use serde_json::{Value, json};
use tempfile::TempDir;
use url::Url;

use super::process::{Process, free_port, wait_until};
use super::weir::Weir;
use super::{http, runtime};

pub const TAB: &str = "\u{e004}";
pub const ENTER: &str = "\u{e007}";
pub const BACKSPACE: &str = "\u{e003}";
pub const ESCAPE: &str = "\u{e00c}";
pub const LEFT: &str = "\u{e012}";
pub const DOWN: &str = "\u{e015}";
pub const RIGHT: &str = "\u{e014}";

const ARGUMENTS: [&str; 11] = [
    "--headless=new",
    // The sandbox does not start as root or in most containers, and only this project's pages are opened.
    "--no-sandbox",
    "--disable-dev-shm-usage",
    "--disable-gpu",
    "--hide-scrollbars",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-first-run",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
];

pub struct Browser {
    client: Client,
    _driver: Process,
    _home: TempDir,
}

impl Browser {
    pub fn start() -> Self {
        let port = free_port();
        let home = TempDir::new().unwrap();
        let mut command = Command::new("chromedriver");
        let mut driver = Process::start(command.arg(format!("--port={port}")).env("TMPDIR", home.path()));
        let root = format!("http://127.0.0.1:{port}");
        driver.wait_until_ready(|| http::send("GET", &format!("{root}/status"), &[], "").is_ok());
        let capabilities =
            json!({ "goog:chromeOptions": { "args": ARGUMENTS }, "goog:loggingPrefs": { "browser": "ALL" } });
        let mut builder = ClientBuilder::new(HttpConnector::new());
        builder.capabilities(serde_json::from_value(capabilities).unwrap());
        let client = runtime().block_on(builder.connect(&root)).unwrap();
        Self { client, _driver: driver, _home: home }
    }

    #[track_caller]
    fn chrome_command(&self, path: &'static str, body: Value) -> Value {
        runtime().block_on(self.client.issue_cmd(ChromeCommand { path, body })).unwrap()
    }

    fn devtools(&self, method: &str, parameters: &Value) -> Value {
        self.chrome_command("goog/cdp/execute", json!({ "cmd": method, "params": parameters }))
    }

    pub fn open(&self, url: &str) {
        runtime().block_on(self.client.goto(url)).unwrap();
    }

    /// The value of a JavaScript expression, once it has settled if it is a promise.
    #[track_caller]
    pub fn evaluate(&self, expression: &str) -> Value {
        runtime().block_on(self.client.execute(&format!("return {expression}"), Vec::new())).unwrap()
    }

    /// What is visible of the first element that `selector` finds.
    pub fn text(&self, selector: &str) -> String {
        let visible =
            format!("[document.querySelector({})].find(it => it?.checkVisibility())", json!(selector));
        self.evaluate(&format!("{visible}?.innerText ?? ''")).as_str().unwrap().to_owned()
    }

    #[track_caller]
    pub fn wait_for_text(&self, selector: &str, text: &str) {
        /// Shows what the page had instead, if the wait fails.
        struct Witness<'a>(&'a Browser);
        impl Drop for Witness<'_> {
            fn drop(&mut self) {
                if std::thread::panicking() {
                    let page = self.0.client.execute("return document.body.innerText", Vec::new());
                    eprintln!("the page shows {:?}", runtime().block_on(page));
                }
            }
        }
        let _witness = Witness(self);
        wait_until(&format!("{selector} shows {text:?}"), || self.text(selector).contains(text));
    }

    /// Gives the focus to the first element that `selector` finds, once there is one that can take it.
    #[track_caller]
    pub fn focus(&self, selector: &str) {
        let found = format!("document.querySelector({})", json!(selector));
        let attempt = format!("({found}?.focus(), {found} === document.activeElement)");
        wait_until(&format!("{selector} takes the focus"), || self.evaluate(&attempt) == true);
    }

    /// Uses a link or a button by the keyboard, which unlike a click cannot miss one that a refresh has just moved.
    #[track_caller]
    pub fn activate(&self, selector: &str) {
        self.focus(selector);
        self.press(ENTER);
    }

    /// Types into whatever has the focus.
    pub fn press(&self, keys: &str) {
        let strokes = keys.chars().flat_map(|value| [KeyAction::Down { value }, KeyAction::Up { value }]);
        let actions = strokes.fold(KeyActions::new("keys".to_owned()), KeyActions::then);
        runtime().block_on(self.client.perform_actions(actions)).unwrap();
    }

    /// `scheme` is the system's preference, `light` or `dark`.
    pub fn set_screen(&self, width: u32, height: u32, scheme: &str) {
        let screen = json!({ "width": width, "height": height, "deviceScaleFactor": 1, "mobile": false });
        self.devtools("Emulation.setDeviceMetricsOverride", &screen);
        let features = json!({ "features": [{ "name": "prefers-color-scheme", "value": scheme }] });
        self.devtools("Emulation.setEmulatedMedia", &features);
    }

    pub fn save_screenshot(&self, path: &Path) {
        std::fs::write(path, runtime().block_on(self.client.screenshot()).unwrap()).unwrap();
    }

    /// Script errors and breaches of the page's policy since the last call. A refused call is neither.
    pub fn errors(&self) -> Vec<Value> {
        let log = self.chrome_command("se/log", json!({ "type": "browser" }));
        let is_error = |line: &&Value| line["level"] == "SEVERE" && line["source"] != "network";
        log.as_array().unwrap().iter().filter(is_error).cloned().collect()
    }
}

/// Killing the driver alone would leave the browser running.
impl Drop for Browser {
    fn drop(&mut self) {
        let _ = runtime().block_on(self.client.clone().close());
    }
}

/// A command that chromedriver has beyond the WebDriver standard.
#[derive(Debug)]
struct ChromeCommand {
    path: &'static str,
    body: Value,
}

impl WebDriverCompatibleCommand for ChromeCommand {
    fn endpoint(&self, root: &Url, session: Option<&str>) -> Result<Url, url::ParseError> {
        root.join(&format!("session/{}/{}", session.unwrap(), self.path))
    }

    fn method_and_body(&self, _: &Url) -> (::http::Method, Option<String>) {
        (::http::Method::POST, Some(self.body.to_string()))
    }
}

/// Finding one's way in Weir's console.
impl Browser {
    /// `view` is what follows `#/` in the URL.
    pub fn visit(&self, weir: &Weir, view: &str) {
        self.open(&weir.url("WEIR_ADMIN_PORT", &format!("/#/{view}")));
    }

    #[track_caller]
    pub fn sign_in(&self, token: &str) {
        self.wait_for_focus("token");
        self.press(&format!("{token}{ENTER}"));
    }

    #[track_caller]
    pub fn wait_for_focus(&self, name: &str) {
        wait_until(&format!("{name} has the focus"), || self.evaluate("document.activeElement.name") == name);
    }

    /// Waits until the page has asked for the node's status twice more, and so has been drawn anew.
    #[track_caller]
    pub fn wait_for_refreshes(&self) {
        self.evaluate("performance.clearResourceTimings()");
        let asked =
            "performance.getEntriesByType('resource').filter(it => it.name.includes('/status')).length";
        wait_until("the page refreshes", || self.evaluate(asked).as_u64() >= Some(2));
    }
}
