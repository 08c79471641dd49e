//! `fabric-gen build`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail};
use fabric_core::types::printable;

use crate::changes::Changes;
use crate::output;
use crate::record::Record;
use crate::wording::{count, listed, say};

#[derive(clap::Args)]
pub struct Args {
    /// The intent file
    intent: PathBuf,
    /// The folder to write. A build that is already there is updated
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Go ahead even if that renumbers or recables the fabric built in DIR
    #[arg(long)]
    force: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let fabric = crate::load::load_and_warn(&args.intent)?;
    let out = printable(&args.out.to_string_lossy());
    if !args.force
        && let Some(built) = Record::read(&args.out)?
    {
        let changes = Changes::between(&built, &Record::of(&fabric));
        let disturbances: Vec<_> = changes.disturbances().collect();
        if !disturbances.is_empty() {
            bail!(
                "this would renumber or recable the fabric built in {out}, so nothing was written:\n{}\
                 To keep things as they are, state the old `capacity`, or keep single values under \
                 `nodes`. To go ahead, add --force.",
                listed(&disturbances, 10)
            );
        }
    }
    let changed = output::write(&fabric, &args.out)?;
    let switches = fabric.switches().count();
    let hosts = fabric.nodes.len() - switches + fabric.servers.len();
    let links = fabric.links.iter().filter(|link| fabric.joins_switches(link)).count();
    say(format_args!(
        "{}: {}, {}{}. {} changed in {out}.",
        fabric.name,
        count(switches, "switch"),
        count(links, "link"),
        if hosts > 0 { format!(", {}", count(hosts, "host")) } else { String::new() },
        count(changed, "file"),
    ));
    if fabric.has_planned_paths() {
        say(&fabric.planned_paths);
    }
    Ok(ExitCode::SUCCESS)
}
