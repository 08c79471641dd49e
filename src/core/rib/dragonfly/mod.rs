//! Dragonfly+: which paths a spine with global links uses, and for which packets.
//!
//! ```text
//!  group A ──────── direct ────────► group C      A's main table has both ways. B and C look the
//!     └──► group B ──────────────────┘            packet up among their minimal paths only.
//! ```
//!
//! A path is *local* if it stays in our group, *direct* if it takes one global link, and
//! *non-minimal* if it takes two. A spine offers on its global links only what its table of minimal
//! paths holds, and marks the direct ones, which are non-minimal to whoever hears of them. A marked
//! path never enters that table. So only the first spine chooses, and no packet takes a third
//! global hop.
//!
//! `global_paths`, beside this module, chooses among paths. `table` keeps the minimal routes, and
//! `offers` what is advertised.

mod offers;
mod table;

pub(super) use self::offers::{GlobalOffers, suppression};
pub(super) use self::table::{Caution, MinimalTable};
