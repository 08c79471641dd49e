//! Turns an `frr.conf` or SONiC's CONFIG_DB into a config for fabricbgpd.
//!
//! ```text
//! frr.conf ──────────────┐
//! CONFIG_DB ─► config_db ┴► lines ─► frr ─► translate ─► YAML, remarks and keys
//! ```
//!
//! SONiC itself makes FRR's config from its tables, so `config_db` does the same, and only `frr` and
//! `translate` know what a line means. Each line is carried over or gets a remark.
//!
//! This is not a public API: it serves `fabric-gen import` and `fabric-sonic`.
#![doc(hidden)]

pub mod config_db;
mod frr;
mod lines;
#[cfg(test)]
mod tests;
mod translate;
mod yaml;

use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;

use fabric_core::settings::Secret;

use self::lines::Lines;
pub use self::lines::{Remark, Weight};
use self::translate::Extras;

pub struct Import {
    pub yaml: String,
    /// In the order of the input.
    pub remarks: Vec<Remark>,
    /// The MD5 keys, by the names of the files that the config looks for them in.
    pub keys: BTreeMap<String, Secret>,
}

impl Import {
    /// Whether every line is carried over, or needs nothing.
    pub fn is_whole(&self) -> bool {
        self.remarks.iter().all(|remark| remark.weight != Weight::Lost)
    }

    /// Each file is replaced whole, and only its owner can read it.
    pub fn write_keys(&self, folder: &Path) -> std::io::Result<()> {
        for (name, key) in &self.keys {
            std::fs::create_dir_all(folder)?;
            let mut file = tempfile::NamedTempFile::new_in(folder)?;
            file.write_all(&[key.expose(), b"\n"].concat())?;
            file.persist(folder.join(name))?;
        }
        Ok(())
    }
}

/// `key_folder` is where the caller will write [`Import::keys`]. Without one, each key is a remark.
pub fn frr_conf(text: &str, key_folder: Option<&Path>) -> Result<Import, String> {
    import(Lines::of_text(text)?, Extras::default(), key_folder)
}

pub fn tables(tables: &config_db::Tables, key_folder: Option<&Path>) -> Result<Import, String> {
    let (lines, extras) = config_db::lines(tables)?;
    import(lines, extras, key_folder)
}

fn import(mut lines: Lines, extras: Extras, key_folder: Option<&Path>) -> Result<Import, String> {
    let frr = frr::parse(&mut lines);
    let (config, keys) = translate::config(&frr, extras, key_folder, &mut lines)?;
    let yaml = config.to_document();
    let stand_in = |_: &Path| Secret::new("not the real key");
    if let Err(error) =
        fabricbgpd::config::parse_with_keys(&yaml, Path::new("the printed config"), &stand_in)
    {
        lines.lose(None, format!("fabricbgpd refuses {error}"));
    }
    Ok(Import { yaml, remarks: lines.into_remarks(), keys })
}
