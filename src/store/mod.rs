//! The containers that keep a large table small: dense prefix ids, sets of them, and interning.

mod intern;
mod lanes;
mod prefix_set;
mod prefixes;

pub use intern::{Interned, Interner};
pub use lanes::Lanes;
pub use prefix_set::{PrefixQueue, PrefixSet};
pub use prefixes::{PerPrefix, PrefixId, Prefixes};
