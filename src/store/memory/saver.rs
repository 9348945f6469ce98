//! Keeps a snapshot of the embedded store in a file beside the state file, from a thread of its own.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{fs, io};

use super::MemoryStore;
use crate::algorithm::Micros;
use crate::atomic_file::{self, Lock, has_folder};
use crate::clock::Clock;

/// A large table is saved less often, so that saving takes at most a tenth of a core and of the disk's time.
const REST_PER_WORK: u32 = 9;
/// A ledger is saved this often even if nothing changes. The gap after a crash begins at the last save, and must not
/// reach back into a period that has long ended.
const LONGEST_REST: Duration = Duration::from_secs(600);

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
    /// The time of the snapshot that the store started from, if there was one.
    pub restored_from: Option<Micros>,
    stop: mpsc::Sender<()>,
    thread: JoinHandle<bool>,
}

impl Saver {
    /// Fills `store` from its file and starts saving it. The file is made when there is first something to keep.
    pub fn start(store: Arc<MemoryStore>, settings: &SaveSettings, clock: Clock) -> Result<Self, SaveError> {
        let state_file =
            fs::canonicalize(&settings.state_file).unwrap_or_else(|_| settings.state_file.clone());
        let path = state_file.with_added_extension("counts");
        let failed = |cause| SaveError { path: path.clone(), cause };
        let lock = has_folder(&path).then(|| Lock::take(&path)).transpose().map_err(failed)?;
        let restored_from = match fs::read(&path) {
            Ok(bytes) => Some(store.read_snapshot(&bytes, clock.now()).map_err(|error| {
                failed(io::Error::other(format!(
                    "{error}; restore it, or move it away to start with no counts"
                )))
            })?),
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            Err(error) => return Err(failed(error)),
        };
        store.take_changed();
        let (stop, stopped) = mpsc::channel();
        let (interval, own_path) = (settings.interval, path.clone());
        let thread = thread::Builder::new().name("weir-save".to_owned());
        let thread = thread
            .spawn(move || keep_saving(&store, &own_path, lock, interval, &stopped, &clock))
            .map_err(failed)?;
        Ok(Self { restored_from, stop, thread })
    }

    /// Saves for the last time, with every bucket, and says whether that worked.
    pub async fn finish(self) -> bool {
        let _ = self.stop.send(());
        matches!(tokio::task::spawn_blocking(|| self.thread.join()).await, Ok(Ok(true)))
    }
}

fn keep_saving(
    store: &MemoryStore,
    path: &Path,
    mut lock: Option<Lock>,
    interval: Duration,
    stopped: &mpsc::Receiver<()>,
    clock: &Clock,
) -> bool {
    let (mut rest, mut is_failing, mut began) = (interval, false, Instant::now());
    loop {
        let is_last = match stopped.recv_timeout(rest) {
            // A node that has failed to start has nothing new to save.
            Err(RecvTimeoutError::Disconnected) => return false,
            signal => signal.is_ok(),
        };
        let is_due = match is_last {
            true => store.weight() > 0 || lock.is_some(),
            false => began.elapsed() >= LONGEST_REST && !store.usage.is_empty(),
        };
        if store.take_changed() || is_failing || is_due {
            began = Instant::now();
            let mut save = || {
                if lock.is_none() {
                    atomic_file::make_folder_of(path)?;
                    lock = Some(Lock::take(path)?);
                }
                atomic_file::replace(path, |file| store.write_snapshot(file, is_last, clock.now()))?;
                atomic_file::sync_folder_of(path)
            };
            let result = save();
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
            return !is_failing;
        }
    }
}
