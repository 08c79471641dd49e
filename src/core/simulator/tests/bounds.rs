//! How long things may take in a fabric, given its delays and the promises of the manual.

use super::*;

pub struct Bounds {
    /// For a whole table's news, from one switch's kernel to the next one's.
    pub hop: Duration,
    /// The same, from one end of the fabric to the other.
    pub spread: Duration,
    /// For a detour to appear.
    pub detour: Duration,
    /// For how long every switch stays on drained paths.
    pub stay: Duration,
    /// The longest that neighbors wait for a restarted daemon.
    pub restart: Duration,
    /// The longest that it waits for them.
    pub resume: Duration,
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
        // The first wave of reserves, for each of two tiers that a detour may have to climb.
        let reserves = if nodes().any(|node| node.sides.len() > 4) { 6 } else { 0 };
        let detour = (settle_time + spread) * settle_times + settle_time * reserves;

        let stays =
            nodes().map(|node| node.settings.settle_time * node.settings.offer_rules.into());
        let timers = nodes().filter_map(|node| node.settings.graceful_restart);
        let restart = timers.map(|it| it.restart_time).max().unwrap_or_default();
        let resume = restart / 2 + Duration::from_secs(3);
        Bounds { hop, spread, detour, stay: stays.min().unwrap(), restart, resume, has_laterals }
    }
}
