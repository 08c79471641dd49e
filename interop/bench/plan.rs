//! What is measured, and what each figure has to reach.

use support::{Daemon, Release};

use crate::failure::{Cut, Failure};
use crate::stage::{Flavor, Packing};
use crate::table::Table;
use crate::{dragonfly, elephants, fabric, fpm, overlay, planned, wide};

/// One figure. For all of them, less is better.
#[derive(Clone, Debug, serde::Serialize)]
pub struct Measure {
    pub id: String,
    pub title: String,
    pub unit: &'static str,
    /// How many times less than the best peer's our figure is to be.
    pub goal: Option<f64>,
}

/// Who takes part.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Field {
    /// The headline work, for which all daemons always run.
    Everybody,
    /// The peers run only if asked.
    PeersOnRequest,
    /// Only this peer can do the same work.
    Beside(Daemon),
    OursAlone,
    /// A bare program, beside which a headline figure is read.
    Floor,
}

/// Takes so many samples of each of its measures from a daemon.
type Run = Box<dyn Fn(Daemon, usize) -> Vec<Vec<f64>>>;

pub struct Work {
    pub name: String,
    pub field: Field,
    /// Further samples come from the same network, and so cost little.
    pub repeats_cheaply: bool,
    pub measures: Vec<Measure>,
    pub run: Run,
}

fn measure(id: &str, title: &str, unit: &'static str) -> Measure {
    Measure { id: id.into(), title: title.into(), unit, goal: None }
}

fn goal(id: &str, title: &str, unit: &'static str, goal: f64) -> Measure {
    Measure { goal: Some(goal), ..measure(id, title, unit) }
}

/// Work that builds its network anew for each sample.
fn fresh<const N: usize>(
    name: &str,
    field: Field,
    measures: [Measure; N],
    run: impl Fn(Daemon) -> [f64; N] + 'static,
) -> Work {
    let run = Box::new(move |daemon, samples| (0..samples).map(|_| run(daemon).to_vec()).collect());
    Work { name: name.into(), field, repeats_cheaply: false, measures: measures.into(), run }
}

fn failure(field: Field, loss: Measure, failure: Failure) -> Work {
    let name = loss.id.clone();
    let back = measure(
        &format!("{name}-return"),
        &format!("{} when the link returns", loss.title),
        "packets",
    );
    let run = Box::new(move |daemon, cuts| {
        failure.measure(daemon, cuts).into_iter().map(Vec::from).collect()
    });
    Work { name, field, repeats_cheaply: true, measures: vec![loss, back], run }
}

const TABLE_FIGURES: [(&str, &str, &str); 4] = [
    ("C", "Table load: time", "ms"),
    ("D", "Table load: CPU", "ms"),
    ("E", "Table load: memory", "MB"),
    ("F", "Neighbor loss: repair", "ms"),
];

fn table_variant(name: &str, how: &str, table: Table) -> Work {
    let measures = TABLE_FIGURES.map(|(letter, title, unit)| {
        measure(&format!("{letter}-{name}"), &format!("{title}, {how}"), unit)
    });
    fresh(&format!("C-{name}"), Field::PeersOnRequest, measures, move |daemon| {
        table.measure(daemon)
    })
}

pub const BARE_WRITER: &str = "bare";
/// The far failures that differ only in their number of origins.
pub const BY_ORIGINS: [&str; 3] = ["B", "B-origins", "B-2000"];

fn floor_of(id: &str) -> String {
    format!("{id}-floor")
}

pub fn works() -> Vec<Work> {
    let mut works = headlines();
    works.extend(variants());
    works.extend(scale());
    works.extend(steering());
    works.extend(chips());
    works.extend(overlays());
    works.extend(relays());
    works.extend(planned_paths());
    works.push(global_links());
    works
}

fn headlines() -> Vec<Work> {
    let all = Field::Everybody;
    let table = [
        goal("C", "Table load, 8 x 100,000 prefixes: time", "ms", 2.5),
        goal("D", "Table load: CPU", "ms", 3.0),
        goal("E", "Table load: memory", "MB", 2.0),
        goal("F", "Neighbor loss, 100,000 prefixes: repair", "ms", 100.0),
    ];
    let fabric = [
        goal("G", "Cold start of a 4x16 fabric", "ms", 2.0),
        goal("H-count", "One withdrawal across a 4x16 fabric", "UPDATEs", 1.0),
        goal("H", "One withdrawal, from the first UPDATE to the last", "ms", 1.0),
        goal("idle", "Idle router in a 4x16 fabric: CPU", "ms a minute", 1.0),
    ];
    let bare = [measure(BARE_WRITER, "Table load by a bare netlink writer", "ms")];
    let border = [
        goal("C-border", "Border table, 2 x 300,000 distinct paths: time", "ms", 3.0),
        goal("D-border", "Border table: CPU", "ms", 3.0),
        goal("E-border", "Border table: memory", "MB", 1.5),
        measure("F-border", "Border table, neighbor loss: repair", "ms"),
    ];
    let mut works = far_failures();
    works.extend([
        fresh(BARE_WRITER, Field::Floor, bare, |_| [Table::USUAL.bare_writer()]),
        fresh("C", all, table, |daemon| Table::USUAL.measure(daemon)),
        fresh("C-border", all, border, |daemon| Table::BORDER.measure(daemon)),
        fresh("G", all, fabric, fabric::start_and_withdraw),
    ]);
    works
}

fn far_failures() -> Vec<Work> {
    let many = Failure { origins: 200, ..Failure::LARGE };
    let (leaf, spine) = (Cut::LeafUplink, Cut::SpineUplink);
    let largest = Failure { prefixes: 100_000, origins: 20_000, ..many };
    let rows = [
        ("A", "1,000 prefixes", 10.0, Failure::SMALL),
        (BY_ORIGINS[0], "20,000 prefixes of 1 origin", 100.0, Failure::LARGE),
        (BY_ORIGINS[1], "20,000 prefixes of 200 origins", 100.0, many),
        (
            BY_ORIGINS[2],
            "20,000 prefixes of 2,000 origins",
            100.0,
            Failure { origins: 2000, ..many },
        ),
        ("B-tiers-leaf", "three tiers, a leaf's uplink", 75.0, Failure { cut: leaf, ..many }),
        ("B-tiers-spine", "three tiers, a spine's uplink", 75.0, Failure { cut: spine, ..many }),
        ("B-ipv6", "in IPv6", 50.0, Failure { flavor: Flavor::Ipv6, ..many }),
        ("B-100000", "100,000 prefixes of 20,000 origins", 100.0, largest),
    ];
    let mut works = Vec::new();
    for (id, what, times, kind) in rows {
        let loss = goal(id, &format!("Far failure, {what}: loss"), "ms", times);
        works.push(failure(Field::Everybody, loss, kind));
        // A bare program knows no origins.
        if !BY_ORIGINS[1..].contains(&id) {
            let floor = measure(&floor_of(id), &format!("Far failure, {what}: the floor"), "ms");
            works.push(fresh(
                &floor_of(id),
                Field::Floor,
                [floor],
                move |_| [kind.measure_floor()],
            ));
        }
    }
    works
}

fn variants() -> Vec<Work> {
    let variant = |id: &str, title: &str, kind| {
        failure(Field::PeersOnRequest, measure(id, title, "ms"), kind)
    };
    let mut works = Vec::new();
    for (name, how, flavor) in [
        ("ipv6", "in IPv6", Flavor::Ipv6),
        ("unnumbered", "on unnumbered links", Flavor::Unnumbered),
    ] {
        let (id, title) =
            (format!("A-{name}"), format!("Far failure, 1,000 prefixes, {how}: loss"));
        works.push(variant(&id, &title, Failure { flavor, ..Failure::SMALL }));
        works.push(table_variant(name, how, Table { flavor, ..Table::USUAL }));
    }
    let packing = Packing { per_update: 1, ..Table::USUAL.packing };
    works.extend([
        variant(
            "A-churn",
            "Far failure, 1,000 prefixes, while 10,000 others flap: loss",
            Failure { churn: true, ..Failure::SMALL },
        ),
        variant(
            "B-unnumbered",
            "Far failure, 20,000 prefixes, on unnumbered links: loss",
            Failure { flavor: Flavor::Unnumbered, origins: 200, ..Failure::LARGE },
        ),
        table_variant("unpacked", "with one prefix an UPDATE", Table { packing, ..Table::USUAL }),
    ]);
    works
}

fn scale() -> Vec<Work> {
    let mut works = vec![table_variant(
        "million",
        "with 8 x 1,000,000 prefixes",
        Table { prefixes: 1_000_000, ..Table::USUAL },
    )];
    works.extend([51, 512].map(|neighbors| {
        let name = format!("spine-{neighbors}");
        let title = format!("{neighbors} neighbors exchange 10 prefixes each");
        let measures = [("CPU", "ms"), ("memory", "MB")].map(|(what, unit)| {
            measure(&format!("{name}-{}", what.to_lowercase()), &format!("{title}: {what}"), unit)
        });
        fresh(&name, Field::PeersOnRequest, measures, move |daemon| {
            wide::reflect(daemon, neighbors)
        })
    }));
    let links = [
        measure("links-start", "512 unnumbered links with BFD: cold start", "ms"),
        measure("links-cpu", "512 unnumbered links with BFD: CPU when idle", "% of a core"),
        measure("links-flaps", "512 unnumbered links with BFD: flaps", "sessions"),
    ];
    let detours = [
        measure("detours-cut", "4x64 fabric, a link fails", "UPDATEs"),
        measure("detours-cut-cpu", "4x64 fabric, a link fails: CPU of all 68", "ms"),
        measure("detours-spine", "4x64 fabric, a spine starts again", "UPDATEs"),
        measure(
            "detours-spine-up",
            "4x64 fabric, a spine starts again: detours sent to it",
            "UPDATEs",
        ),
        measure("detours-spine-cpu", "4x64 fabric, a spine starts again: CPU of all 68", "ms"),
    ];
    works.push(fresh("links", Field::OursAlone, links, |_| wide::many_links()));
    works.push(fresh("detours", Field::OursAlone, detours, fabric::detours));
    works
}

fn steering() -> [Work; 2] {
    let slowest = ["even", "pinned", "adaptive"].map(|how| {
        measure(
            &format!("elephants-{how}"),
            &format!("Four elephants, {how}: the slowest"),
            "ms a MB",
        )
    });
    let incast = [
        measure("incast-even", "Incast, even: all flows together", "ms a MB"),
        measure("incast-adaptive", "Incast, adaptive: all flows together", "ms a MB"),
        measure("incast-changes", "Incast, adaptive: in its last second", "weight changes"),
    ];
    let work = |name: &str, measures: [Measure; 3], run: fn() -> Vec<Vec<f64>>| Work {
        name: name.into(),
        field: Field::OursAlone,
        repeats_cheaply: false,
        measures: measures.into(),
        run: Box::new(move |_, _| run()),
    };
    [work("elephants", slowest, elephants::colliding), work("incast", incast, elephants::incast)]
}

fn chips() -> [Work; 2] {
    [("groups", Release::WithGroups), ("inline", Release::WithoutGroups)].map(|(how, release)| {
        let measures = std::array::from_fn(|index| {
            let ((id, event), unit) = (fpm::EVENTS[index / 2], ["messages", "kB"][index % 2]);
            measure(&format!("fpm-{how}-{id}-{unit}"), &format!("FPM, {how}: {event}"), unit)
        });
        fresh(&format!("fpm-{how}"), Field::Beside(Daemon::FRR10), measures, move |daemon| {
            fpm::measure(daemon, release)
        })
    })
}

pub fn needs_vrfs(work: &Work) -> bool {
    work.name.starts_with("tenants")
}

fn overlays() -> [Work; 3] {
    let start =
        |how: &str| format!("16 spines, 20,000 prefixes, {how}: what a leaf receives at the start");
    let reflection = [
        measure("reflection-none", &start("no reflectors"), "kB"),
        measure("reflection-two", &start("2 reflectors"), "kB"),
        measure("reflection-bare", &start("2 reflectors without ADD-PATH"), "kB"),
        measure("reflection-cut", "The same, four far links fail: from the reflectors", "UPDATEs"),
    ];
    let load = [
        goal("tenants-cpu", "100 tenants of 1,000 routes: CPU", "ms", 3.0),
        goal("tenants-memory", "100 tenants of 1,000 routes: memory", "MB", 3.0),
    ];
    let cut = [
        measure("tenants-cut-1", "A far link fails, 1 tenant", "kernel operations"),
        measure("tenants-cut-100", "A far link fails, 100 tenants", "kernel operations"),
    ];
    [
        fresh("reflection", Field::OursAlone, reflection, |_| overlay::reflection()),
        fresh("tenants", Field::Beside(Daemon::FRR10), load, overlay::tenants),
        fresh("tenants-cut", Field::OursAlone, cut, |_| overlay::far_failure()),
    ]
}

/// Each first figure is to be so many times less than the second.
pub const GAINS: [(&str, &str, f64); 8] = [
    ("reflection-two", "reflection-none", 6.0),
    ("reflection-bare", "reflection-none", 6.0),
    ("relay", "relay-none", 5.0),
    ("relay-tiers", "relay-tiers-none", 5.0),
    ("planned-intact", "planned-even", 2.5),
    ("next-spread", "next-minimal", 1.8),
    ("next-adaptive", "next-minimal", 1.8),
    ("uniform-adaptive", "uniform-minimal", 0.9),
];

fn relays() -> Vec<Work> {
    let mut works = Vec::new();
    for (name, tiers, cut) in
        [("relay", "two", Cut::TwoTiers), ("relay-tiers", "three", Cut::LeafUplink)]
    {
        for (suffix, how, relays) in
            [("-none", "no relay", &[][..]), ("", "2 relays", &["leaf2", "leaf6"])]
        {
            let title =
                format!("Far failure under FRR 10, {tiers} tiers, 20,000 prefixes, {how}: loss");
            let kind = Failure { cut, origins: 200, under_frr: Some(relays), ..Failure::LARGE };
            works.push(failure(
                Field::OursAlone,
                measure(&format!("{name}{suffix}"), &title, "ms"),
                kind,
            ));
        }
    }
    works
}

fn planned_paths() -> [Work; 2] {
    let slowest = [("even", "ECMP"), ("intact", "planned"), ("cut", "planned round a dead link")]
        .map(|(id, how)| {
            measure(
                &format!("planned-{id}"),
                &format!("A ring of 16 flows, {how}: the slowest"),
                "ms a MB",
            )
        });
    let time = [
        measure("planner", "16,384 flows in three tiers: from the intent to the plan", "ms"),
        measure("planner-cut", "The same, planned again round 64 dead links", "ms"),
    ];
    let flows = Work {
        name: "planned".into(),
        field: Field::OursAlone,
        repeats_cheaply: false,
        measures: slowest.into(),
        run: Box::new(|_, _| planned::flows()),
    };
    [flows, fresh("planner", Field::OursAlone, time, |_| planned::large())]
}

fn global_links() -> Work {
    let of = |(pattern, words): (&str, &str)| {
        dragonfly::ROUTINGS.map(|routing| {
            measure(
                &format!("{pattern}-{routing}"),
                &format!("5 groups, {words}, {routing}: all flows"),
                "ms a GB",
            )
        })
    };
    Work {
        name: "dragonfly".into(),
        field: Field::OursAlone,
        repeats_cheaply: false,
        measures: [("next", "each to the next"), ("uniform", "each to all")]
            .into_iter()
            .flat_map(of)
            .collect(),
        run: Box::new(|_, _| dragonfly::flows()),
    }
}
