//! Runs jobs that mostly wait, such as commands on switches, a given number at a time.

use rayon::ThreadPoolBuilder;
use rayon::prelude::*;

/// The results of `job(0)` to `job(count - 1)`, in that order.
pub fn map<T: Send>(
    count: usize,
    at_once: usize,
    job: impl Fn(usize) -> T + Send + Sync,
) -> Vec<T> {
    let pool = ThreadPoolBuilder::new().num_threads(at_once.min(count).max(1)).build();
    pool.expect("threads can be started")
        .install(|| (0..count).into_par_iter().with_max_len(1).map(job).collect())
}
