//! The intent's own field types. Each refuses what could not stay plain text in every output.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::marker::PhantomData;
use std::str::FromStr;

use fabricbgpd::ports::Ports;
use fabricbgpd::yaml::At;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::de::{self, Deserialize, Deserializer, MapAccess, Visitor};

const MAX_NAME: usize = 40;
pub(super) const MAX_COUNT: u32 = 50_000;

/// The name of a fabric or a node. It becomes a folder, a host name and a word in scripts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Name(pub String);

impl FromStr for Name {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let plain = text.chars().all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '_');
        if plain && text.starts_with(|c: char| c.is_ascii_alphanumeric()) && text.len() <= MAX_NAME
        {
            return Ok(Name(text.to_owned()));
        }
        Err(format!(
            "{text:?} is not a name: use up to {MAX_NAME} letters, digits, '-' and '_', \
             starting with a letter or a digit"
        ))
    }
}

/// How many there are of something.
#[derive(Clone, Copy, Debug, PartialEq, Eq, JsonSchema)]
#[schemars(inline)]
pub struct Count(#[schemars(range(min = 1, max = MAX_COUNT))] pub u32);

impl<'de> Deserialize<'de> for Count {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Number;

        impl Visitor<'_> for Number {
            type Value = Count;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "a count from 1 to {MAX_COUNT}")
            }

            fn visit_u64<E: de::Error>(self, number: u64) -> Result<Count, E> {
                self.visit_str(&number.to_string())
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Count, E> {
                match text.trim().parse() {
                    Ok(count @ 1..=MAX_COUNT) => Ok(Count(count)),
                    _ => Err(E::custom(format!(
                        "{text:?} is not a count: write a whole number from 1 to {MAX_COUNT}"
                    ))),
                }
            }
        }

        deserializer.deserialize_str(Number)
    }
}

/// One port, with no range in its name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PortName(pub String);

impl FromStr for PortName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match Ports::escape(text).parse::<Ports>()?.names() {
            [name] => Ok(PortName(name.clone())),
            _ => Err(format!("{text:?} is more than one port")),
        }
    }
}

/// `leaf1:swp25`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    pub node: String,
    pub port: String,
}

impl FromStr for Endpoint {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (node, port) = text
            .split_once(':')
            .ok_or_else(|| format!("{text:?} is not a node and a port, such as leaf1:swp25"))?;
        Ok(Endpoint { node: node.trim().to_owned(), port: port.trim().parse::<PortName>()?.0 })
    }
}

/// Where a key lies on the node. The key itself never passes through the generator.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeyFile(pub String);

impl FromStr for KeyFile {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c));
        match plain && text.starts_with('/') && text.len() <= 255 {
            true => Ok(KeyFile(text.to_owned())),
            false => Err(format!(
                "{text:?} is not a key file: give its absolute path on the node, \
                 of letters, digits, '/', '.', '_' and '-'"
            )),
        }
    }
}

/// A map that keeps the file's order, and the line of each key.
#[derive(Clone, Debug)]
pub struct Entries<K, V>(pub Vec<(At<K>, V)>);

impl<K, V> Default for Entries<K, V> {
    fn default() -> Self {
        Entries(Vec::new())
    }
}

impl<'de, K: Deserialize<'de>, V: Deserialize<'de>> Deserialize<'de> for Entries<K, V> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct InOrder<K, V>(PhantomData<(K, V)>);

        impl<'de, K: Deserialize<'de>, V: Deserialize<'de>> Visitor<'de> for InOrder<K, V> {
            type Value = Entries<K, V>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("keys with values")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
                std::iter::from_fn(|| map.next_entry().transpose())
                    .collect::<Result<_, _>>()
                    .map(Entries)
            }
        }

        deserializer.deserialize_map(InOrder(PhantomData))
    }
}

impl<K, V: JsonSchema> JsonSchema for Entries<K, V> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        BTreeMap::<String, V>::schema_name()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        BTreeMap::<String, V>::json_schema(generator)
    }
}
