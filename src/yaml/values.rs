//! Field types for YAML files. Each reads its value as people type it, and knows its JSON Schema.

use std::borrow::Cow;
use std::fmt::{self, Display};
use std::marker::PhantomData;
use std::ops::Deref;
use std::str::FromStr;
use std::time::Duration;

use fabric_core::types::Asn;
use ipnet::IpNet;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{self, Deserialize, Deserializer, IntoDeserializer, Visitor};

use super::Problem;

/// Implements `JsonSchema` for a type whose schema is written out wherever it is used.
macro_rules! inline_schema {
    ([$($generics:tt)*] $type:ty, $generator:pat => $schema:expr) => {
        impl<$($generics)*> JsonSchema for $type {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> Cow<'static, str> {
                std::any::type_name::<Self>().into()
            }

            fn json_schema($generator: &mut SchemaGenerator) -> Schema {
                $schema
            }
        }
    };
}

/// A value with its line, for faults that only show after parsing.
#[derive(Clone, Copy, Debug, Default)]
pub struct At<T> {
    pub value: T,
    /// None for a value that no file gave, such as a default.
    pub line: Option<u64>,
}

impl<T> At<T> {
    pub fn problem(&self, cause: impl Into<String>) -> Problem {
        Problem { line: self.line, cause: cause.into() }
    }
}

impl<T> From<T> for At<T> {
    fn from(value: T) -> Self {
        At { value, line: None }
    }
}

impl<T> Deref for At<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for At<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let spanned = serde_saphyr::Spanned::deserialize(deserializer)?;
        let line = Some(spanned.referenced.line()).filter(|&line| line > 0);
        Ok(At { value: spanned.value, line })
    }
}

inline_schema!([T: JsonSchema] At<T>, generator => generator.subschema_for::<T>());

/// Hands a scalar's own characters to `parse`. Failing inside the visitor keeps the line.
fn scalar<'de, D: Deserializer<'de>, T>(
    deserializer: D,
    parse: impl FnOnce(&str) -> Result<T, String>,
) -> Result<T, D::Error> {
    struct Scalar<F>(F);

    impl<T, F: FnOnce(&str) -> Result<T, String>> Visitor<'_> for Scalar<F> {
        type Value = T;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("one value")
        }

        fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
            self.0(text.trim()).map_err(E::custom)
        }

        /// [`ShortOr`] has had to let the parser guess the type.
        fn visit_u64<E: de::Error>(self, number: u64) -> Result<T, E> {
            self.visit_str(&number.to_string())
        }
    }

    deserializer.deserialize_string(Scalar(parse))
}

/// Anything with `FromStr`, without its surrounding spaces.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Text<T>(pub T);

impl<'de, T: FromStr<Err: Display>> Deserialize<'de> for Text<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        scalar(deserializer, |text| {
            text.parse::<T>().map(Text).map_err(|error| match error.to_string() {
                cause if cause.contains(text) => cause,
                cause => format!("{text:?}: {cause}"),
            })
        })
    }
}

inline_schema!([T] Text<T>, _ => json_schema!({"type": "string"}));

/// An address with a TCP port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AddressAndPort(pub std::net::SocketAddr);

impl<'de> Deserialize<'de> for AddressAndPort {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        scalar(deserializer, |text| {
            text.parse().map(AddressAndPort).map_err(|_| {
                format!(
                    "{text:?} is not ADDRESS:PORT, such as 192.0.2.9:1790 or \"[2001:db8::9]:1790\""
                )
            })
        })
    }
}

inline_schema!([] AddressAndPort, _ => json_schema!({"type": "string"}));

/// An ASN in asplain or asdot, quoted or bare.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AsNumber(pub Asn);

impl<'de> Deserialize<'de> for AsNumber {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        scalar(deserializer, str::parse).map(AsNumber)
    }
}

inline_schema!([] AsNumber, _ => json_schema!({
    "type": ["number", "string"],
    "pattern": r"^[0-9]+(\.[0-9]+)?$",
}));

/// A prefix with no host bits set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Prefix(pub IpNet);

impl FromStr for Prefix {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        fabric_core::types::parse_prefix(text).map(Prefix)
    }
}

impl<'de> Deserialize<'de> for Prefix {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        scalar(deserializer, str::parse)
    }
}

inline_schema!([] Prefix, _ => json_schema!({"type": "string", "pattern": "^[0-9A-Fa-f:.]+/[0-9]+$"}));

/// A length of time with its unit: `100ms`, `3s`, `2m`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span(pub Duration);

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        scalar(deserializer, |text| {
            // Lower case also keeps `2M` from meaning two months.
            humantime::parse_duration(&text.to_lowercase()).map(Span).map_err(|_| {
                format!("{text:?} is not a length of time with a unit, such as 100ms, 3s or 2m")
            })
        })
    }
}

inline_schema!([] Span, _ => json_schema!({"type": "string", "examples": ["100ms", "3s"]}));

/// A whole number of percent, with or without its sign.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Percent(pub u8);

impl<'de> Deserialize<'de> for Percent {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        scalar(deserializer, |text| {
            match text.strip_suffix('%').unwrap_or(text).trim_end().parse() {
                Ok(percent @ 1..=100) => Ok(Percent(percent)),
                _ => Err(format!("{text:?} is not a whole percentage from 1 to 100")),
            }
        })
    }
}

inline_schema!([] Percent, _ => json_schema!({
    "type": ["integer", "string"],
    "minimum": 1,
    "maximum": 100,
    "pattern": "^[0-9]+ ?%?$",
}));

/// A variant of an enum with lower-case names, typed in any letter case.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Word<T>(pub T);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Word<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        scalar(deserializer, |text| {
            T::deserialize(text.to_lowercase().into_deserializer())
                .map(Word)
                .map_err(|error: serde_saphyr::Error| super::cause(&error))
        })
    }
}

inline_schema!([T: JsonSchema] Word<T>, generator => generator.subschema_for::<T>());

/// A list of scalars, or one scalar without the brackets.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct List<T>(pub Vec<T>);

impl<T> Default for List<T> {
    fn default() -> Self {
        List(Vec::new())
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for List<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct OneOrMany<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> Visitor<'de> for OneOrMany<T> {
            type Value = Vec<T>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a list, as in [a, b]")
            }

            fn visit_seq<A: de::SeqAccess<'de>>(self, items: A) -> Result<Vec<T>, A::Error> {
                Vec::deserialize(SeqAccessDeserializer::new(items))
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Vec<T>, E> {
                Ok(vec![T::deserialize(text.into_deserializer())?])
            }

            fn visit_u64<E: de::Error>(self, number: u64) -> Result<Vec<T>, E> {
                self.visit_str(&number.to_string())
            }

            fn visit_unit<E: de::Error>(self) -> Result<Vec<T>, E> {
                Ok(Vec::new())
            }
        }

        deserializer.deserialize_any(OneOrMany(PhantomData)).map(List)
    }
}

inline_schema!([T: JsonSchema] List<T>, generator => {
    let item = generator.subschema_for::<T>();
    json_schema!({"anyOf": [{"type": "array", "items": item}, item]})
});

/// A scalar that stands for a whole map of settings: `bfd: true`, or `spines: 2`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ShortOr<S, T> {
    Short(S),
    Full(T),
}

impl<'de, S: Deserialize<'de>, T: Deserialize<'de>> Deserialize<'de> for ShortOr<S, T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Either<S, T>(PhantomData<(S, T)>);

        impl<'de, S: Deserialize<'de>, T: Deserialize<'de>> Visitor<'de> for Either<S, T> {
            type Value = ShortOr<S, T>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("one value, or keys with values")
            }

            fn visit_map<A: de::MapAccess<'de>>(self, map: A) -> Result<Self::Value, A::Error> {
                T::deserialize(MapAccessDeserializer::new(map)).map(ShortOr::Full)
            }

            fn visit_bool<E: de::Error>(self, value: bool) -> Result<Self::Value, E> {
                S::deserialize(value.into_deserializer()).map(ShortOr::Short)
            }

            fn visit_u64<E: de::Error>(self, value: u64) -> Result<Self::Value, E> {
                S::deserialize(value.into_deserializer()).map(ShortOr::Short)
            }

            fn visit_str<E: de::Error>(self, value: &str) -> Result<Self::Value, E> {
                S::deserialize(value.into_deserializer()).map(ShortOr::Short)
            }
        }

        deserializer.deserialize_any(Either(PhantomData))
    }
}

inline_schema!([S: JsonSchema, T: JsonSchema] ShortOr<S, T>, generator => json_schema!({
    "anyOf": [generator.subschema_for::<S>(), generator.subschema_for::<T>()],
}));
