//! `weir test`: runs calls through the rules on a simulated clock, and compares the answers with those expected.

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use super::check::{self, listed};
use super::streams::{complain, print};
use crate::rules::counted;
use crate::simulate::rule_tests::{self, TestResult, junit};

/// The exit status for a mistake in the rules or in a file of tests, as distinct from a test that fails.
const CANNOT_TEST: u8 = 2;

/// Run tests of the rules, on a simulated clock
///
/// The exit status is 0 if every test passes, 1 if one fails, and 2 on an error.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  weir test --config rules/ tests.yaml
  weir test --config rules/ --strict --junit report.xml tests/*.yaml

A file of tests:
  tests:
    - name: the eleventh request in a burst is refused
      calls:
        - { at: 0s, send: [client=ann], times: 10, expect: admitted }
        - { at: 0s, send: [client=ann], expect: refused, by: per-client }")]
pub struct Args {
    /// A rule file, a folder of them, a Kubernetes ConfigMap, or - for standard input
    #[arg(long, short, value_name = "PATH")]
    config: PathBuf,
    /// Fail a test that sends a descriptor which meets no rule, unless it expects that
    #[arg(long)]
    strict: bool,
    /// Also write the results to this file, as JUnit XML
    #[arg(long, value_name = "PATH")]
    junit: Option<PathBuf>,
    /// A file of tests, or - for standard input
    #[arg(required = true, value_name = "TESTS")]
    files: Vec<PathBuf>,
}

pub fn run(args: Args) -> ExitCode {
    let Some(rules) = check::load(&args.config).map(Arc::new) else { return ExitCode::from(CANNOT_TEST) };
    let files: Vec<_> = args.files.iter().map(|path| rule_tests::read(path, &rules)).collect();
    for error in files.iter().filter_map(|file| file.as_ref().err()) {
        eprint!("{}", listed("error", &error.errors));
    }
    let Ok(files) = files.into_iter().collect::<Result<Vec<_>, _>>() else {
        return ExitCode::from(CANNOT_TEST);
    };

    let mut results = Vec::new();
    for test in files.iter().flatten() {
        let result = rule_tests::run(test, &rules, args.strict);
        print(describe(&result).as_bytes());
        results.push(result);
    }
    let failed = results.iter().filter(|result| result.failure.is_some()).count();
    print(
        format!("\n{}: {} passed, {failed} failed\n", counted(results.len(), "test"), results.len() - failed)
            .as_bytes(),
    );

    if let Some(path) = &args.junit
        && let Err(error) = std::fs::write(path, junit::write(&results))
    {
        complain(format!("error: cannot write {}: {error}", path.display()));
        return ExitCode::from(CANNOT_TEST);
    }
    if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn describe(result: &TestResult<'_>) -> String {
    let verdict = if result.failure.is_some() { "FAILED" } else { "ok" };
    let mut text = format!("{verdict:<6}  {}\n", crate::rules::descriptor::visible(&result.test.name));
    let failure = result.failure.iter().map(ToString::to_string);
    for part in result.warnings.iter().cloned().chain(failure) {
        text.extend(part.lines().map(|line| format!("        {line}\n")));
    }
    text
}
