//! The figures of one run, and what they come to.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;

use crate::plan::{BARE_WRITER, BY_ORIGINS, GAINS, Measure};

pub const OURS: &str = "fabricbgpd";
/// Another build of it, which is compared with ours but is no peer.
pub const BASELINE: &str = "baseline";

/// Loading the table may take this many times as long as the bare writer.
pub const BARE_WRITER_GOAL: f64 = 1.5;
/// The slowest of the far failures that differ in their origins, over the quickest.
pub const ORIGINS_GOAL: f64 = 1.5;
/// Steering is to make the slowest elephant this many times as fast.
pub const STEERING_GOAL: f64 = 1.5;

#[derive(Serialize)]
pub struct Results {
    pub command: String,
    pub machine: String,
    /// In the order of the columns, ours first.
    pub daemons: Vec<Contender>,
    pub rows: Vec<Row>,
    /// The work that a daemon did not get through.
    pub failures: Vec<String>,
}

#[derive(Serialize)]
pub struct Contender {
    pub name: String,
    /// With its version.
    pub title: String,
    /// That of a leaf with two uplinks.
    pub config: String,
}

#[derive(Serialize)]
pub struct Row {
    #[serde(flatten)]
    pub measure: Measure,
    pub figures: BTreeMap<String, Figure>,
}

#[derive(Serialize)]
pub struct Figure {
    pub median: f64,
    /// Sorted.
    pub samples: Vec<f64>,
}

impl Figure {
    pub fn new(mut samples: Vec<f64>) -> Figure {
        samples.sort_by(f64::total_cmp);
        let middle = |index: usize| samples[index / 2];
        Figure { median: middle(samples.len() - 1).midpoint(middle(samples.len())), samples }
    }
}

impl Row {
    pub fn median(&self, daemon: &str) -> Option<f64> {
        self.figures.get(daemon).map(|figure| figure.median)
    }

    /// The best peer's figure over ours.
    pub fn ratio(&self) -> Option<f64> {
        let peers = self.figures.iter().filter(|(name, _)| *name != OURS && *name != BASELINE);
        let best = peers.map(|(_, figure)| figure.median).min_by(f64::total_cmp)?;
        Some(best / self.median(OURS)?).filter(|ratio| ratio.is_finite())
    }

    /// Our figure over the baseline's.
    pub fn over_baseline(&self) -> Option<f64> {
        Some(self.median(OURS)? / self.median(BASELINE)?).filter(|ratio| ratio.is_finite())
    }

    pub fn misses_goal(&self) -> bool {
        self.ratio().zip(self.measure.goal).is_some_and(|(ratio, goal)| ratio < goal)
    }
}

impl Results {
    pub fn ours(&self, id: &str) -> Option<f64> {
        self.rows.iter().find(|row| row.measure.id == id)?.median(OURS)
    }

    /// Our time to load the table, over the bare writer's time.
    pub fn over_bare_writer(&self) -> Option<f64> {
        Some(self.ours("C")? / self.ours(BARE_WRITER)?)
    }

    pub fn spread_by_origins(&self) -> Option<f64> {
        let mut losses = BY_ORIGINS.iter().map(|id| self.ours(id)).collect::<Option<Vec<_>>>()?;
        losses.sort_by(f64::total_cmp);
        Some(losses.last()? / losses[0])
    }

    /// How many times as fast the slowest elephant is as under even ECMP: pinned, and adaptive.
    pub fn steering_gains(&self) -> Option<[f64; 2]> {
        let gain = |id| Some(self.ours("elephants-even")? / self.ours(id)?);
        Some([gain("elephants-pinned")?, gain("elephants-adaptive")?])
    }

    /// Of [`GAINS`], those that were measured: the row, its gain and its goal.
    pub fn gains(&self) -> impl Iterator<Item = (&Row, f64, f64)> {
        GAINS.into_iter().filter_map(|(id, twin, goal)| {
            let row = self.rows.iter().find(|row| row.measure.id == id)?;
            Some((row, self.ours(twin)? / self.ours(id)?, goal))
        })
    }

    pub fn meets_goals(&self) -> bool {
        let unjudged = |row: &Row| row.measure.goal.is_some() && row.ratio().is_none();
        let has_peers = self.daemons.iter().any(|it| it.name != OURS && it.name != BASELINE);
        !self.rows.iter().any(|row| row.misses_goal() || has_peers && unjudged(row))
            && self.over_bare_writer().is_none_or(|ratio| ratio <= BARE_WRITER_GOAL)
            && self.spread_by_origins().is_none_or(|ratio| ratio <= ORIGINS_GOAL)
            && self.steering_gains().into_iter().flatten().all(|gain| gain >= STEERING_GOAL)
            && self.gains().all(|(_, gain, goal)| gain >= goal)
            && !self.failures.iter().any(|failure| failure.starts_with(OURS))
    }
}

pub fn millis(span: Duration) -> f64 {
    span.as_secs_f64() * 1e3
}

/// Two or three significant digits, with thousands set off.
pub fn rounded(value: f64) -> String {
    match value {
        _ if value >= 1000.0 => {
            let whole = value.round() as u64;
            format!("{},{:03}", rounded((whole / 1000) as f64), whole % 1000)
        }
        _ if value >= 10.0 || value.fract() == 0.0 => format!("{value:.0}"),
        _ if value >= 1.0 => format!("{value:.1}"),
        _ => format!("{value:.2}"),
    }
}
