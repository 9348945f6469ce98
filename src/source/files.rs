//! Reads rule files.

use std::path::Path;

use super::listing::{ListedFile, RuleFiles, unreadable};
use crate::input;
use crate::rules::{LoadError, LoadOptions, Loader, MAX_FILE_BYTES, RuleSet};

/// Each file's name and bytes.
pub(super) type Contents = Vec<(String, Vec<u8>)>;

/// Loads a file, a folder, or standard input for `-`.
pub fn load_path(path: &Path, options: &LoadOptions) -> Result<RuleSet, LoadError> {
    let contents =
        if path == Path::new("-") { vec![read_one(path)?] } else { read(&RuleFiles::at(path).list()?)? };
    load(contents, options)
}

pub(super) fn read(files: &[ListedFile]) -> Result<Contents, LoadError> {
    files.iter().map(|file| read_one(&file.path)).collect()
}

fn read_one(path: &Path) -> Result<(String, Vec<u8>), LoadError> {
    let name = input::name(path);
    let bytes = input::read(path, MAX_FILE_BYTES).map_err(|error| unreadable(Path::new(&name), &error))?;
    Ok((name, bytes))
}

pub(super) fn load(contents: Contents, options: &LoadOptions) -> Result<RuleSet, LoadError> {
    let mut loader = Loader::new(options);
    for (name, bytes) in contents {
        loader.add_file(&name, &bytes);
    }
    loader.finish()
}
