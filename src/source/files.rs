//! Reads rule files.

use std::path::Path;
use std::sync::Arc;

use super::keeper::{Domains, Part};
use super::listing::{ListedFile, RuleFiles};
use crate::input;
use crate::rules::yaml::read_file;
use crate::rules::{LoadError, LoadOptions, Loader, RuleSet};

#[derive(Debug, PartialEq)]
pub(super) struct File {
    pub name: String,
    /// Its bytes, or why they cannot be used.
    pub content: Result<Vec<u8>, String>,
}

impl Part for File {
    fn name(&self) -> &str {
        &self.name
    }

    fn add_to(&self, loader: &mut Loader, is_wanted: &mut dyn FnMut(&str) -> bool) {
        match &self.content {
            Ok(bytes) => loader.add_domains_of(&self.name, bytes, is_wanted),
            Err(cause) => loader.reject(&self.name, cause),
        }
    }

    fn apparent_domains(&self) -> Domains {
        let text = input::text(self.content.as_deref().unwrap_or_default());
        let values = text.lines().filter_map(|line| line.strip_prefix("domain:")?.split(" #").next());
        values.map(|value| value.trim().trim_matches(['"', '\'']).to_owned()).collect()
    }
}

/// Loads a file, a folder, or standard input for `-`. Any error fails the whole.
pub fn load_path(path: &Path, options: &LoadOptions) -> Result<RuleSet, LoadError> {
    let files =
        if path == Path::new("-") { vec![read_one(path)] } else { read(&RuleFiles::at(path).list()?) };
    let mut loader = Loader::new(options);
    files.into_iter().for_each(|file| file.add_to(&mut loader, &mut |_| true));
    loader.finish()
}

pub(super) fn read(files: &[ListedFile]) -> Vec<Arc<File>> {
    files.iter().map(|file| read_one(&file.path)).collect()
}

fn read_one(path: &Path) -> Arc<File> {
    let cause = |error: LoadError| error.errors.listed.into_iter().map(|problem| problem.message).collect();
    let content = read_file(path, "the rules").map(|(_, bytes)| bytes).map_err(cause);
    Arc::new(File { name: input::name(path), content })
}
