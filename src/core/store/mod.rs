//! The containers that keep a large table small: dense prefix ids, sets of them, and interning.

mod id_set;
mod intern;
mod lanes;
mod prefixes;

pub use id_set::{Backlog, IdQueue, IdSet};
pub use intern::{Interned, Interner};
pub use lanes::Lanes;
pub use prefixes::{PerPrefix, PrefixId, PrefixQueue, PrefixSet, Prefixes, hash_prefix};
