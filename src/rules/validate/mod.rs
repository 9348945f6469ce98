//! From specs to a rule set: merges domains, applies defaults, and reports every mistake.

mod limits;
mod plans;
mod requests;
mod tree;
mod warnings;
mod whole_request;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::num::NonZeroU16;
use std::sync::Arc;

use hashbrown::HashMap;

use self::tree::{Builder, Output};
use super::domain::DEFAULT_SHARD_COUNT;
use super::matching::{KeyLists, Siblings};
use super::spec::amendments::as_received;
use super::spec::{DefaultsSpec, Document, DomainSpec};
use super::whole_request::RequestLimits;
use super::words::quoted;
use super::yaml::{Report, Spec};
use super::{Amendments, Charge, Defaults, Domain, LoadError, Location, ResponseOptions, RuleSet, read};

/// What the environment says about all rules.
#[derive(Clone, Debug, Default, Hash)]
pub struct LoadOptions {
    /// A domain may be spread over several files or documents.
    pub merge_domains: bool,
    /// The defaults that apply where a domain's own `defaults` are silent.
    pub defaults: DefaultsSpec,
    pub client_key: Option<String>,
    pub shard_by: Option<String>,
    pub shard_count: Option<NonZeroU16>,
    pub response: Option<ResponseOptions>,
    /// Refused requests are charged, unless a `charge` says otherwise.
    pub charge_refused: bool,
    /// Every rule has `quota_mode`.
    pub quota_mode: bool,
    /// A fixed window of months follows the calendar, in UTC.
    pub calendar_months: bool,
    /// Why no limit can be `metered`.
    pub metering_refusal: Option<std::sync::Arc<str>>,
    pub amendments: Arc<Amendments>,
}

/// Gathers files or specs into one rule set.
pub struct Loader<'a> {
    options: &'a LoadOptions,
    /// The documents of each domain. Only `merge_domains` allows more than one.
    domains: Vec<Vec<Document>>,
    by_name: HashMap<Box<[u8]>, usize>,
    received: Vec<(String, String)>,
    output: Output,
}

impl<'a> Loader<'a> {
    pub fn new(options: &'a LoadOptions) -> Self {
        Self {
            options,
            domains: Vec::new(),
            by_name: HashMap::new(),
            received: Vec::new(),
            output: Output::default(),
        }
    }

    pub fn add_file(&mut self, source: &str, bytes: &[u8]) {
        self.add_domains_of(source, bytes, &mut |_| true);
    }

    /// Adds those of a file's domains that are wanted.
    pub fn add_domains_of(&mut self, source: &str, bytes: &[u8], is_wanted: &mut dyn FnMut(&str) -> bool) {
        self.output.report.source = source.into();
        for Document { source, spec } in read::file(bytes, &mut self.output.report) {
            if is_wanted(spec.domain()) {
                self.add_spec(source, spec);
            }
        }
    }

    /// Reports an error about a whole file.
    pub fn reject(&mut self, source: &str, cause: &str) {
        self.output.report.source = source.into();
        self.output.report.error_at(None, cause);
    }

    /// Whether something that was added could not be read. `finish` can find more errors.
    pub fn has_errors(&self) -> bool {
        self.output.report.failures > 0
    }

    /// As `add_spec`, for what a gateway has sent. The rule set keeps a copy.
    pub fn add_received(&mut self, source: Arc<str>, spec: DomainSpec) {
        self.received.push((spec.domain().to_owned(), as_received(&spec)));
        self.add_spec(source, spec);
    }

    pub fn add_spec(&mut self, source: Arc<str>, spec: DomainSpec) {
        let report = &mut self.output.report;
        report.source = source.clone();
        spec.check_keys(None, report);
        let name = spec.domain();
        warnings::odd_text(&spec.origin, "domain", name, report);
        if let Some(documents) = self.by_name.get(name.as_bytes()).map(|index| &mut self.domains[*index]) {
            if self.options.merge_domains {
                return documents.push(Document { source, spec });
            }
            let cause = format!(
                "domain {} is already defined at {}",
                quoted(name),
                location_of(&documents[0], "domain")
            );
            report.error(
                &spec.origin,
                "domain",
                format!("{cause}; join them, or set MERGE_DOMAIN_CONFIG=true"),
            );
        } else if !name.is_empty() {
            self.by_name.insert(name.as_bytes().into(), self.domains.len());
        }
        // Even a rejected domain is built, for the sake of its other errors.
        self.domains.push(vec![Document { source, spec }]);
    }

    pub fn finish(self) -> Result<RuleSet, LoadError> {
        let Self { options, mut domains, by_name, received, mut output } = self;
        let unmatched_amendments = options.amendments.apply(&mut domains, &mut output.report);
        let mut digest = DefaultHasher::new();
        options.hash(&mut digest);
        domains.iter().flatten().for_each(|document| document.spec.hash(&mut digest));
        let domains =
            domains.into_iter().map(|documents| build_domain(&documents, options, &mut output)).collect();
        Ok(RuleSet {
            warnings: output.report.finish()?,
            domains,
            by_name,
            rules: output.rules,
            version: format!("{:016x}", digest.finish()),
            all_quota: options.quota_mode,
            unmatched_amendments,
            received,
            consequences: Vec::new(),
            missing: None,
        })
    }
}

impl RuleSet {
    /// The rules of one file. `source` names it in messages.
    pub fn from_yaml(source: &str, text: &str, options: &LoadOptions) -> Result<Self, LoadError> {
        let mut loader = Loader::new(options);
        loader.add_file(source, text.as_bytes());
        loader.finish()
    }
}

impl Domain {
    /// A domain with no rules and the built-in defaults, for checking limits that belong to no rule file.
    /// It has a `response`, so that their names stay fit for the headers that a reload may turn on.
    pub fn neutral() -> Self {
        let options = LoadOptions { response: Some(ResponseOptions::default()), ..LoadOptions::default() };
        Self { name: "override".into(), ..build_domain(&[], &options, &mut Output::default()) }
    }
}

fn build_domain(documents: &[Document], options: &LoadOptions, output: &mut Output) -> Domain {
    let report = &mut output.report;
    let algorithm = agreed(documents, "defaults", |spec| spec.defaults.as_ref()?.algorithm, report);
    let charge = agreed(documents, "defaults", |spec| spec.defaults.as_ref()?.charge, report)
        .or(options.defaults.charge);
    let policy = agreed(documents, "defaults", |spec| spec.defaults.as_ref()?.on_store_failure, report);
    let mut domain = Domain {
        name: documents.first().map(|document| document.spec.domain()).unwrap_or_default().into(),
        client_key: agreed(documents, "client_key", |spec| spec.client_key.clone(), report)
            .or_else(|| options.client_key.clone()),
        plan_key: agreed(documents, "plan_key", |spec| spec.plan_key.clone(), report),
        shard_by: agreed(documents, "shard_by", |spec| spec.shard_by.clone(), report)
            .or_else(|| options.shard_by.clone()),
        shard_count: agreed(
            documents,
            "shard_count",
            |spec| NonZeroU16::new(spec.shard_count?.try_into().ok()?),
            report,
        )
        .or(options.shard_count)
        .unwrap_or(DEFAULT_SHARD_COUNT),
        response: agreed(documents, "response", |spec| spec.response, report).or(options.response),
        requests: agreed(
            documents,
            "requests",
            |spec| Some(spec.requests.as_ref()?.requests.clone()),
            report,
        ),
        defaults: Defaults {
            algorithm: algorithm.or(options.defaults.algorithm).unwrap_or_default(),
            charge: charge.unwrap_or(if options.charge_refused { Charge::Always } else { Charge::Auto }),
            on_store_failure: policy.or(options.defaults.on_store_failure),
        },
        normalize: agreed(documents, "normalize", |spec| spec.normalize.clone(), report).unwrap_or_default(),
        limits: RequestLimits::default(),
        has_tree: documents.iter().any(|document| !document.spec.descriptors.is_empty()),
        calendar_months: options.calendar_months,
        metering_refusal: options.metering_refusal.clone(),
        top: Siblings::default(),
        key_lists: KeyLists::default(),
        side_keys: Vec::new(),
        plans: HashMap::new(),
    };

    let has_shard_count = |document: &&Document| document.spec.shard_count.is_some();
    if let Some(Document { source, spec }) =
        documents.iter().find(has_shard_count).filter(|_| domain.shard_by.is_none())
    {
        output.report.source = source.clone();
        output.report.warn(
            &spec.origin,
            "shard_count",
            "`shard_count` does nothing without `shard_by`; add that",
        );
    }

    let first_rule = output.rules.len();
    let mut top = Siblings::default();
    let mut builder = Builder {
        domain: &mut domain,
        all_quota: options.quota_mode,
        check_limits: !documents
            .iter()
            .flat_map(|document| &document.spec.defaults)
            .any(|it| it.origin.damaged),
        scope: None,
        output,
    };
    for Document { source, spec } in documents {
        builder.output.report.source = source.clone();
        builder.add(&spec.descriptors, &mut top, &mut Vec::new());
        warnings::unmet_values(builder.domain, &spec.descriptors, &mut builder.output.report);
    }
    let limits = whole_request::build(&mut builder, documents, &mut top);
    domain.limits = limits;
    domain.key_lists = KeyLists::of(&top);
    domain.top = top;
    domain.plans = plans::build(documents, &domain, &output.rules[first_rule..], &mut output.report);
    if output.report.failures == 0 {
        domain.top.build_indexes(&mut output.regex_sets);
        warnings::dangling_names(&domain, &output.rules[first_rule..], &mut output.report);
        requests::review(&domain, documents, &mut output.report);
    }
    domain
}

/// A setting of a merged domain holds for all of its documents, so those that give it must agree.
fn agreed<T: PartialEq>(
    documents: &[Document],
    key: &str,
    setting: impl Fn(&DomainSpec) -> Option<T>,
    report: &mut Report,
) -> Option<T> {
    let mut given = documents.iter().filter_map(|document| Some((document, setting(&document.spec)?)));
    let (first, value) = given.next()?;
    for (Document { source, spec }, _) in given.filter(|(_, other)| *other != value) {
        report.source = source.clone();
        let message = format!(
            "`{key}` differs from this domain's at {}; give it in one place",
            location_of(first, key)
        );
        report.error(&spec.origin, key, message);
    }
    Some(value)
}

fn location_of(document: &Document, key: &str) -> Location {
    Location { source: document.source.clone(), line: document.spec.origin.line_of(key) }
}
