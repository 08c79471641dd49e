//! The forms that the key `hosts` can take.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;
use std::ops::RangeInclusive;
use std::str::FromStr;

use fabricbgpd::yaml::At;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{self, Deserialize, Deserializer, IntoDeserializer, Visitor};

use super::values::{Count, MAX_COUNT};

/// A count, one kind of host, or a list of kinds.
#[derive(Debug)]
pub enum HostKinds<T> {
    Count(Count),
    One(Box<T>),
    Several(Vec<At<T>>),
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for HostKinds<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct AnyForm<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> Visitor<'de> for AnyForm<T> {
            type Value = HostKinds<T>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a count, keys with values, or a list of those")
            }

            fn visit_u64<E: de::Error>(self, count: u64) -> Result<Self::Value, E> {
                Count::deserialize(count.into_deserializer()).map(HostKinds::Count)
            }

            fn visit_str<E: de::Error>(self, count: &str) -> Result<Self::Value, E> {
                Count::deserialize(count.into_deserializer()).map(HostKinds::Count)
            }

            fn visit_map<A: de::MapAccess<'de>>(self, keys: A) -> Result<Self::Value, A::Error> {
                Box::deserialize(MapAccessDeserializer::new(keys)).map(HostKinds::One)
            }

            fn visit_seq<A: de::SeqAccess<'de>>(self, kinds: A) -> Result<Self::Value, A::Error> {
                Vec::deserialize(SeqAccessDeserializer::new(kinds)).map(HostKinds::Several)
            }
        }

        deserializer.deserialize_any(AnyForm(PhantomData))
    }
}

impl<T: JsonSchema> JsonSchema for HostKinds<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "HostKinds".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let (count, kind) = (generator.subschema_for::<Count>(), generator.subschema_for::<T>());
        json_schema!({"anyOf": [count, kind, {"type": "array", "items": kind}]})
    }
}

/// Some of the leaves of a pod, or some of the pods, counted from 1: `1-4,7`.
#[derive(Clone, Debug)]
pub struct Positions(pub Vec<RangeInclusive<u32>>);

impl FromStr for Positions {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let number =
            |text: &str| text.trim().parse().ok().filter(|it| (1..=MAX_COUNT).contains(it));
        let range = |part: &str| {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            Some(number(first)?..=number(last)?).filter(|range| !range.is_empty())
        };
        let ranges: Option<Vec<_>> = text.split(',').map(range).collect();
        ranges.map(Positions).ok_or_else(|| format!("{text:?} is not numbers from 1, such as 1-4"))
    }
}
