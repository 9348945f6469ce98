//! A metric as the exporters see it, and the macro that declares one.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::RwLock;

use super::instruments::{Counter, Distribution, Gauge, Histogram, Measure};

/// Declares a struct of instruments, and its method `families`, which reads them.
///
/// A row has the help text as its doc comment, the field, its name in Prometheus and OTLP, and its name in StatsD. A
/// row `by` a label has a field for each value of the label, which is the field's name unless `as` gives another. The
/// fields after `..` are not exported by themselves.
macro_rules! metrics {
    (
        $(#[$attribute:meta])*
        pub struct $struct:ident {
            $(
                #[doc = $help:literal]
                $visibility:vis $($field:ident $(as $value:literal)?),+ : $type:ty
                    = $name:expr, $dotted:literal $(, by $label:literal)?;
            )*
            $(.. { $($others:tt)* })?
        }
    ) => {
        $(#[$attribute])*
        #[derive(Default)]
        pub struct $struct {
            $($($visibility $field: $type,)+)*
            $($($others)*)?
        }

        impl $struct {
            pub fn families(&self) -> Vec<$crate::telemetry::family::Family> {
                use $crate::telemetry::family::{Family, Instrument};
                vec![$({
                    let samples = [$(self.$field.samples([$($value,)? stringify!($field)][0])),+];
                    Family::new($name, $dotted, $help.trim()).by(concat!($($label)?), samples.into_iter().flatten())
                }),*]
            }
        }
    };
}
pub(super) use metrics;

/// One metric, with a sample for each value of its label.
pub struct Family {
    /// The name in Prometheus and OTLP. Those of envoyproxy/ratelimit begin with `ratelimit`, the others with `weir`.
    pub name: &'static str,
    pub help: &'static str,
    /// The name in StatsD and `/stats`. `{}` stands for the label's value.
    dotted: &'static str,
    /// The name of the family's one label, or empty if it has none.
    pub label: &'static str,
    /// Each value of the label, with its sample.
    pub samples: Vec<(String, Value)>,
}

pub enum Value {
    Counter(u64),
    Gauge(i64),
    Histogram(Distribution),
}

impl Family {
    pub(super) fn new(name: &'static str, dotted: &'static str, help: &'static str) -> Self {
        Self { name, help, dotted, label: "", samples: Vec::new() }
    }

    pub(super) fn is(self, value: Value) -> Self {
        self.by("", [("", value)])
    }

    pub(super) fn by(
        self,
        label: &'static str,
        samples: impl IntoIterator<Item = (impl Into<String>, Value)>,
    ) -> Self {
        let samples = samples.into_iter().map(|(label, value)| (label.into(), value)).collect();
        Self { label, samples, ..self }
    }

    /// Each value of the label that has a counter, with its count.
    pub fn counts(&self) -> impl Iterator<Item = (&str, u64)> {
        self.samples.iter().filter_map(|(label, value)| match value {
            Value::Counter(count) => Some((label.as_str(), *count)),
            _ => None,
        })
    }

    /// Whether envoyproxy/ratelimit has this metric too.
    pub fn is_compatible(&self) -> bool {
        self.name.starts_with("ratelimit")
    }

    pub fn dotted_name(&self, label_value: &str) -> String {
        // A domain keeps its dots, as it does in a rule's path.
        let is_reserved =
            |c: char| c == ':' || c == '|' || c.is_control() || (c == '.' && self.label != "domain");
        self.dotted.replace("{}", &label_value.replace(is_reserved, "_"))
    }
}

/// What a field of [`metrics!`] can be.
pub trait Instrument {
    /// The present samples, under `label` unless the instrument has labels of its own.
    fn samples(&self, label: &str) -> Vec<(String, Value)>;
}

impl Instrument for Counter {
    fn samples(&self, label: &str) -> Vec<(String, Value)> {
        vec![(label.to_owned(), Value::Counter(self.get()))]
    }
}

impl Instrument for Gauge {
    fn samples(&self, label: &str) -> Vec<(String, Value)> {
        vec![(label.to_owned(), Value::Gauge(self.get()))]
    }
}

impl<M: Measure> Instrument for Histogram<M> {
    fn samples(&self, label: &str) -> Vec<(String, Value)> {
        vec![(label.to_owned(), Value::Histogram(self.snapshot()))]
    }
}

impl<const MAX: usize> Instrument for ByName<Counter, MAX> {
    fn samples(&self, _: &str) -> Vec<(String, Value)> {
        self.all().iter().flat_map(|(name, counter)| counter.samples(name)).collect()
    }
}

/// The label that stands for all names past a bound.
pub const OVERFLOW: &str = "weir_overflow";

/// Instruments for names that are not known ahead. Past `MAX` names, the rest share [`OVERFLOW`].
#[derive(Default)]
pub struct ByName<T, const MAX: usize>(RwLock<BTreeMap<String, Arc<T>>>);

impl<T: Default, const MAX: usize> ByName<T, MAX> {
    pub fn of(&self, name: &str) -> Arc<T> {
        let known = self.0.read();
        let name = if known.len() < MAX || known.contains_key(name) { name } else { OVERFLOW };
        if let Some(instruments) = known.get(name) {
            return Arc::clone(instruments);
        }
        drop(known);
        Arc::clone(self.0.write().entry(name.to_owned()).or_default())
    }

    pub(super) fn all(&self) -> BTreeMap<String, Arc<T>> {
        self.0.read().clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_past_the_bound_share_one_series() {
        let table = ByName::<Counter, 1000>::default();
        (0..1005).chain([0]).for_each(|name| table.of(&name.to_string()).inc());
        let all = table.all();
        assert_eq!((all.len(), all["0"].get(), all[OVERFLOW].get()), (1001, 2, 5));
    }
}
