//! `fabric-gen import`.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow};
use fabric_core::types::printable;
use fabric_import::config_db::Tables;
use fabric_import::{Remark, Weight};

use crate::wording::{complain, count};

#[derive(clap::Args)]
#[command(
    after_help = "The config goes to standard output, and remarks to standard error. The exit \
    status is 1 if any line is not carried over. No key is ever printed."
)]
pub struct Args {
    /// An frr.conf, or SONiC's config_db.json
    file: PathBuf,
    /// Write the MD5 keys to files in this folder, where the config will look for them
    #[arg(long, value_name = "DIR")]
    keys: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let text = fabricbgpd::yaml::read(&args.file)?;
    let file = printable(&args.file.to_string_lossy());
    let keys = args.keys.as_deref().map(std::path::absolute).transpose()?;
    let import = match text.trim_start_matches('\u{feff}').trim_start().starts_with('{') {
        true => Tables::from_json(&text).and_then(|it| fabric_import::tables(&it, keys.as_deref())),
        false => fabric_import::frr_conf(&text, keys.as_deref()),
    };
    let import = import.map_err(|cause| anyhow!("{file}: {}", printable(&cause)))?;
    if let Some(folder) = &keys {
        import
            .write_keys(folder)
            .with_context(|| format!("cannot write the keys to {}", folder.display()))?;
    }
    std::io::stdout().write_all(import.yaml.as_bytes())?;
    report(&file, &import.remarks);
    Ok(if import.is_whole() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn report(file: &str, remarks: &[Remark]) {
    let of_weight = |weight| remarks.iter().filter(move |remark| remark.weight == weight);
    let needless = Vec::from_iter(of_weight(Weight::Needless).filter_map(|it| it.place.as_deref()));
    if !needless.is_empty() {
        complain(format_args!(
            "{file}: note: these lines need nothing here: {}",
            needless.join(", ")
        ));
    }
    for remark in of_weight(Weight::Note).chain(of_weight(Weight::Lost)) {
        complain(format_args!("{file}:{remark}"));
    }
    let lost = of_weight(Weight::Lost).count();
    if lost > 0 {
        complain(format_args!("{file}: {} not carried over", count(lost, "line")));
    }
}
