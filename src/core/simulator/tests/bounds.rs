//! How long things may take in a fabric, given its delays and the promises of the manual.

use super::*;

/// The longest that a restarted daemon of a [`Design`] waits for its neighbors.
pub const RESUME_TIME: Duration = Duration::from_secs(8);
/// The longest that they wait for it.
pub const RESTART_TIME: Duration = Duration::from_secs(10);

pub struct Bounds {
    /// For a whole table's news, from one switch's kernel to the next one's.
    pub hop: Duration,
    /// The same, from one end of the fabric to the other.
    pub spread: Duration,
    /// For a detour to appear.
    pub detour: Duration,
    /// For how long every switch stays on drained paths.
    pub stay: Duration,
    pub has_laterals: bool,
}

impl Bounds {
    /// `movable` is the number of prefixes that switches may yet announce.
    pub fn of(design: &Design, Delays { link, kernel, daemon }: Delays, movable: usize) -> Bounds {
        let nodes = || design.nodes.iter();
        let prefixes = nodes().map(|node| node.networks.len()).sum::<usize>() + movable;
        let slices = 1 + prefixes / design.pace.slice;
        let batches = 2 + prefixes / design.pace.batch;
        let writes = design.largest_write.map_or(0, |largest| 1 + prefixes * 10 / largest);
        let turns = (1 + slices + writes) as u32;
        let hop = link + daemon * turns + (2 * kernel + daemon) * batches as u32;
        let spread = hop * design.nodes.len().min(12) as u32;

        let mut sides = nodes().flat_map(|node| &node.sides);
        let has_laterals = sides.any(|side| side.settings.role == Role::Lateral);
        let settle_time = nodes().map(|node| node.settings.settle_time).max().unwrap();
        let settle_times = if has_laterals { design.nodes.len() as u32 } else { 3 };
        let detour = (settle_time + spread) * settle_times;

        let stays =
            nodes().map(|node| node.settings.settle_time * node.settings.offer_rules.into());
        Bounds { hop, spread, detour, stay: stays.min().unwrap(), has_laterals }
    }
}
