//! Keeps a snapshot of the embedded store in a file beside the state file, from a thread of its own.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{fs, io};

use super::MemoryStore;
use crate::algorithm::Micros;
use crate::atomic_file;

/// A large table is saved less often, so that saving takes at most a tenth of a core and of the disk's time.
const REST_PER_WORK: u32 = 9;

#[derive(Clone, Debug)]
pub struct SaveSettings {
    pub state_file: PathBuf,
    /// The least time between two saves.
    pub interval: Duration,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot use {}, which has the usage and the buckets: {cause}", path.display())]
pub struct SaveError {
    path: PathBuf,
    cause: io::Error,
}

pub struct Saver {
    stop: mpsc::Sender<()>,
    thread: JoinHandle<()>,
}

impl Saver {
    /// Fills `store` from its file and starts saving it. The caller must hold the state file's lock, which covers this
    /// file too.
    pub fn start(store: Arc<MemoryStore>, settings: &SaveSettings, now: Micros) -> Result<Self, SaveError> {
        let state_file =
            fs::canonicalize(&settings.state_file).unwrap_or_else(|_| settings.state_file.clone());
        let path = state_file.with_added_extension("counts");
        let failed = |cause| SaveError { path: path.clone(), cause };
        match fs::read(&path) {
            Ok(bytes) => store.read_snapshot(&bytes, now).map_err(|error| {
                failed(io::Error::other(format!(
                    "{error}; restore it, or move it away to start with no counts"
                )))
            })?,
            // Saving at once finds a folder that cannot be written while somebody is still watching.
            Err(error) if error.kind() == io::ErrorKind::NotFound => save(&store, &path).map_err(failed)?,
            Err(error) => return Err(failed(error)),
        }
        store.take_changed();
        let (stop, stopped) = mpsc::channel();
        let (interval, own_path) = (settings.interval, path.clone());
        let thread = thread::Builder::new().name("weir-save".to_owned());
        let thread =
            thread.spawn(move || keep_saving(&store, &own_path, interval, &stopped)).map_err(failed)?;
        Ok(Self { stop, thread })
    }

    /// Saves for the last time.
    pub async fn finish(self) {
        drop(self.stop);
        let _ = tokio::task::spawn_blocking(|| self.thread.join()).await;
    }
}

fn keep_saving(store: &MemoryStore, path: &Path, interval: Duration, stopped: &mpsc::Receiver<()>) {
    let (mut rest, mut is_failing) = (interval, false);
    loop {
        let is_last = stopped.recv_timeout(rest) != Err(RecvTimeoutError::Timeout);
        if store.take_changed() || is_failing {
            let began = Instant::now();
            let result = save(store, path);
            rest = interval.max(began.elapsed() * REST_PER_WORK);
            let path = path.display();
            match &result {
                Err(error) if !is_failing || is_last => {
                    tracing::error!(%path, %error, "usage and buckets cannot be saved, so a restart loses what has changed");
                }
                Ok(()) if is_failing => tracing::warn!(%path, "usage and buckets are saved again"),
                _ => {}
            }
            is_failing = result.is_err();
            store.metrics.usage.saving_fails.set(is_failing.into());
        }
        if is_last {
            return;
        }
    }
}

fn save(store: &MemoryStore, path: &Path) -> io::Result<()> {
    atomic_file::replace(path, |file| store.write_snapshot(file))?;
    atomic_file::sync_folder_of(path)
}
