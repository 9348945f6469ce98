//! A kind of mapping as a table of keys, from which its struct, its reader and its JSON Schema follow.

use serde_json::{Map, Value as Json, json};

use crate::algorithm::Algorithm;

/// The sections of one kind of file, in the order in which they are searched for the home of a misplaced key.
pub type Format = &'static [&'static Section];

pub struct Section {
    /// The section's name in error messages.
    pub name: &'static str,
    pub example: &'static str,
    pub keys: &'static [Key],
}

/// One row of a section. The methods that fill it in say what each field means.
#[derive(Clone, Copy)]
pub struct Key {
    pub name: &'static str,
    help: &'static str,
    value_schema: fn() -> Json,
    pub algorithms: &'static [Algorithm],
    pub if_missing: Option<&'static str>,
    pub needs: Option<(&'static str, &'static str)>,
    pub excludes: (&'static [&'static str], &'static str),
    pub is_only_for_rules: bool,
    pub is_of_reference: bool,
}

impl Key {
    /// `field` is the key as a field's name, which is raw if Rust reserves the word.
    pub const fn new(field: &'static str, help: &'static str, value_schema: fn() -> Json) -> Self {
        Self {
            name: if let [b'r', b'#', ..] = field.as_bytes() { field.split_at(2).1 } else { field },
            help,
            value_schema,
            algorithms: &[],
            if_missing: None,
            needs: None,
            excludes: (&[], ""),
            is_only_for_rules: false,
            is_of_reference: false,
        }
    }

    /// The key means something only to these algorithms.
    pub const fn only(self, algorithms: &'static [Algorithm]) -> Self {
        Self { algorithms, ..self }
    }

    /// Wherever the key means something, its absence is this error.
    pub const fn required(self, error: &'static str) -> Self {
        Self { if_missing: Some(error), ..self }
    }

    pub const fn needs(self, other: &'static str, fix: &'static str) -> Self {
        Self { needs: Some((other, fix)), ..self }
    }

    pub const fn excludes(self, others: &'static [&'static str], cause_and_fix: &'static str) -> Self {
        Self { excludes: (others, cause_and_fix), ..self }
    }

    /// An operator's override cannot have the key.
    pub const fn only_for_rules(self) -> Self {
        Self { is_only_for_rules: true, ..self }
    }

    /// envoyproxy/ratelimit has the key, and ignores it where it does not belong. Such files have to load, so there it
    /// gets a warning and not an error.
    pub const fn of_reference(self) -> Self {
        Self { is_of_reference: true, ..self }
    }

    /// The keywords that begin with `x-` are for the console.
    fn schema(&self) -> Json {
        let mut schema = (self.value_schema)();
        schema["description"] = self.help.trim().into();
        if !self.algorithms.is_empty() {
            schema["x-algorithms"] = self.algorithms.iter().map(|algorithm| algorithm.name()).collect();
        }
        if self.is_only_for_rules {
            schema["x-only-for-rules"] = true.into();
        }
        schema
    }
}

/// The keys of a mapping that is read as both of these. `N` is their number.
pub const fn joined_keys<const N: usize>(first: &Section, second: &Section) -> [Key; N] {
    let (mut keys, mut index) = ([first.keys[0]; N], 0);
    while index < N {
        let count = first.keys.len();
        keys[index] = if index < count { first.keys[index] } else { second.keys[index - count] };
        index += 1;
    }
    keys
}

impl Section {
    pub fn key(&self, name: &str) -> Option<&'static Key> {
        self.keys.iter().find(|key| key.name == name)
    }

    pub fn names(&self) -> Vec<&'static str> {
        self.keys.iter().map(|key| key.name).collect()
    }

    pub fn schema(&self) -> Json {
        let properties: Map<_, _> = self.keys.iter().map(|key| (key.name.to_owned(), key.schema())).collect();
        let required = self.keys.iter().filter(|key| key.if_missing.is_some() && key.algorithms.is_empty());
        let required: Json = required.map(|key| key.name).collect();
        json!({ "type": "object", "additionalProperties": false, "properties": properties, "required": required })
    }

    /// The schema of a whole file, with the `definitions` to which its keys refer.
    #[cfg(test)]
    pub fn file_schema(&self, title: &str, definitions: Json) -> Json {
        let mut schema = self.schema();
        schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
        schema["title"] = title.into();
        schema["definitions"] = definitions;
        schema
    }
}

/// Declares a mapping: its struct, its name in messages, an example, and its keys. A key has its help as a comment,
/// its field, its `Kind`, and any methods of `Key`.
macro_rules! section {
    (
        $(#[$about:meta])*
        $spec:ident, $name:literal, $example:literal {
            $($(#[doc = $help:literal])+ $key:ident: $type:ty = $kind:expr $(, $method:ident $arguments:tt)*;)*
        }
    ) => {
        $(#[$about])*
        #[derive(Clone, Debug, Default, Hash)]
        pub struct $spec {
            $($(#[doc = $help])+ pub $key: $type,)*
            pub origin: $crate::rules::yaml::Origin,
        }

        const _: () = {
            use $crate::rules::yaml::{Fields, Given, Key, Kind, Origin, Section, Spec};

            impl $spec {
                /// Takes the keys that `other` gives, and its origin.
                #[allow(dead_code, reason = "only limits are amended")]
                pub fn overlay(&mut self, other: &Self) {
                    $(if other.$key.is_given() {
                        self.$key.clone_from(&other.$key);
                    })*
                    self.origin = other.origin.clone();
                }
            }

            impl Spec for $spec {
                const SECTION: &'static Section = &Section {
                    name: $name,
                    example: $example,
                    keys: &[$(Key::new(stringify!($key), concat!($($help),+), || $kind.schema())$(.$method $arguments)*),*],
                };

                fn read(mut fields: Fields<'_, '_>) -> Self {
                    Self {
                        $($key: $kind.read(&mut fields, stringify!($key).trim_start_matches("r#")),)*
                        origin: fields.origin,
                    }
                }

                fn given(&self) -> impl Iterator<Item = &'static Key> + Clone {
                    let is_given = [$(self.$key.is_given()),*];
                    Self::SECTION.keys.iter().zip(is_given).filter_map(|(key, is_given)| is_given.then_some(key))
                }

                fn origin(&self) -> &Origin {
                    &self.origin
                }
            }
        };
    };
}
pub(crate) use section;
