//! Reads a file of amendments, and writes the rules that a gateway has sent as a rule file would have them.

use serde_json::{Map, Value as Json, json};

use super::{DescriptorSpec, DomainSpec, LimitSpec};
use crate::rules::yaml::{
    Fields, Flag, Key, List, Nested, Origin, Section, Spec, Texts, joined_keys, section,
};

section! {
    /// The key that an amendment has beside those of a rule file.
    AmendListSpec, "the top level", "domain: default/eg/*" {
        /// Changes to single rules.
        amend: Vec<AmendSpec> = List::<AmendSpec>::of("amend");
    }
}

section! {
    AmendSpec, "an item of `amend`", "select: [httproute/default/api/*, rule-0-match-0]" {
        /// A pattern for each level's key, or for its `key=value`.
        select: Option<Vec<String>> = Texts("a pattern for each level's key, such as [httproute/*, rule-0-match-0]"),
            required("the item has no `select`; give a pattern for each level's key");
        /// The keys to set on the rule's limit. The others stay as the gateway has them.
        rate_limit: Option<Box<LimitSpec>> = Nested::<LimitSpec>::OF;
        /// Further limits for the rule.
        rate_limits: Vec<LimitSpec> = List::<LimitSpec>::of("limit");
        /// Count, but never refuse.
        shadow_mode: bool = Flag;
    }
}

impl AmendSpec {
    pub fn limits(&self) -> impl Iterator<Item = &LimitSpec> {
        self.rate_limit.as_deref().into_iter().chain(&self.rate_limits)
    }
}

#[derive(Clone, Debug, Hash)]
pub struct AmendmentSpec {
    /// Its `domain` is a wildcard.
    pub additions: DomainSpec,
    pub own: AmendListSpec,
}

const KEYS: [Key; DomainSpec::SECTION.keys.len() + 1] =
    joined_keys(DomainSpec::SECTION, AmendListSpec::SECTION);

impl Spec for AmendmentSpec {
    const SECTION: &'static Section = &Section { keys: &KEYS, ..*AmendListSpec::SECTION };

    fn read(mut fields: Fields<'_, '_>) -> Self {
        Self { own: AmendListSpec::read(fields.again()), additions: DomainSpec::read(fields) }
    }

    fn given(&self) -> impl Iterator<Item = &'static Key> + Clone {
        self.additions.given().chain(self.own.given())
    }

    fn origin(&self) -> &Origin {
        &self.additions.origin
    }
}

/// The keys that xDS has a word for, as the JSON of a rule file.
pub fn as_received(spec: &DomainSpec) -> String {
    json!({ "domain": spec.domain, "descriptors": Json::from_iter(spec.descriptors.iter().map(branch)) })
        .to_string()
}

fn branch(spec: &DescriptorSpec) -> Json {
    let limit = |limit: &LimitSpec| {
        without_defaults(json!({
            "name": limit.name,
            "unit": limit.unit.filter(|_| !limit.unlimited).map(|unit| unit.name()),
            "unit_multiplier": limit.unit_multiplier,
            "requests_per_unit": limit.requests_per_unit,
            "unlimited": limit.unlimited,
            "replaces": Json::from_iter(limit.replaces.iter().map(|it| json!({ "name": it.name }))),
        }))
    };
    let mut fields = without_defaults(json!({
        "key": spec.key,
        "value": spec.value,
        "rate_limit": spec.rate_limit.as_deref().map(limit),
        "shadow_mode": spec.shadow_mode,
        "quota_mode": spec.quota_mode,
        "detailed_metric": spec.detailed_metric,
        "value_to_metric": spec.value_to_metric,
        "share_threshold": spec.share_threshold,
        "metadata": spec.metadata.as_deref(),
    }));
    if !spec.descriptors.is_empty() {
        fields["descriptors"] = spec.descriptors.iter().map(branch).collect();
    }
    fields
}

fn without_defaults(mut object: Json) -> Json {
    let retain =
        |fields: &mut Map<_, _>| fields.retain(|_, it| ![json!(null), json!(false), json!([])].contains(it));
    object.as_object_mut().map(retain);
    object
}
