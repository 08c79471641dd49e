//! The files of a package that are made from the code: man pages, completions and JSON Schemas.

use std::fs;
use std::path::Path;

use anyhow::Result;
use clap::{Command, CommandFactory};
use clap_complete::Shell;
use clap_mangen::Man;
use fabricbgpd::{config, control, daemon};

/// Writes them where they belong under `share`, which stands for /usr/share.
pub fn write_files(share: &Path, fabric_gen: Command) -> Result<()> {
    let programs =
        [(daemon::Args::command(), "8"), (control::cli::Cli::command(), "8"), (fabric_gen, "1")];
    for (command, section) in programs {
        let name = command.get_name().to_owned();
        let mut command = command.disable_help_subcommand(true);
        for (shell, file) in [
            (Shell::Bash, format!("bash-completion/completions/{name}")),
            (Shell::Zsh, format!("zsh/vendor-completions/_{name}")),
            (Shell::Fish, format!("fish/vendor_completions.d/{name}.fish")),
        ] {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut command, &name, &mut script);
            write(&share.join(file), &script)?;
        }
        write_manuals(share, &command, section)?;
    }
    for (name, schema) in [("config", config::schema()), ("intent", crate::intent::schema())] {
        let text = format!("{:#}\n", schema.as_value());
        write(&share.join(format!("fabricbgpd/{name}.schema.json")), text.as_bytes())?;
    }
    Ok(())
}

/// A page for the command, and one for each subcommand that it refers to.
fn write_manuals(share: &Path, command: &Command, section: &str) -> Result<()> {
    let source = concat!("fabricbgpd ", env!("CARGO_PKG_VERSION"));
    let manual = Man::new(command.clone()).section(section).source(source);
    let mut page = Vec::new();
    manual.render(&mut page)?;
    write(&share.join(format!("man/man{section}")).join(manual.get_filename()), &page)?;
    let mut shown = command.get_subcommands().filter(|it| !it.is_hide_set());
    shown.try_for_each(|subcommand| write_manuals(share, subcommand, section))
}

fn write(file: &Path, bytes: &[u8]) -> Result<()> {
    file.parent().map(fs::create_dir_all).transpose()?;
    Ok(fs::write(file, bytes)?)
}
