//! From an intent file to its planned fabric.

use std::path::Path;

use anyhow::Result;
use fabricbgpd::yaml::{self, At, ShortOr};

use crate::intent::Intent;
use crate::model::Fabric;
use crate::{plan, planned, wording};

/// Reads an intent, and plans its fabric.
pub fn load(file: &Path) -> Result<Fabric> {
    parse(&yaml::read(file)?, file)
}

/// Like [`load`], and prints the fabric's warnings.
pub fn load_and_warn(file: &Path) -> Result<Fabric> {
    let fabric = load(file)?;
    fabric
        .warnings
        .iter()
        .for_each(|warning| wording::complain(format_args!("warning: {warning}")));
    Ok(fabric)
}

/// `file` names the text in errors, and templates and flows are found relative to it.
pub fn parse(text: &str, file: &Path) -> Result<Fabric> {
    let WithFlows { mut fabric, left_out } = parse_with_flows(text, file)?;
    fabric.warnings.extend(left_out.iter().map(|why| format!("a file is not planned: {why}")));
    if fabric.has_planned_paths() {
        let flows = std::mem::take(&mut fabric.planned_paths.flows);
        fabric.planned_paths =
            planned::plan(&fabric, flows, &Default::default(), &Default::default());
    }
    Ok(fabric)
}

/// A fabric whose listed flows have been read, and have no paths yet.
pub(crate) struct WithFlows {
    pub fabric: Fabric,
    /// What is wrong with each file of jobs or flows that is left out.
    pub left_out: Vec<String>,
}

pub(crate) fn load_with_flows(file: &Path) -> Result<WithFlows> {
    parse_with_flows(&yaml::read(file)?, file)
}

fn parse_with_flows(text: &str, file: &Path) -> Result<WithFlows> {
    let intent: Intent = yaml::parse(text, file)?;
    let mut fabric = plan::plan(&intent).map_err(|problem| problem.in_file(file))?;
    if let Some(templates) = &intent.templates {
        let dir = file.with_file_name("").join(&templates.value);
        if !dir.is_dir() {
            let cause = format!("there is no folder {}", dir.display());
            return Err(templates.problem(cause).in_file(file).into());
        }
        fabric.templates = Some(dir);
    }
    let mut left_out = Vec::new();
    if let Some(At { value: ShortOr::Full(listed), .. }) = &intent.pinned_paths {
        (fabric.planned_paths.flows, left_out) = planned::read(&fabric, listed, file)?;
    }
    Ok(WithFlows { fabric, left_out })
}
