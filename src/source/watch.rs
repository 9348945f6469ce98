//! Reloads the rule files when they change. It polls, because that sees edits, renames and swapped
//! links alike, on every file system.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;

use super::files::{self, File};
use super::keeper::{Keeper, Load};
use super::listing::ListedFile;
use super::settings::SourceSettings;
use super::sink::{Sink, announce};
use crate::rules::LoadError;

/// A change is loaded once two polls in a row have seen the same files.
pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(150);

type Listing = Result<Vec<ListedFile>, LoadError>;

pub async fn start(settings: SourceSettings, sink: Arc<dyn Sink>) -> Result<(), LoadError> {
    let path = settings.files.path.to_string_lossy().into_owned();
    let cannot_watch =
        |cause: &dyn std::fmt::Display| LoadError::new(&path, format!("cannot watch: {cause}"));
    let mut hangups = signal(SignalKind::hangup()).map_err(|error| cannot_watch(&error))?;
    let (ask_for_reload, reload_requests) = mpsc::sync_channel(1);
    let (report_start, started) = oneshot::channel();
    let watch = move || {
        let mut watcher = Watcher::new(settings, sink);
        let outcome = watcher.first_load();
        let carry_on = outcome.is_ok();
        if report_start.send(outcome).is_ok() && carry_on {
            watcher.run(&reload_requests);
        }
    };
    thread::Builder::new()
        .name("weir-rules".to_owned())
        .spawn(watch)
        .map_err(|error| cannot_watch(&error))?;
    // The thread ends when the runtime drops this task, and the sender with it.
    tokio::spawn(async move {
        while hangups.recv().await.is_some() {
            let _ = ask_for_reload.try_send(());
        }
    });
    started.await.map_err(|error| cannot_watch(&error))?
}

pub(super) struct Watcher {
    settings: SourceSettings,
    sink: Arc<dyn Sink>,
    keeper: Keeper<File>,
    previous_poll: Option<Listing>,
    /// The listing that was last loaded, whether or not its rules were good.
    handled: Option<Listing>,
}

impl Watcher {
    pub fn new(settings: SourceSettings, sink: Arc<dyn Sink>) -> Self {
        Self {
            keeper: Keeper::new(settings.options.clone()),
            settings,
            sink,
            previous_poll: None,
            handled: None,
        }
    }

    /// Fails if no domain loads. One bad file among good ones must not keep a node from limiting the others, though it
    /// keeps it from being ready.
    pub fn first_load(&mut self) -> Result<(), LoadError> {
        let outcome = loop {
            match self.load(self.settings.files.list()) {
                Some(outcome) => break outcome,
                None => thread::sleep(POLL_INTERVAL),
            }
        };
        if outcome.rules.is_none() && !self.settings.start_without_rules {
            return Err(outcome.faults.into_iter().map(|fault| fault.error).collect());
        }
        announce(outcome, &*self.sink);
        Ok(())
    }

    fn run(&mut self, reload_requests: &Receiver<()>) {
        loop {
            match reload_requests.recv_timeout(POLL_INTERVAL) {
                Ok(()) => {
                    self.handled = None;
                    self.previous_poll = None;
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
            self.poll();
        }
    }

    pub fn poll(&mut self) {
        let listing = self.settings.files.list();
        let settled = self.previous_poll.as_ref() == Some(&listing);
        if !settled {
            self.previous_poll = Some(listing);
        } else if self.handled.as_ref() != Some(&listing)
            && let Some(outcome) = self.load(listing)
        {
            announce(outcome, &*self.sink);
        }
    }

    /// Returns `None` if the files changed while they were read, so that they may be half old and half new.
    fn load(&mut self, listing: Listing) -> Option<Load> {
        let contents = listing.clone().map(|listed| files::read(&listed));
        if self.settings.files.list() != listing {
            return None;
        }
        self.handled = Some(listing);
        Some(contents.map_or_else(Load::from, |files| self.keeper.load(&files)))
    }
}
