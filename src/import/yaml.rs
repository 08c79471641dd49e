//! A YAML value that keeps its keys in order, and is written as people write our configs.

use std::fmt::{self, Display};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Value {
    /// A number or a boolean.
    Plain(String),
    Text(String),
    List(Vec<Value>),
    Map(Map),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Map(pub Vec<(String, Value)>);

impl Value {
    pub fn plain(value: impl Display) -> Value {
        Value::Plain(value.to_string())
    }

    pub fn text(value: impl Display) -> Value {
        Value::Text(value.to_string())
    }

    pub fn texts(values: impl IntoIterator<Item: Display>) -> Value {
        Value::List(values.into_iter().map(Value::text).collect())
    }

    pub fn seconds(seconds: u32) -> Value {
        Value::Plain(format!("{seconds}s"))
    }
}

impl From<Map> for Value {
    fn from(map: Map) -> Value {
        Value::Map(map)
    }
}

impl From<bool> for Value {
    fn from(value: bool) -> Value {
        Value::plain(value)
    }
}

impl Map {
    /// Replaces the key's value, or adds the key at the end.
    pub fn set(&mut self, key: &str, value: impl Into<Value>) {
        match self.0.iter_mut().find(|entry| entry.0 == key) {
            Some(entry) => entry.1 = value.into(),
            None => self.0.push((key.to_owned(), value.into())),
        }
    }

    /// Leaves out `None`, and an empty list or map.
    pub fn set_some(&mut self, key: &str, value: Option<impl Into<Value>>) {
        match value.map(Into::into) {
            None => {}
            Some(Value::List(items)) if items.is_empty() => {}
            Some(Value::Map(map)) if map.0.is_empty() => {}
            Some(value) => self.set(key, value),
        }
    }

    pub fn with(mut self, key: &str, value: impl Into<Value>) -> Map {
        self.set(key, value);
        self
    }

    pub fn get(&self, key: &str) -> Option<&Value> {
        self.0.iter().find(|entry| entry.0 == key).map(|entry| &entry.1)
    }

    pub fn to_document(&self) -> String {
        let mut document = String::new();
        self.write_block(&mut document, "");
        document
    }

    /// What fits in a line is written in one. A list of maps gets a line for each.
    fn write_block(&self, out: &mut String, indent: &str) {
        for (key, value) in &self.0 {
            *out += &format!("{indent}{}:", Value::text(key));
            let inline = value.to_string();
            match value {
                Value::List(items)
                    if inline.len() > 80 || matches!(items[..], [Value::Map(_), ..]) =>
                {
                    items.iter().for_each(|item| *out += &format!("\n{indent}  - {item}"));
                    *out += "\n";
                }
                Value::Map(map) if inline.len() > 80 || inline.contains("[{") => {
                    *out += "\n";
                    map.write_block(out, &format!("{indent}  "));
                }
                _ => *out += &format!(" {inline}\n"),
            }
        }
    }
}

impl Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let joined = |parts: Vec<String>| parts.join(", ");
        match self {
            Value::Plain(text) => f.write_str(text),
            Value::Text(text) if is_plain(text) => f.write_str(text),
            // A string of JSON is one of YAML too.
            Value::Text(text) => serde_json::Value::from(text.as_str()).fmt(f),
            Value::List(items) => {
                write!(f, "[{}]", joined(items.iter().map(Value::to_string).collect()))
            }
            Value::Map(Map(entries)) => {
                let entry =
                    |(key, value): &(String, Value)| format!("{}: {value}", Value::text(key));
                write!(f, "{{{}}}", joined(entries.iter().map(entry).collect()))
            }
        }
    }
}

/// Whether every reader of YAML takes it for text without quotes.
fn is_plain(text: &str) -> bool {
    let is_name = text.starts_with(|it: char| it.is_ascii_alphabetic() || it == '/')
        && !["true", "false", "null", "yes", "no", "on", "off", "y", "n"]
            .contains(&&*text.to_lowercase());
    let is_ipv4 =
        text.starts_with(|it: char| it.is_ascii_digit()) && text.matches('.').count() == 3;
    (is_name || is_ipv4) && text.chars().all(|it| it.is_ascii_alphanumeric() || "._/-".contains(it))
}
