//! Replaces a file so that a crash leaves either the old contents or the new.

use std::fs::{self, File, OpenOptions};
use std::io::{self, BufWriter};
use std::os::unix::fs::OpenOptionsExt;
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
