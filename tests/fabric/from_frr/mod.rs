//! Moving over from FRR.

mod cut_over;
mod import;
mod mixed;
mod settings;

use support::*;
