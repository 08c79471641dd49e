//! `fabric-gen verify`: says how the running fabric differs from its intent.

use std::collections::HashSet;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use fabric_core::types::printable;

use crate::causes::{self, Causes};
use crate::live::{Access, Finding, Live, settle};
use crate::wording::{count, listed, say};

/// Of the findings of one cause.
const SHOWN: usize = 3;

#[derive(clap::Args)]
pub struct Args {
    /// The intent file
    intent: PathBuf,
    #[command(flatten)]
    access: Access,
    /// Ask again for this long, until nothing is found
    #[arg(long, value_name = "TIME", default_value = "0s", value_parser = humantime::parse_duration)]
    wait: Duration,
    /// List every finding, in place of the first few of each cause
    #[arg(long)]
    all: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let fabric = crate::load::load_and_warn(&args.intent)?;
    let live = Live::new(&fabric, &args.intent, &args.access)?;
    let mut last = None;
    let findings = settle(args.wait, || last.insert(live.survey(&fabric)).findings.clone());
    let (name, nodes) = (&fabric.name, fabric.nodes.len());
    let servers = live.wanted.len() - nodes;
    if args.json {
        let report = serde_json::json!({"name": name, "nodes": nodes, "servers": servers, "findings": findings});
        say(serde_json::to_string_pretty(&report)?);
    } else if let Some(survey) = last.filter(|_| !findings.is_empty()) {
        match args.all {
            true => findings.iter().for_each(|finding| say(printable(&finding.to_string()))),
            false => say(by_cause(&causes::find(&fabric, &survey, |_| true)).trim_end()),
        }
        let faulty: HashSet<_> = findings.iter().map(|finding| &finding.node).collect();
        let found = count(findings.len(), "finding");
        say(format_args!(
            "\n{name} does not match its intent: {found} on {} of {} nodes.",
            faulty.len(),
            nodes + servers
        ));
    } else {
        let (nodes, links) = (count(nodes, "node"), count(fabric.links.len(), "link"));
        let servers =
            if servers > 0 { format!(", and {}", count(servers, "server")) } else { String::new() };
        say(format_args!(
            "{name} matches its intent: {nodes} and {links}, with their sessions, routes and configs{servers}."
        ));
    }
    Ok(if findings.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn by_cause(Causes { causes, together, effects, .. }: &Causes) -> String {
    let lines = |findings: &[Finding]| {
        listed(&Vec::from_iter(findings.iter().map(Finding::to_string)), SHOWN)
    };
    let mut text = String::new();
    for cause in causes.iter().filter(|cause| cause.is_fault()) {
        text += &(printable(&cause.to_string()) + "\n");
        if !matches!(&cause.findings[..], [only] if only.to_string() == cause.text) {
            text += &lines(&cause.findings);
        }
    }
    text.extend(together.iter().map(|cost| format!("Together: {cost}\n")));
    if !effects.is_empty() {
        text += &format!("What follows for the routes:\n{}", lines(effects));
    }
    text
}
