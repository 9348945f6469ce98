//! `weir serve`: reads the settings, runs the service until a signal comes, and reports how it ended.

mod args;

use std::process::ExitCode;
use std::sync::Arc;

pub use self::args::Args;
use crate::app::{Service, Signals};
use crate::cli::streams::complain;
use crate::failure::Failure;
use crate::rules::LoadError;
use crate::settings::{self, Reader, Settings};
use crate::telemetry::settings::LogFormat;
use crate::telemetry::{self, Metrics};

pub fn run(args: Args, stray_arguments: usize) -> ExitCode {
    let mut reader = Reader::from_environment();
    args.apply(&mut reader);
    let settings = Settings::read(&mut reader, args.config.clone());
    if !reader.errors.is_empty() {
        reader.errors.iter().for_each(|error| complain(format!("error: {error}")));
        return ExitCode::FAILURE;
    }
    settings::note_misspellings(
        &mut reader,
        std::env::vars_os().filter_map(|(name, _)| name.into_string().ok()),
    );
    if stray_arguments > 0 {
        reader.notes.push(format!("ignored {stray_arguments} unknown command line argument(s)"));
    }
    let names_rules = args.config.is_some() || reader.text("RUNTIME_ROOT").is_some();
    on_control_thread(serve(settings, reader.notes, args.config.is_some())).unwrap_or_else(|error| {
        complain(format!("error: {error}"));
        if error.is::<LoadError>() && !names_rules {
            complain("Name your rules with --config PATH. `weir init` writes some to start from.");
        }
        ExitCode::FAILURE
    })
}

fn on_control_thread(life: impl Future<Output = Result<ExitCode, Failure>>) -> Result<ExitCode, Failure> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(life);
    // A name lookup or a file read that hangs must not keep the process alive.
    runtime.shutdown_background();
    outcome
}

/// Returns an error only from before there is a log to put it in.
async fn serve(settings: Settings, notes: Vec<String>, by_hand: bool) -> Result<ExitCode, Failure> {
    let mut signals = Signals::install()?;
    let metrics = Metrics::new(&settings.telemetry);
    let telemetry = telemetry::start(&settings.telemetry, Arc::clone(&metrics))?;
    notes.iter().for_each(|note| tracing::warn!("{note}"));
    // Containers often start with a soft limit of 1024, which a fleet of Envoys exceeds.
    if let Err(error) = rlimit::increase_nofile_limit(u64::MAX) {
        tracing::warn!("cannot raise the limit on open files: {error}");
    }
    let log_is_text = settings.telemetry.log_format == LogFormat::Text;

    let started = tokio::select! {
        started = Service::start(settings, metrics) => started.map(Some),
        _ = signals.next() => Ok(None),
    };
    let outcome = match started {
        Ok(Some(service)) => {
            if by_hand && log_is_text && !tracing::enabled!(tracing::Level::INFO) {
                super::print(format!("{}\n", service.summary).as_bytes());
            }
            tracing::info!("{}", service.summary);
            Ok(service.run_until_stopped(&mut signals).await)
        }
        Ok(None) => Ok(ExitCode::SUCCESS),
        // Errors in rules run over several lines, which a log would escape.
        Err(error) if log_is_text => Err(error),
        Err(error) => {
            tracing::error!("{error}");
            Ok(ExitCode::FAILURE)
        }
    };
    telemetry.flush().await;
    outcome
}
