//! A plan as the cables that each flow crosses, which is how two plans are compared.

use std::collections::BTreeMap;

use super::cabling::Cabling;
use super::coloring::{CableId, FULL, Level, level};
use crate::model::{End, Exits, PlannedFlow};

/// As [`Cabling::follow`] gives it.
type Way = [Option<CableId>; 4];

const UNPLANNED: Way = [None; 4];

pub struct Ways<'a> {
    cabling: &'a Cabling<'a>,
    flows: &'a [PlannedFlow],
    /// One for each flow.
    ways: Vec<Way>,
}

impl<'a> Ways<'a> {
    pub fn new(cabling: &'a Cabling<'a>, flows: &'a [PlannedFlow], exits: &Exits) -> Self {
        let ways = flows.iter().map(|it| cabling.follow(exits, it.from_leaf, it.to)).collect();
        Ways { cabling, flows, ways }
    }

    /// Whether the same flows have a whole way here as in `other`, over cables that work.
    pub fn can_stand_in_for(&self, other: &Ways) -> bool {
        let works = |cable: Option<CableId>| cable.is_some_and(|it| self.cabling.is_usable[it]);
        self.ways.iter().zip(&other.ways).all(|(own, theirs)| own.map(works) == theirs.map(works))
    }

    pub fn without_those_unplanned_in(&self, other: &Ways) -> Self {
        let pairs = self.ways.iter().zip(&other.ways);
        let ways =
            pairs.map(|(&own, &theirs)| if theirs == UNPLANNED { theirs } else { own }).collect();
        Ways { ways, ..*self }
    }

    /// The level of each job's fullest cable, the highest first. So the better plan compares as less.
    pub fn job_levels(&self) -> Vec<Level> {
        let mut loads = vec![0; self.cabling.speeds.len()];
        self.crossings().for_each(|(flow, cable)| loads[cable] += flow.megabits);
        let mut by_job = BTreeMap::new();
        for (flow, cable) in self.crossings() {
            let highest = by_job.entry(flow.job).or_insert(FULL);
            *highest = level(loads[cable], self.cabling.speeds[cable]).max(*highest);
        }
        let mut levels = Vec::from_iter(by_job.into_values());
        levels.sort_by(|a, b| b.cmp(a));
        levels
    }

    pub fn highest_level(&self) -> Level {
        self.job_levels().first().copied().unwrap_or(FULL)
    }

    pub fn moved_from(&self, old: &Ways) -> usize {
        let pairs = self.ways.iter().zip(&old.ways);
        pairs.filter(|(new, old)| new != old && ![new, old].contains(&&&UNPLANNED)).count()
    }

    pub fn unplanned(&self) -> usize {
        self.ways.iter().filter(|&&way| way == UNPLANNED).count()
    }

    pub fn exits(&self) -> Exits {
        let exit = |(flow, cable): (&PlannedFlow, CableId)| {
            let End { node, port } = self.cabling.start(cable);
            self.cabling.needs_exit(cable).then_some(((node, flow.to), port))
        };
        self.crossings().filter_map(exit).collect()
    }

    fn crossings(&self) -> impl Iterator<Item = (&PlannedFlow, CableId)> {
        let pairs = self.flows.iter().zip(&self.ways);
        pairs.flat_map(|(flow, way)| way.iter().flatten().map(move |&cable| (flow, cable)))
    }
}
