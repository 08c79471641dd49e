//! The choices that steer traffic other than by even ECMP. They hold for all switches alike.

use fabricbgpd::yaml::{At, ShortOr};

use super::{Checked, Planner};
use crate::model::{CapacityFloor, Daemon, Scheme, Steering};
use crate::{intent, pins, planned};

impl Planner<'_> {
    pub(super) fn add_steering(&mut self) -> Checked<()> {
        let intent = self.intent;
        let on = |key: Option<At<bool>>| key.filter(|on| **on);
        let [weighted, resilient, adaptive] =
            [intent.weighted_ecmp, intent.resilient_hashing, intent.adaptive_weights].map(on);
        let floor = intent.capacity_floor.as_ref().map_or(Ok(None), capacity_floor)?;
        let chosen = [
            ("weighted_ecmp", weighted.map(|it| it.line)),
            ("resilient_hashing", resilient.map(|it| it.line)),
            ("adaptive_weights", adaptive.map(|it| it.line)),
            ("capacity_floor", floor.map(|it| it.line)),
            ("pinned_paths", intent.pinned_paths.as_ref().map(|it| it.line)),
        ];
        for (key, line) in chosen.into_iter().filter_map(|(key, line)| Some((key, line?))) {
            let can = |daemon| {
                daemon == Daemon::Fabricbgpd || (daemon, key) == (Daemon::Frr, "weighted_ecmp")
            };
            if let Some(node) = self.fabric.switches().find(|it| !can(it.daemon)) {
                let cause =
                    format!("{} runs {}, and `{key}` needs fabricbgpd", node.name, node.daemon);
                return Err(At { value: (), line }.problem(cause));
            }
        }
        let frr = self.fabric.switches().find(|it| it.daemon == Daemon::Frr && weighted.is_some());
        if let Some((node, scaled)) = frr.zip(intent.scaled_weights.filter(|scaled| !**scaled)) {
            return Err(
                scaled.problem(format!("{} runs frr, which garbles true bandwidths", node.name))
            );
        }
        self.fabric.scaled_weights = intent.scaled_weights.map_or(frr.is_some(), |scaled| *scaled);
        if let Some(adaptive) = resilient.and(adaptive) {
            return Err(adaptive.problem("choose one of adaptive_weights and resilient_hashing"));
        }
        let pinned_paths = intent.pinned_paths.as_ref().map(|pinned| {
            let checked = match &pinned.value {
                ShortOr::Short(scheme) => pins::check_hosts(&self.fabric).map(|()| scheme.0),
                ShortOr::Full(intent::PlannedPaths { flows: None, jobs: None }) => {
                    Err("name the `flows` or the `jobs` to plan".into())
                }
                ShortOr::Full(_) => planned::check(&self.fabric).map(|()| Scheme::Planned),
            };
            checked.map_err(|need| pinned.problem(need))
        });
        self.fabric.steering = Steering {
            weighted_ecmp: weighted.is_some(),
            resilient_hashing: resilient.is_some(),
            adaptive_weights: adaptive.is_some(),
            capacity_floor: floor.map(|floor| floor.value),
            pinned_paths: pinned_paths.transpose()?,
            dragonfly: intent
                .dragonfly
                .as_ref()
                .map(|it| it.routing.map(|word| word.0).unwrap_or_default()),
        };
        Ok(())
    }
}

fn capacity_floor(
    written: &At<ShortOr<bool, intent::CapacityFloor>>,
) -> Checked<Option<At<CapacityFloor>>> {
    let value = match written.value {
        ShortOr::Short(false) => return Ok(None),
        ShortOr::Short(true)
        | ShortOr::Full(intent::CapacityFloor { next_hops: None, percent: None }) => {
            CapacityFloor::HALF
        }
        ShortOr::Full(intent::CapacityFloor { next_hops: Some(0 | 1025..), .. }) => {
            return Err(written.problem("next_hops must be from 1 to 1024"));
        }
        ShortOr::Full(intent::CapacityFloor { next_hops, percent }) => {
            CapacityFloor { next_hops, percent: percent.map(|percent| percent.0) }
        }
    };
    Ok(Some(At { value, line: written.line }))
}
