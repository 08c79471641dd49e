//! What `simulate` found, as JSON and as a table.

use std::collections::BTreeMap;
use std::fmt;

use fabric_core::simulator::Activity;
use fabricbgpd::text::table;
use serde::Serialize;

use super::Reach;
use crate::wording::{count, some_of};

/// How many names, and how many failing cases, the text lists.
const LISTED: usize = 10;
const HEADER: [&str; 11] = [
    "FAILED",
    "RACKS CUT OFF",
    "HOSTS CUT OFF",
    "NICS LOST",
    "EXTERNALS CUT OFF",
    "UNREACHABLE",
    "LOOPS",
    "NARROWEST ECMP",
    "DETOURS",
    "UPDATES",
    "CONVERGED IN",
];

#[derive(Debug, Serialize)]
pub(super) struct Report {
    pub name: String,
    pub switches: usize,
    pub links: usize,
    pub racks: usize,
    pub hosts: usize,
    pub externals: usize,
    pub seed: u64,
    /// In every case, all that are cabled together reach each other.
    pub ok: bool,
    /// The cold start, with nothing failed.
    pub start: Case,
    pub cases: Vec<Case>,
}

#[derive(Debug, Serialize)]
pub(super) struct Case {
    failed: Vec<String>,
    /// How many cases it stands for, itself among them.
    alike: usize,
    #[serde(flatten)]
    pub reach: Reach,
    updates: u64,
    announcements: u64,
    converge_ms: f64,
}

impl Case {
    pub fn new(failed: Vec<String>, alike: usize, activity: Activity, reach: Reach) -> Case {
        let Activity { updates, announcements, time, .. } = activity;
        Case {
            failed,
            alike,
            reach,
            updates,
            announcements,
            converge_ms: time.as_micros() as f64 / 1000.0,
        }
    }

    fn title(&self) -> String {
        if self.failed.is_empty() { "none (cold start)".into() } else { self.failed.join(" + ") }
    }
}

/// One row for cases that cut off and narrow alike, named after the first, with their worst
/// figures.
fn row(cases: &[&Case]) -> [String; 11] {
    let most = |figure: fn(&Case) -> usize| {
        cases.iter().map(|case| figure(case)).max().unwrap_or(0).to_string()
    };
    let slowest = cases.iter().map(|case| case.converge_ms).fold(0.0, f64::max);
    [
        match cases.iter().map(|case| case.alike).sum::<usize>() {
            1 => cases[0].title(),
            count => format!("{} and {} alike", cases[0].title(), count - 1),
        },
        most(|case| case.reach.racks_cut_off.len()),
        most(|case| case.reach.hosts_cut_off.len()),
        most(|case| case.reach.nics_lost),
        most(|case| case.reach.externals_cut_off.len()),
        most(|case| case.reach.unreachable_pairs),
        most(|case| case.reach.loops),
        cases[0].reach.narrowest_ecmp.map_or("-".into(), |width| width.to_string()),
        most(|case| case.reach.detours),
        most(|case| case.updates as usize),
        format!("{slowest:.1} ms"),
    ]
}

/// `count` may be more than the names that were kept.
fn first_of(names: impl Iterator<Item = String>, count: usize) -> String {
    let listed = names.take(LISTED).collect::<Vec<_>>().join(", ");
    if count > LISTED { format!("{listed} and {} more", count - LISTED) } else { listed }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Report { name, switches, links, racks, hosts, externals, .. } = self;
        let size = [
            (switches, "switch"),
            (links, "link"),
            (racks, "rack"),
            (hosts, "host"),
            (externals, "external router"),
        ];
        let size = size
            .into_iter()
            .filter(|(number, _)| **number > 0)
            .map(|(number, noun)| count(*number, noun));
        writeln!(f, "{name}: {}\n", Vec::from_iter(size).join(", "))?;

        let mut alike = BTreeMap::<_, Vec<_>>::new();
        for case @ Case { reach, .. } in &self.cases {
            let cut_off = [&reach.racks_cut_off, &reach.externals_cut_off].map(Vec::len);
            let harm = (
                !reach.is_sound(),
                cut_off,
                reach.detours > 0,
                !reach.hosts_cut_off.is_empty(),
                reach.nics_lost > 0,
            );
            let key = (case.failed.len(), harm, std::cmp::Reverse(reach.narrowest_ecmp));
            alike.entry(key).or_default().push(case);
        }
        let rows = alike.values().map(|cases| row(cases));
        let rows = [HEADER.map(String::from), row(&[&self.start])].into_iter().chain(rows);
        // A fabric with no hosts, or no external routers, has no columns for them.
        let applies = |heading: &str| match heading {
            "HOSTS CUT OFF" | "NICS LOST" => *hosts > 0,
            "EXTERNALS CUT OFF" => *externals > 0,
            _ => true,
        };
        let shown = |row: [String; 11]| {
            Vec::from_iter(row.into_iter().zip(HEADER).filter(|it| applies(it.1)).map(|it| it.0))
        };
        writeln!(f, "{}", table(rows.map(shown)))?;

        if let [Case { reach, .. }] = &self.cases[..] {
            let names =
                [&reach.racks_cut_off[..], &reach.externals_cut_off, &reach.hosts_cut_off].concat();
            if !names.is_empty() {
                writeln!(f, "cut off: {}", some_of(&names, LISTED))?;
            }
        }
        let all = || [&self.start].into_iter().chain(&self.cases);
        let unsound: Vec<_> = all().filter(|case| !case.reach.is_sound()).collect();
        for case @ Case { reach, .. } in unsound.iter().take(LISTED) {
            let pairs =
                reach.unreachable.iter().map(|pair| format!("{} -> {}", pair.from, pair.to));
            writeln!(
                f,
                "{}: no path for {}",
                case.title(),
                first_of(pairs, reach.unreachable_pairs)
            )?;
        }
        let who = if hosts + externals > 0 { "racks, hosts and external routers" } else { "racks" };
        match unsound.iter().map(|case| case.alike).sum::<usize>() {
            0 => write!(f, "ok: {who} that are cabled together reach each other"),
            count => write!(
                f,
                "FAILED: in {count} of {} cases, {who} that are cabled together cannot reach each other",
                all().map(|case| case.alike).sum::<usize>()
            ),
        }
    }
}
