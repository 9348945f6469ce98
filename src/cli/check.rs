//! `weir check`: validates rules without starting the service.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use super::streams::{complain, print};
use crate::envoy_config::{self, Envoys, Review};
use crate::rules::{LoadError, LoadOptions, Problems, RuleSet, counted};
use crate::settings::{self, Reader};
use crate::source::files::load_path;
use crate::{input, source};

/// Check rule files, and exit with status 1 if they have errors
///
/// MERGE_DOMAIN_CONFIG, WEIR_AMENDMENTS and WEIR_DEFAULT_* apply as they do in the service.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  weir check rules/
  weir check --strict --envoy envoy.yaml rules/
  curl -s 127.0.0.1:9901/config_dump | weir check --envoy - rules/
  istioctl proxy-config all deploy/istio-ingressgateway -o json | weir check --envoy - rules/
  kubectl get configmap ratelimit-config -o yaml | weir check -")]
pub struct Args {
    /// A rule file, a folder of them, a Kubernetes ConfigMap, or - for standard input. Each is checked alone
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Hold the rules against a bootstrap, a config dump, the output of egctl or istioctl, a ConfigMap or EnvoyFilters, or -
    /// for standard input. Repeat it for several files
    #[arg(long, value_name = "FILE")]
    envoy: Vec<PathBuf>,
    /// Exit with status 1 on warnings too
    #[arg(long)]
    strict: bool,
    /// Also list every limit, as /rlconfig does, and each descriptor that Envoy can send
    #[arg(long)]
    list: bool,
}

pub fn run(args: Args) -> ExitCode {
    let Some(options) = options_from_environment(None) else { return ExitCode::FAILURE };
    let envoys = match (!args.envoy.is_empty()).then(|| Envoys::read(&args.envoy)).transpose() {
        Ok(envoys) => envoys,
        Err(error) => {
            print(listed("error", &error.errors).as_bytes());
            return ExitCode::FAILURE;
        }
    };
    let failures = args.paths.iter().filter(|path| !check(path, &options, envoys.as_ref(), &args)).count();
    if failures == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Prints the report on one path, and returns whether it passed.
fn check(path: &Path, options: &LoadOptions, envoys: Option<&Envoys>, args: &Args) -> bool {
    let name = input::name(path);
    let (report, passed) = match load_path(path, options) {
        Ok(rules) => {
            let review = envoys.map(|envoys| envoy_config::review(&rules, envoys));
            let warnings =
                rules.warnings().count() + review.as_ref().map_or(0, |review| review.warnings.count());
            let report = findings(&rules, review.as_ref(), args.list);
            (report + &summary(&name, &rules, review.as_ref(), warnings), !args.strict || warnings == 0)
        }
        Err(LoadError { errors, warnings }) => {
            let counts =
                format!("{}, {}", counted(errors.count(), "error"), counted(warnings.count(), "warning"));
            let problems = listed("error", &errors) + &listed("warning", &warnings);
            (format!("{problems}{name}: {counts}\n{}", pointer_to_rules(path, options)), false)
        }
    };
    print(report.as_bytes());
    passed
}

fn findings(rules: &RuleSet, review: Option<&Review>, with_lists: bool) -> String {
    let mut report = listed("warning", rules.warnings());
    report.extend(review.map(|review| listed("warning", &review.warnings) + &listed("note", &review.notes)));
    if with_lists {
        report += &rules.dump();
        report.extend(review.iter().flat_map(|review| &review.descriptors).map(|line| format!("{line}\n")));
    }
    report
}

fn summary(name: &str, rules: &RuleSet, review: Option<&Review>, warnings: usize) -> String {
    let mut parts = vec![format!(
        "{} in {}",
        counted(rules.rules().len(), "rule"),
        counted(rules.domains().len(), "domain")
    )];
    parts.extend(
        review.map(|review| format!("{} from Envoy", counted(review.descriptors.len(), "descriptor"))),
    );
    parts.extend(["no errors".to_owned(), counted(warnings, "warning")]);
    parts.extend(
        review
            .map(|review| review.notes.count())
            .filter(|notes| *notes > 0)
            .map(|notes| counted(notes, "note")),
    );
    format!("{name}: {}\n", parts.join(", "))
}

/// For a folder that does not load because it holds more than rules, a line that says where in it they are.
fn pointer_to_rules(folder: &Path, options: &LoadOptions) -> String {
    let mut candidates = ["rules", "rules.yaml"].into_iter().map(|name| folder.join(name));
    let found = candidates.find(|path| load_path(path, options).is_ok());
    found
        .map(|path| format!("The rules are in {}; name that in place of the folder.\n", path.display()))
        .unwrap_or_default()
}

/// Loads rules as the service would, for a command that works on them. On an error it prints
/// the problems and returns `None`.
pub(super) fn load(path: &Path) -> Option<RuleSet> {
    load_amended(path, None)
}

/// As `load`, with these amendments in place of the environment's.
pub(super) fn load_amended(path: &Path, amendments: Option<PathBuf>) -> Option<RuleSet> {
    let options = options_from_environment(amendments)?;
    let complain =
        |error: LoadError| eprint!("{}{}", listed("error", &error.errors), pointer_to_rules(path, &options));
    load_path(path, &options).map_err(complain).ok()
}

fn options_from_environment(amendments: Option<PathBuf>) -> Option<LoadOptions> {
    let mut reader = Reader::from_environment();
    let mut options = settings::rules::load_options(&mut reader);
    if let Some(path) = amendments.or_else(|| reader.text("WEIR_AMENDMENTS").map(PathBuf::from)) {
        let read =
            source::amendments::load(&path).map_err(|error| eprint!("{}", listed("error", &error.errors)));
        options.amendments = read.ok()?.into();
    }
    for error in &reader.errors {
        complain(format!("error: {error}"));
    }
    reader.errors.is_empty().then_some(options)
}

/// Lists the problems as `file:line: severity: message`, which editors and CI systems link to the line.
pub(super) fn listed(severity: &str, problems: &Problems) -> String {
    let mut report = String::new();
    for problem in &problems.listed {
        let _ = writeln!(report, "{}: {severity}: {}", problem.location, problem.message);
    }
    if problems.unlisted > 0 {
        let _ = writeln!(report, "and {}", counted(problems.unlisted, &format!("more {severity}")));
    }
    report
}
