//! The intent's steering keys, as the daemon reads them, and the worst cases of pinned paths.

use fabric_gen::output::speaker_config;

use crate::{Desk, SMALL, assert_has, plan};

#[test]
fn the_choices_reach_every_switch_or_are_refused() {
    let intent = format!(
        "{SMALL}speed: 400G\nweighted_ecmp: true\ncapacity_floor: true\nadaptive_weights: true\n"
    );
    let config = speaker_config(&plan(&intent), 5).unwrap();
    assert!(config.steering.weighted_ecmp && config.steering.adaptive_interval.is_some());
    assert_eq!(config.steering.capacity_floor.percent, Some(50));
    assert_eq!(config.neighbors[0].bandwidth.unwrap().to_string(), "400G");
    for (line, complaint) in [
        ("daemon: bird", ":5: leaf1 runs bird, and `weighted_ecmp` needs fabricbgpd"),
        ("resilient_hashing: true", ":7: choose one"),
        ("pinned_paths: destination", ":8: pinned paths need `hosts`"),
    ] {
        assert_has(Desk::new().build(&format!("{intent}{line}")).unwrap_err(), complaint);
    }
}

#[test]
fn a_floor_reads_as_people_type_it() {
    let intent = |floor: &str| format!("{SMALL}capacity_floor: {floor}");
    for (typed, next_hops, percent) in [
        ("false", None, None),
        ("{percent: 75}", None, Some(75)),
        ("{percent: 75 %, next_hops: 2}", Some(2), Some(75)),
        ("{next_hops: 2}", Some(2), None),
    ] {
        let floor = speaker_config(&plan(&intent(typed)), 5).unwrap().steering.capacity_floor;
        assert_eq!((floor.next_hops, floor.percent), (next_hops, percent), "{typed}");
    }
    for (typed, complaint) in
        [("{percent: 0.5}", "whole percentage from 1 to 100"), ("{next_hops: 0}", "from 1 to 1024")]
    {
        assert_has(Desk::new().build(&intent(typed)).unwrap_err(), complaint);
    }
}

#[test]
fn a_floor_that_the_whole_fabric_is_below_draws_a_warning() {
    let warnings = |links: u32| {
        let leaves = format!("leaves: {{count: 2, links: {links}}}");
        plan(&format!("{{name: a, spines: 2, {leaves}, capacity_floor: {{next_hops: 2}}}}"))
            .warnings
    };
    assert_has(warnings(1).concat(), "spine1 and 1 more: is below `capacity_floor`");
    assert!(warnings(2).is_empty());
}

#[test]
fn each_pair_of_source_and_destination_groups_has_its_own_spine() {
    let fabric = plan(
        "{name: a, spines: 4, leaves: 2, hosts: 2, families: ipv4, pinned_paths: source-destination}",
    );
    let pins = speaker_config(&fabric, 0).unwrap().steering.pins;
    assert_eq!(
        pins.iter().map(|entry| format!("{:?} {:?}", entry.from, entry.via)).collect::<Vec<_>>(),
        [
            r#"[10.64.0.2/32] {10.64.1.2/32: {"up1"}, 10.64.1.3/32: {"up2"}}"#,
            r#"[10.64.0.3/32] {10.64.1.2/32: {"up3"}, 10.64.1.3/32: {"up4"}}"#,
        ]
    );
}

#[test]
fn uplinks_too_few_for_two_groups_are_all_used() {
    let fabric =
        plan("{name: a, spines: 3, leaves: 2, hosts: 3, pinned_paths: source-destination}");
    let pins = speaker_config(&fabric, 0).unwrap().steering.pins;
    let used = pins.iter().flat_map(|entry| entry.via.values().flatten());
    assert_eq!(used.collect::<std::collections::BTreeSet<_>>().len(), 3);
}

#[test]
fn the_report_gives_the_known_worst_cases() {
    for (shape, by_destination, by_both) in [
        ("hosts: 3, spines: 9, leaves: 7", 3, 1),
        ("hosts: 4, spines: 4, leaves: 8", 4, 2),
        ("hosts: 16, spines: 16, leaves: 32", 16, 4),
        ("hosts: 32, spines: 32, leaves: 64", 32, 7),
        ("hosts: 2, spines: 4, leaves: 2, pods: 5, superspines: 4", 2, 1),
    ] {
        let desk = Desk::built(&format!(
            "{{name: a, families: ipv4, pinned_paths: destination, {shape}}}"
        ));
        let report = desk.read("report.html");
        assert_has(
            &report,
            &format!("<th>destination (chosen)</th><td class=\"n\">{by_destination}<"),
        );
        assert_has(&report, &format!("<th>source-destination</th><td class=\"n\">{by_both}<"));
    }
}
