//! Reads the files of `WEIR_AMENDMENTS`.

use std::path::Path;

use super::listing::{ListedFile, RuleFiles};
use crate::rules::yaml::read_file;
use crate::rules::{Amendments, LoadError};

pub(super) type Listing = Result<Vec<ListedFile>, LoadError>;

/// Loads a file or a folder. The folder may be empty.
pub fn load(path: &Path) -> Result<Amendments, LoadError> {
    read(&list(path))
}

pub(super) fn list(path: &Path) -> Listing {
    RuleFiles { must_have_files: false, ..RuleFiles::at(path) }.list()
}

pub(super) fn read(listing: &Listing) -> Result<Amendments, LoadError> {
    let files = listing.clone()?.into_iter().map(|file| read_file(&file.path, "the amendments"));
    Amendments::read(&files.collect::<Result<Vec<_>, _>>()?)
}
