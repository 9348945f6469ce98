//! Reads rule files.

use std::path::Path;

use super::listing::{ListedFile, RuleFiles};
use crate::rules::yaml::read_file;
use crate::rules::{LoadError, LoadOptions, Loader, RuleSet};

/// Each file's name and bytes.
pub(super) type Contents = Vec<(String, Vec<u8>)>;

/// Loads a file, a folder, or standard input for `-`.
pub fn load_path(path: &Path, options: &LoadOptions) -> Result<RuleSet, LoadError> {
    let contents = if path == Path::new("-") {
        vec![read_file(path, "the rules")?]
    } else {
        read(&RuleFiles::at(path).list()?)?
    };
    load(contents, options)
}

pub(super) fn read(files: &[ListedFile]) -> Result<Contents, LoadError> {
    files.iter().map(|file| read_file(&file.path, "the rules")).collect()
}

pub(super) fn load(contents: Contents, options: &LoadOptions) -> Result<RuleSet, LoadError> {
    let mut loader = Loader::new(options);
    for (name, bytes) in contents {
        loader.add_file(&name, &bytes);
    }
    loader.finish()
}
