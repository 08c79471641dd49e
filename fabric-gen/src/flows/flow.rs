//! One flow between two hosts.

/// Enough for all-to-all among 2,048 GPUs on two planes.
pub const MAX_FLOWS: usize = 10_000_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Flow {
    pub from: u32,
    pub to: u32,
    /// Tells flows between the same two hosts apart, as their source ports would.
    pub serial: u32,
    /// The most that it sends. Without one, it takes all that it can get.
    pub gigabits: Option<f32>,
}

impl Flow {
    pub fn new(from: usize, to: usize) -> Flow {
        Flow { from: from as u32, to: to as u32, serial: 0, gigabits: None }
    }
}

/// Each host port to the next, and the last to the first.
pub fn ring(hosts: &[usize]) -> impl Iterator<Item = Flow> {
    hosts.iter().zip(hosts.iter().cycle().skip(1)).map(|(&from, &to)| Flow::new(from, to))
}
