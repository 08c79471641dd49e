//! CONFIG_DB: tables of rows, in which every value is text.

use std::collections::BTreeMap;

use ipnet::IpNet;
use serde_json::Value;

type Fields = BTreeMap<String, String>;

/// A list is kept as Redis has it: joined by commas.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tables(BTreeMap<String, BTreeMap<String, Fields>>);

#[derive(Clone, Copy)]
pub struct Row<'a> {
    table: &'a str,
    pub key: &'a str,
    fields: &'a Fields,
}

impl Tables {
    /// Reads a `config_db.json`.
    pub fn from_json(text: &str) -> Result<Tables, String> {
        let text = text.trim_start_matches('\u{feff}');
        let json: BTreeMap<String, Value> = serde_json::from_str(text).map_err(|error| {
            // The error's own text may quote a key.
            format!(
                "this is not the JSON of a CONFIG_DB, at line {} and column {}",
                error.line(),
                error.column()
            )
        })?;
        let mut tables = Tables::default();
        for (table, rows) in &json {
            let rows = rows.as_object().ok_or_else(|| format!("{table} is not a table of rows"))?;
            for (key, fields) in rows {
                let fields = fields.as_object().into_iter().flatten();
                tables.insert(
                    table,
                    key,
                    fields.map(|(field, value)| (field.clone(), plain(value))),
                );
            }
        }
        Ok(tables)
    }

    /// Takes the fields as Redis has them too, where a list's name ends in `@`, and an empty row has one.
    pub fn insert(
        &mut self,
        table: &str,
        key: &str,
        fields: impl IntoIterator<Item = (String, String)>,
    ) {
        let fields = fields.into_iter().filter(|(field, _)| field != "NULL");
        let fields = fields.map(|(field, value)| {
            (field.trim_end_matches('@').to_owned(), value.trim().to_owned())
        });
        self.0.entry(table.to_owned()).or_default().insert(key.to_owned(), fields.collect());
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    pub fn rows(&self, table: &str) -> impl Iterator<Item = Row<'_>> + Clone + use<'_> {
        let rows = self.0.get_key_value(table).into_iter();
        rows.flat_map(|(table, rows)| {
            rows.iter().map(move |(key, fields)| Row { table, key, fields })
        })
    }

    pub fn row(&self, table: &str, key: &str) -> Option<Row<'_>> {
        let (table, rows) = self.0.get_key_value(table)?;
        rows.get_key_value(key).map(|(key, fields)| Row { table, key, fields })
    }

    /// The ports and addresses of a table of interfaces, but for those in a VRF.
    pub(super) fn addresses(
        &self,
        table: &'static str,
    ) -> impl Iterator<Item = (&str, IpNet)> + Clone {
        self.rows(table).filter_map(move |row| {
            let (port, address) = row.key.split_once('|')?;
            let is_apart = self
                .row(table, port)
                .is_some_and(|it| it.get("vrf_name").or(it.get("vnet_name")).is_some());
            Some((port, address.parse().ok().filter(|_| !is_apart)?))
        })
    }
}

fn plain(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => Vec::from_iter(items.iter().map(plain)).join(","),
        other => other.to_string(),
    }
}

impl<'a> Row<'a> {
    pub fn get(self, field: &str) -> Option<&'a str> {
        self.fields.get(field).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub fn is(self, field: &str, word: &str) -> bool {
        self.get(field).is_some_and(|value| value.eq_ignore_ascii_case(word))
    }

    pub fn list(self, field: &str) -> Vec<&'a str> {
        self.get(field).into_iter().flat_map(|value| value.split(',')).map(str::trim).collect()
    }

    pub(super) fn fields(self) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.fields.iter().map(|(field, value)| (field.as_str(), value.as_str()))
    }

    /// The `count` parts of the key that follow the VRF, if that is the default one or is left out.
    pub(super) fn in_default_vrf(self, count: usize) -> Option<Vec<&'a str>> {
        let mut parts = Vec::from_iter(self.key.split('|'));
        if parts.len() == count + 1 && parts[0] == "default" {
            parts.remove(0);
        }
        (parts.len() == count).then_some(parts)
    }

    /// For a remark on the field, or with an empty name on the row.
    pub(super) fn place(self, field: &str) -> String {
        format!("{}|{} {field}", self.table, self.key).trim_end().to_owned()
    }
}
