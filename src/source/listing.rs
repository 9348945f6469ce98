//! Which files hold the rules, and a stamp for each that changes when it does.

use std::collections::HashSet;
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::rules::LoadError;

/// Every file is looked at several times a second, so a wrong folder must not be walked to its end.
const MAX_FILES: usize = 10_000;

/// What editors, patch tools and package managers leave beside a file.
const LEFTOVER_ENDINGS: [&str; 17] = [
    "~",
    ".swp",
    ".swo",
    ".swn",
    ".swx",
    ".kate-swp",
    ".bak",
    ".old",
    ".orig",
    ".rej",
    ".save",
    ".tmp",
    ".dpkg-old",
    ".dpkg-dist",
    ".rpmnew",
    ".rpmsave",
    ":zone.identifier",
];
/// `..` starts the inner folders of a ConfigMap's volume, whose files are also linked from its top.
const LEFTOVER_STARTS: [&str; 4] = ["..", ".#", "#", "._"];
/// Vim tests a folder by writing `4913`.
const LEFTOVER_NAMES: [&str; 7] =
    ["4913", ".ds_store", "thumbs.db", "desktop.ini", ".git", ".gitkeep", ".gitignore"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RuleFiles {
    /// A file, or a folder whose files all count, at any depth.
    pub path: PathBuf,
    /// `PATH.*` counts too, such as `config.yaml` beside `config/`.
    pub with_namesakes: bool,
    pub ignore_dot_files: bool,
    /// A folder without rule files is an error.
    pub must_have_files: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ListedFile {
    pub path: PathBuf,
    stamp: Stamp,
}

/// The metadata that shows a change to a file. For a link, it is that of the link's target.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Stamp {
    device: u64,
    inode: u64,
    size: u64,
    /// The times of the last write and of the last change to the inode, in seconds and nanoseconds.
    times: [i64; 4],
}

impl RuleFiles {
    /// What a path on the command line means.
    pub fn at(path: &Path) -> Self {
        Self { path: path.to_owned(), with_namesakes: false, ignore_dot_files: true, must_have_files: true }
    }

    /// Lists the rule files in order of path.
    pub fn list(&self) -> Result<Vec<ListedFile>, LoadError> {
        let mut walk = Walk { files: self, found: Vec::new(), folders: HashSet::new() };
        let namesakes = self.namesakes();
        match fs::metadata(&self.path) {
            Ok(metadata) => walk.visit(self.path.clone(), &metadata)?,
            Err(error) if error.kind() == io::ErrorKind::NotFound && !namesakes.is_empty() => {}
            Err(error) => return Err(unreadable(&self.path, &error)),
        }
        namesakes.into_iter().try_for_each(|path| walk.visit_entry(path))?;
        if walk.found.is_empty() && self.must_have_files {
            return Err(LoadError::new(&self.path.to_string_lossy(), "the folder has no rule files"));
        }
        Ok(walk.found)
    }

    fn namesakes(&self) -> Vec<PathBuf> {
        let (true, Some(parent), Some(name)) =
            (self.with_namesakes, self.path.parent(), self.path.file_name())
        else {
            return Vec::new();
        };
        let start = format!("{}.", name.to_string_lossy());
        let mut paths = entries(parent).unwrap_or_default();
        paths.retain(|path| file_name(path).starts_with(&start));
        paths
    }
}

struct Walk<'a> {
    files: &'a RuleFiles,
    found: Vec<ListedFile>,
    /// The device and inode of each folder visited, which guards against a loop of links.
    folders: HashSet<(u64, u64)>,
}

impl Walk<'_> {
    fn visit_entry(&mut self, path: PathBuf) -> Result<(), LoadError> {
        let name = file_name(&path).to_lowercase();
        if is_leftover(&name) || (self.files.ignore_dot_files && name.starts_with('.')) {
            return Ok(());
        }
        let metadata = fs::metadata(&path).map_err(|error| unreadable(&path, &error))?;
        // Reading a pipe or a device could block for ever.
        if metadata.is_dir() || metadata.is_file() { self.visit(path, &metadata) } else { Ok(()) }
    }

    fn visit(&mut self, path: PathBuf, metadata: &Metadata) -> Result<(), LoadError> {
        if self.found.len() + self.folders.len() >= MAX_FILES {
            let message =
                format!("there are more than {MAX_FILES} files here; name a folder that has only rules");
            return Err(LoadError::new(&self.files.path.to_string_lossy(), message));
        }
        if !metadata.is_dir() {
            let times = [metadata.mtime(), metadata.mtime_nsec(), metadata.ctime(), metadata.ctime_nsec()];
            let stamp = Stamp { device: metadata.dev(), inode: metadata.ino(), size: metadata.len(), times };
            self.found.push(ListedFile { path, stamp });
        } else if self.folders.insert((metadata.dev(), metadata.ino())) {
            let inside = entries(&path).map_err(|error| unreadable(&path, &error))?;
            inside.into_iter().try_for_each(|entry| self.visit_entry(entry))?;
        }
        Ok(())
    }
}

fn entries(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}

fn file_name(path: &Path) -> std::borrow::Cow<'_, str> {
    path.file_name().unwrap_or_default().to_string_lossy()
}

fn is_leftover(name: &str) -> bool {
    LEFTOVER_NAMES.contains(&name)
        || LEFTOVER_STARTS.iter().any(|start| name.starts_with(start))
        || LEFTOVER_ENDINGS.iter().any(|ending| name.ends_with(ending))
        || name.contains("___jb_")
}

fn unreadable(path: &Path, error: &io::Error) -> LoadError {
    LoadError::new(&path.to_string_lossy(), format!("cannot read the rules: {error}"))
}
