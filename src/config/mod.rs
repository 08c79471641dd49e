//! Reads a node's config file into its [`Config`].
//!
//! `file` is the YAML as written. `resolve` checks and resolves it, with a module for each large
//! part, and `diff` says what differs between two results.

mod checks;
mod chip;
pub mod deferred;
mod diff;
mod dragonfly;
mod far_links;
mod file;
mod neighbors;
mod origination;
mod policies;
mod resolve;
mod static_routes;
mod steering;
mod vrfs;

use std::io::Read;
use std::path::Path;

use fabric_core::settings::{Config, Secret, Source};
use sha2::{Digest, Sha256};

pub use self::diff::diff;
use crate::yaml;

/// The SHA-256 of a config file, as `sha256sum` prints it.
pub fn digest(text: &str) -> String {
    Sha256::digest(text).iter().map(|byte| format!("{byte:02x}")).collect()
}

/// The JSON Schema of the config file, for editors.
pub fn schema() -> schemars::Schema {
    schemars::schema_for!(file::File)
}

pub fn load(file: &Path) -> Result<Config, yaml::Error> {
    parse(&yaml::read(file)?, file)
}

/// For a SONiC switch, where `fpm` is true unless the file says otherwise.
pub fn load_with_fpm(file: &Path) -> Result<Config, yaml::Error> {
    parse_as(&yaml::read(file)?, file, true, &read_key_file)
}

/// `file` names the text in errors, and key files are found relative to it.
pub fn parse(text: &str, file: &Path) -> Result<Config, yaml::Error> {
    parse_with_keys(text, file, &read_key_file)
}

/// For a config whose key files are on another machine.
pub fn parse_with_keys(
    text: &str,
    file: &Path,
    read_key: &dyn Fn(&Path) -> Result<Secret, String>,
) -> Result<Config, yaml::Error> {
    parse_as(text, file, false, read_key)
}

/// The collectors that are given by their address alone, if a config could have them.
pub fn check_collectors(
    addresses: &yaml::At<yaml::List<yaml::AddressAndPort>>,
) -> Result<(), yaml::Problem> {
    let entry = |&address| yaml::At { value: yaml::ShortOr::Short(address), line: addresses.line };
    resolve::collectors(&Vec::from_iter(addresses.0.iter().map(entry))).map(drop)
}

/// As [`parse_with_keys`], with the default of `fpm`.
fn parse_as(
    text: &str,
    file: &Path,
    fpm: bool,
    read_key: &dyn Fn(&Path) -> Result<Secret, String>,
) -> Result<Config, yaml::Error> {
    let mut written: file::File = yaml::parse(text, file)?;
    written.fpm.get_or_insert(yaml::At { value: yaml::ShortOr::Short(fpm), line: None });
    let read_key = |name: &Path| read_key(&file.parent().unwrap_or(file).join(name));
    let config = resolve::config(&written, &read_key).map_err(|problem| problem.in_file(file))?;
    let source = Source { file: file.to_owned(), digest: digest(text), text: text.into() };
    Ok(Config { source, ..config })
}

fn read_key_file(file: &Path) -> Result<Secret, String> {
    let mut text = String::new();
    std::fs::File::open(file)
        .and_then(|opened| opened.take(4096).read_to_string(&mut text))
        .map_err(|error| error.to_string())
        .and_then(|_| Secret::new(&text))
        .map_err(|cause| format!("cannot use the key file {}: {cause}", file.display()))
}

#[cfg(test)]
mod policy_tests;
#[cfg(test)]
mod tests;
