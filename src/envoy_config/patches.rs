//! The patches of Istio's `EnvoyFilter`s. Only Istio knows what they are applied to, so each is taken to find its
//! target.

use super::field::Field;

#[derive(Clone, Copy)]
pub struct Patch<'a> {
    /// Its `applyTo`, such as `HTTP_FILTER` or `VIRTUAL_HOST`.
    pub target: &'a str,
    pub value: Field<'a>,
    /// Such as `GATEWAY`. `None` stands for any.
    context: Option<&'a str>,
    labels: Field<'a>,
}

impl<'a> Patch<'a> {
    /// The patches of a Kubernetes object that add something.
    pub fn all_of(object: Field<'a>) -> impl Iterator<Item = Self> {
        let spec = object.get("spec");
        let all = spec.get("config_patches").items().map(move |patch| Self {
            target: patch.get("apply_to").text().unwrap_or_default(),
            value: patch.get("patch").get("value"),
            context: patch.get("match").get("context").text().filter(|context| *context != "ANY"),
            labels: spec.get("workload_selector").get("labels"),
        });
        all.filter(|patch| patch.value.is_set())
    }

    /// Whether one listener of one Envoy can get both patches.
    pub fn can_meet(&self, other: &Self) -> bool {
        let agree =
            |one: Option<&str>, other: Option<&str>| one.zip(other).is_none_or(|(one, other)| one == other);
        agree(self.context, other.context)
            && self.labels.pairs().all(|(name, value)| agree(value.text(), other.labels.entry(name).text()))
    }
}
