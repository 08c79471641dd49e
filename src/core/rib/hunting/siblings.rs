//! Which of an uplink's downlinks offer it a detour.
//!
//! A spine that has lost a leaf needs a few ways round, and not one from each of 500 other leaves.
//! They cannot confer, but each sees its *siblings* in the spine's routes, as the second AS of the
//! path. All sort them in the same way, and the first four offer a detour. The others are
//! *reserves*, which step in, ever more at a time, only while the spine still has no route.

use hashbrown::HashMap;

use crate::rib::path::Path;
use crate::types::{Asn, Role};

/// How many offer a detour without waiting for the others. Each wave of reserves makes it as many
/// times more.
const FIRST_WAVE: usize = 4;
const LAST_WAVE: u32 = 4;

/// What one uplink's paths show.
#[derive(Default)]
pub(super) struct Siblings {
    /// The siblings that come before us, each with how many paths show it.
    before_us: HashMap<Asn, usize>,
    undrained_paths: usize,
}

impl Siblings {
    /// The uplink has replaced its path `old` by `new`.
    pub fn count(&mut self, own: Asn, old: Option<&Path>, new: Option<&Path>) {
        let [old, new] = [old, new].map(|path| path.filter(|it| it.role() == Some(Role::Uplink)));
        let undrained = |path: Option<&Path>| usize::from(path.is_some_and(|it| !it.is_drained()));
        self.undrained_paths = self.undrained_paths + undrained(new) - undrained(old);

        let [old, new] = [old, new].map(|path| path.and_then(|path| sibling_before(own, path)));
        if old == new {
            return;
        }
        if let Some(sibling) = new {
            *self.before_us.entry(sibling).or_default() += 1;
        }
        if let Some(sibling) = old
            && let Some(paths) = self.before_us.get_mut(&sibling)
        {
            *paths -= 1;
            if *paths == 0 {
                self.before_us.remove(&sibling);
            }
        }
    }

    /// We have another ASN, and so another place among them.
    pub fn forget(&mut self) {
        self.before_us.clear();
    }

    /// Whether the uplink is not drained as a whole.
    pub fn is_uplink_in_service(&self) -> bool {
        self.undrained_paths > 0
    }

    /// 0 for the first, which is no reserve.
    pub fn our_wave(&self) -> u32 {
        self.before_us.len().max(1).ilog(FIRST_WAVE).min(LAST_WAVE)
    }
}

fn sibling_before(own: Asn, path: &Path) -> Option<Asn> {
    let uplink = path.sender.as_ref()?.asn;
    let sibling = path.received.as_path.asns().find(|&asn| asn != uplink)?;
    (place(sibling, uplink) < place(own, uplink)).then_some(sibling)
}

/// Each uplink has its own order, so that the same leaves do not carry all detours. Every release
/// has to agree on it.
fn place(asn: Asn, uplink: Asn) -> u64 {
    const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
    let mixed = (u64::from(asn.0) << 32 | u64::from(uplink.0)).wrapping_mul(GOLDEN_RATIO);
    (mixed ^ mixed >> 32).wrapping_mul(GOLDEN_RATIO)
}
