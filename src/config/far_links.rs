//! Checks `far_links`, the table by which a leaf reads a relay's notices.

use std::collections::{BTreeMap, BTreeSet};

use fabric_core::types::RouterId;

use super::checks::Checked;
use super::file::File;
use crate::ports::Ports;
use crate::yaml::Text;

const MAX_SPINES: usize = 16_384;

pub fn resolve(file: &File) -> Checked<BTreeMap<RouterId, Vec<String>>> {
    let (mut table, mut entries) = (BTreeMap::new(), 0);
    for (spine, written) in &file.far_links {
        let id = spine.trim().parse().map(RouterId).map_err(|_| {
            written.problem(format!("{spine:?} is not the router id of a spine, such as 10.0.0.1"))
        })?;
        let mut ports = BTreeSet::new();
        for Text(range) in &written.0 {
            let range: Ports = range.parse().map_err(|cause: String| written.problem(cause))?;
            entries += range.names().len();
            if table.len() == MAX_SPINES || entries > MAX_SPINES * 16 {
                return Err(written.problem(format!(
                    "far_links takes {MAX_SPINES} spines, and 16 times as many ports in all"
                )));
            }
            ports.extend(range.names().iter().cloned());
        }
        table.insert(id, Vec::from_iter(ports));
    }
    Ok(table)
}
