//! SONiC's `config_db.json`. Its template is YAML, which needs no care for commas.

use std::path::Path;

use anyhow::Result;
use serde_json::{Map, Value};

pub const FILE: &str = "config_db.json";
pub const TEMPLATE: &str = "config_db.yaml";

/// Empty tables are left out.
pub fn from_yaml(text: &str) -> Result<String> {
    let mut tables: Map<String, Value> = fabricbgpd::yaml::parse(text, Path::new(TEMPLATE))?;
    tables.retain(|_, rows| !rows.is_null());
    tables.values_mut().for_each(make_text);
    Ok(serde_json::to_string_pretty(&tables)? + "\n")
}

/// CONFIG_DB holds no numbers and no booleans.
fn make_text(value: &mut Value) {
    match value {
        Value::Object(fields) => fields.values_mut().for_each(make_text),
        Value::Array(items) => items.iter_mut().for_each(make_text),
        Value::Bool(_) | Value::Number(_) => *value = value.to_string().into(),
        Value::String(_) | Value::Null => {}
    }
}
