//! Where the rules are, and the defaults that apply to all of them.

use std::num::NonZeroU16;
use std::path::PathBuf;

use super::Reader;
use crate::rules::spec::{DefaultsSpec, MAX_SHARD_COUNT};
use crate::rules::{LoadOptions, Word, default_algorithm, parse_response};
use crate::source::{RuleFiles, SourceSettings};

/// `config` is the `--config` flag, which overrides the `RUNTIME_*` variables.
pub fn read(reader: &mut Reader, config: Option<PathBuf>) -> SourceSettings {
    let mut path = PathBuf::from(reader.text_or("RUNTIME_ROOT", "/srv/runtime_data/current"));
    for (name, default) in [("RUNTIME_SUBDIRECTORY", ""), ("RUNTIME_APPDIRECTORY", "config")] {
        // Go joins a path with a leading slash like any other.
        path.extend(reader.text_or(name, default).split('/').filter(|part| !part.is_empty()));
    }
    let runtime = RuleFiles {
        path,
        with_namesakes: reader.flag("RUNTIME_WATCH_ROOT", true),
        ignore_dot_files: reader.flag("RUNTIME_IGNOREDOTFILES", false),
        must_have_files: false,
    };
    SourceSettings {
        xds: super::xds::read(reader, config.is_some()),
        files: config.map_or(runtime, |path| RuleFiles::at(&path)),
        options: load_options(reader),
        start_without_rules: reader.flag("FORCE_START_WITHOUT_INITIAL_CONFIG", false),
    }
}

pub fn load_options(reader: &mut Reader) -> LoadOptions {
    LoadOptions {
        merge_domains: reader.flag("MERGE_DOMAIN_CONFIG", false),
        defaults: DefaultsSpec {
            algorithm: reader.parsed("WEIR_DEFAULT_ALGORITHM", default_algorithm),
            charge: reader.parsed("WEIR_DEFAULT_CHARGE", Word::from_word),
            on_store_failure: reader.parsed("WEIR_DEFAULT_ON_STORE_FAILURE", Word::from_word),
            ..DefaultsSpec::default()
        },
        client_key: reader.text("WEIR_DEFAULT_CLIENT_KEY"),
        shard_by: reader.text("WEIR_DEFAULT_SHARD_BY"),
        shard_count: reader.number("WEIR_DEFAULT_SHARD_COUNT", 1..=MAX_SHARD_COUNT).and_then(NonZeroU16::new),
        response: reader.parsed("WEIR_DEFAULT_RESPONSE", parse_response),
        charge_refused: !reader.flag("STOP_CACHE_KEY_INCREMENT_WHEN_OVERLIMIT", true),
        quota_mode: reader.flag("QUOTA_MODE", false),
        calendar_months: reader.flag("USE_CALENDAR_MONTH_RATE_LIMIT", false),
        metering_refusal: None,
    }
}
