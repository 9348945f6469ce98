//! Where the rules are, and the defaults that apply to all of them.

use std::num::NonZeroU16;
use std::path::PathBuf;

use super::Reader;
use crate::rules::spec::{DefaultsSpec, MAX_SHARD_COUNT};
use crate::rules::{LoadOptions, Word, default_algorithm, parse_response};
use crate::source::{RuleFiles, SourceSettings};

#[derive(Clone, Copy, PartialEq)]
enum Source {
    Files,
    Xds,
    Kubernetes,
}

impl Source {
    /// The settings of `other` if it is this source. Otherwise they are reported as having no effect.
    fn settings<T>(self, other: Self, reader: &mut Reader, read: fn(&mut Reader) -> T) -> Option<T> {
        if self == other {
            return Some(read(reader));
        }
        let why = match self {
            Self::Files => "the rules come from files",
            Self::Xds => "the rules come by xDS",
            Self::Kubernetes => "the rules come from ConfigMaps",
        };
        let mut unused = Reader::default();
        read(&mut unused);
        for name in unused.known {
            // The kubelet sets these in every pod.
            if name.starts_with("KUBERNETES_") {
                reader.known.insert(name);
            } else {
                reader.ignore(&name, why);
            }
        }
        None
    }
}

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
    let types = [("FILE", Source::Files), ("GRPC_XDS_SOTW", Source::Xds), ("KUBERNETES", Source::Kubernetes)];
    let mut source = reader.choice("CONFIG_TYPE", &types).unwrap_or(Source::Files);
    if source != Source::Files && config.is_some() {
        reader.ignore("CONFIG_TYPE", "--config names the rules");
        source = Source::Files;
    }
    SourceSettings {
        xds: source.settings(Source::Xds, reader, super::xds::settings),
        kubernetes: source.settings(Source::Kubernetes, reader, super::kubernetes::settings),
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
        amendments: Default::default(),
    }
}
