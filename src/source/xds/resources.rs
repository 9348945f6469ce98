//! From the resources of one response to a rule set.

use std::sync::Arc;

use prost::Message;
use prost_types::Any;

use crate::proto::from_struct;
use crate::proto::ratelimit::config::ratelimit::v3::{RateLimitConfig, RateLimitDescriptor, RateLimitPolicy};
use crate::rules::spec::{DescriptorSpec, DomainSpec, LimitSpec, ReplacedSpec};
use crate::rules::{LoadError, LoadOptions, Loader, Unit};
use crate::source::keeper::{Keeper, Load, Part};

pub const TYPE_URL: &str = "type.googleapis.com/ratelimit.config.ratelimit.v3.RateLimitConfig";

pub struct Resource {
    name: String,
    config: RateLimitConfig,
}

impl Part for Resource {
    fn name(&self) -> &str {
        &self.name
    }

    fn add_to(&self, loader: &mut Loader, is_wanted: &mut dyn FnMut(&str) -> bool) {
        if is_wanted(&self.config.domain) {
            loader.add_received(self.name.as_str().into(), domain(&self.config, &self.config.descriptors));
        }
    }
}

/// A resource that cannot be decoded could be any domain's, so it holds back all of them.
pub fn load(resources: &[Any], keeper: &mut Keeper<Resource>) -> Load {
    let mut configs = match resources.iter().zip(1..).map(decode).collect::<Result<Vec<_>, _>>() {
        Ok(configs) => configs,
        Err(error) => return error.into(),
    };
    // Servers send resources in any order, and every node should come to the same rules and version.
    configs.sort_by(|one, other| (&one.name, &one.domain).cmp(&(&other.name, &other.domain)));
    let parts = Vec::from_iter(
        configs.into_iter().map(|config| Arc::new(Resource { name: source(&config), config })),
    );
    let mut load = keeper.load(&parts);
    for fault in &mut load.faults {
        let own = parts.iter().filter(|part| fault.parts.contains(&part.name));
        if let Some(error) = locate(own.map(|part| &part.config), &keeper.options) {
            fault.error = error;
        }
    }
    load
}

/// A resource has no line numbers, so this loads each top descriptor as a source of its own, whose
/// name its errors then carry. Under Envoy Gateway that is the route.
fn locate<'a>(
    configs: impl Iterator<Item = &'a RateLimitConfig>,
    options: &LoadOptions,
) -> Option<LoadError> {
    let options = LoadOptions { merge_domains: true, ..options.clone() };
    let mut loader = Loader::new(&options);
    for config in configs {
        for top in &config.descriptors {
            let entry = [top.key.as_str(), &top.value].join(if top.value.is_empty() { "" } else { "=" });
            let name = format!("{}, descriptor {entry:?}", source(config));
            loader.add_spec(name.into(), domain(config, std::slice::from_ref(top)));
        }
    }
    loader.finish().err()
}

fn decode((resource, number): (&Any, usize)) -> Result<RateLimitConfig, LoadError> {
    let decoded = match resource.type_url.as_str() {
        TYPE_URL => RateLimitConfig::decode(&*resource.value).map_err(|error| error.to_string()),
        other => Err(format!("its type is {other:?}, not {TYPE_URL}")),
    };
    decoded.map_err(|cause| LoadError::new(&format!("xDS resource {number}"), cause))
}

fn source(config: &RateLimitConfig) -> String {
    format!("xDS resource {:?}", if config.name.is_empty() { &config.domain } else { &config.name })
}

fn domain(config: &RateLimitConfig, descriptors: &[RateLimitDescriptor]) -> DomainSpec {
    let descriptors = descriptors.iter().map(descriptor).collect();
    DomainSpec { domain: text(&config.domain), descriptors, ..DomainSpec::default() }
}

/// Converts a descriptor and those below it. prost has bounded the depth of the recursion, here and in the metadata.
fn descriptor(message: &RateLimitDescriptor) -> DescriptorSpec {
    DescriptorSpec {
        key: text(&message.key),
        value: text(&message.value),
        rate_limit: message.rate_limit.as_ref().map(limit).map(Box::new),
        shadow_mode: message.shadow_mode,
        quota_mode: message.quota_mode,
        detailed_metric: message.detailed_metric,
        metadata: message.metadata.as_ref().map(|metadata| Arc::new(from_struct(metadata))),
        descriptors: message.descriptors.iter().map(descriptor).collect(),
        ..DescriptorSpec::default()
    }
}

/// In protobuf, an absent field is an empty one.
fn text(field: &str) -> Option<String> {
    (!field.is_empty()).then(|| field.to_owned())
}

fn limit(policy: &RateLimitPolicy) -> LimitSpec {
    LimitSpec {
        name: text(&policy.name),
        replaces: policy
            .replaces
            .iter()
            .map(|it| ReplacedSpec { name: text(&it.name), ..ReplacedSpec::default() })
            .collect(),
        unlimited: policy.unlimited,
        unit: Unit::from_number(policy.unit),
        requests_per_unit: Some(policy.requests_per_unit.into()),
        ..LimitSpec::default()
    }
}
