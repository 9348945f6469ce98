//! `weir init`: writes starter rules, and the tests and the Envoy configuration that go with them.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use super::streams::{complain, print};

const FILES: [(&str, &str); 5] = [
    ("rules.yaml", include_str!("starter/rules.yaml")),
    ("tests.yaml", include_str!("starter/tests.yaml")),
    ("envoy.yaml", include_str!("starter/envoy.yaml")),
    ("rules.schema.json", include_str!("../../schema/rules.schema.json")),
    ("tests.schema.json", include_str!("../../schema/tests.schema.json")),
];

const NEXT_STEPS: &str = "In that folder, check and test the rules:
  weir check --strict --envoy envoy.yaml rules.yaml
  weir test --config rules.yaml tests.yaml
Start each of these there, in a terminal of its own:
  weir --config rules.yaml
  envoy -c envoy.yaml
Then send more than the burst of 10:
  curl -s -w '%{http_code}\\n' -H 'x-client: client-42' 'http://127.0.0.1:10000/[1-15]'
";

/// Write starter rules, tests and an Envoy configuration for them, and schemas for your editor
#[derive(clap::Args)]
#[command(after_help = "Example:\n  weir init my-limits")]
pub struct Args {
    /// It is created if need be. No file is overwritten
    #[arg(default_value = ".")]
    folder: PathBuf,
}

pub fn run(Args { folder }: Args) -> ExitCode {
    if let Err(error) = write_files(&folder) {
        complain(format!("error: {error}"));
        return ExitCode::FAILURE;
    }
    let names = FILES.map(|(name, _)| name).join(", ");
    print(format!("Wrote {names} in {}\n\n{NEXT_STEPS}", folder.display()).as_bytes());
    ExitCode::SUCCESS
}

#[derive(Debug, thiserror::Error)]
enum InitError {
    #[error("{} already exists, so nothing was written; name another folder", .0.display())]
    Exists(PathBuf),
    #[error("cannot create {}: {cause}", path.display())]
    CreateFolder { path: PathBuf, cause: io::Error },
    #[error("cannot write {}: {cause}", path.display())]
    WriteFile { path: PathBuf, cause: io::Error },
}

fn write_files(folder: &Path) -> Result<(), InitError> {
    let paths = FILES.map(|(name, _)| folder.join(name));
    if let Some(taken) = paths.iter().find(|path| path.symlink_metadata().is_ok()) {
        return Err(InitError::Exists(taken.clone()));
    }
    fs::create_dir_all(folder).map_err(|cause| InitError::CreateFolder { path: folder.to_owned(), cause })?;
    for (path, (_, text)) in paths.into_iter().zip(FILES) {
        let written = File::create_new(&path).and_then(|mut file| file.write_all(text.as_bytes()));
        written.map_err(|cause| InitError::WriteFile { path, cause })?;
    }
    Ok(())
}
