//! Keeps a file for one process, and replaces it so that a crash leaves either the old contents or the new.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, BufWriter};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;

/// Options to write a file that only its owner can read, since descriptors can hold API keys.
pub fn private() -> OpenOptions {
    let mut options = File::options();
    options.write(true).mode(0o600);
    options
}

/// Writes a draft, syncs it, and renames it to `path`. After an error the old file is still in place. The rename
/// outlasts a power cut only after `sync_folder_of`.
pub fn replace(path: &Path, write: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>) -> io::Result<File> {
    let draft = path.with_added_extension("new");
    let mut writer = BufWriter::with_capacity(1 << 16, private().create(true).truncate(true).open(&draft)?);
    write(&mut writer)?;
    let file = writer.into_inner()?;
    file.sync_all()?;
    fs::rename(draft, path)?;
    Ok(file)
}

pub fn sync_folder_of(path: &Path) -> io::Result<()> {
    File::open(std::path::absolute(path)?.parent().unwrap_or(path))?.sync_all()
}

/// Makes the folder of `path`, for its owner alone, unless it is there. It often lies beside rules that are kept in Git,
/// and has clients' names and a secret key, so it tells Git to ignore it.
pub fn make_folder_of(path: &Path) -> io::Result<()> {
    let Some(folder) = path.parent().filter(|_| !has_folder(path)) else { return Ok(()) };
    fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    fs::write(folder.join(".gitignore"), "*\n")?;
    folder.ancestors().take(2).try_for_each(sync_folder_of)
}

pub fn has_folder(path: &Path) -> bool {
    path.parent().is_none_or(|folder| folder.as_os_str().is_empty() || folder.exists())
}

/// Keeps a second process from using the same file.
pub struct Lock(File);

impl Lock {
    pub fn take(path: &Path) -> io::Result<Self> {
        let file = private().create(true).open(path.with_added_extension("lock"))?;
        match file.try_lock() {
            Ok(()) => Ok(Self(file)),
            Err(TryLockError::WouldBlock) => Err(io::Error::other("another Weir is using it")),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }
}

impl Drop for Lock {
    /// Unlocks explicitly. Closing the file is not enough: a child process that another thread is starting shares the
    /// lock until it execs.
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}
