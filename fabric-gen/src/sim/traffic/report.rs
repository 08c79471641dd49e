//! What the analysis found, as JSON and as tables.

use std::fmt;

use fabric_core::types::printable;
use fabricbgpd::text::table;
use serde::Serialize;

use crate::model::{Speed, Steering, Tier};
use crate::wording::count;

/// A load above this shows as more than 100%.
pub(super) const FULL: f64 = 1.005;
/// How many links the text lists.
const LISTED: usize = 10;

#[derive(Debug, Serialize)]
pub struct Analysis {
    pub(super) name: String,
    pub(super) traffic: String,
    pub(super) failed: Vec<String>,
    pub(super) hosts: usize,
    pub(super) seed: u64,
    /// What had to be assumed, and what could not be tried.
    pub(super) notes: Vec<String>,
    /// Each cable between switches, from its first end and then back.
    pub(super) links: Vec<Link>,
    pub(super) choices: Vec<Outcome>,
}

#[derive(Debug, Serialize)]
pub struct Link {
    pub from: String,
    pub to: String,
    pub gbps: f64,
    /// The tier and number of the switch that it leads to.
    #[serde(skip)]
    pub far: (Tier, u32),
}

#[derive(Debug, Serialize)]
pub struct Outcome {
    pub name: &'static str,
    pub chosen: bool,
    pub steering: Steering,
    pub flows: usize,
    /// Flows with no path. No other figure counts them.
    pub lost_flows: usize,
    pub moved_flows: usize,
    pub slowest: Option<Slowest>,
    pub mean_gbps: f64,
    /// Of each flow's rate, as a part of what a fabric that never blocks would give it. More counts as 1.
    pub mean_share: f64,
    pub highest_load: f64,
    pub overloaded_links: usize,
    pub weights_at_rest: Option<bool>,
    /// Of planned paths: a share that no plan can give the slowest flow more than.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bound: Option<f64>,
    /// For each link that works, what its flows would send unblocked, as a part of its speed.
    pub loads: Vec<Option<f64>>,
}

/// The flow that the fabric holds back the most.
#[derive(Clone, Debug, Serialize)]
pub struct Slowest {
    pub from: String,
    pub to: String,
    pub gbps: f64,
    /// Its rate, as a part of what a fabric that never blocks would give it.
    pub share: f64,
}

pub(super) fn percent(part: f64) -> String {
    format!("{:.0}%", part * 100.0)
}

/// Three significant digits.
pub(super) fn rate(gigabits: f64) -> String {
    let megabits = (gigabits * 1000.0).round() as u64;
    let step = 10u64.pow(megabits.checked_ilog10().unwrap_or(0).saturating_sub(2));
    Speed { megabits: (megabits + step / 2) / step * step }.to_string()
}

impl Outcome {
    /// Each figure's median over several hash seeds. The links are those of the first, so that all
    /// choices show the same luck.
    pub(super) fn median(mut seeds: Vec<Outcome>) -> Outcome {
        let middle = |figure: fn(&Outcome) -> f64| {
            let mut order: Vec<_> = seeds.iter().collect();
            order.sort_by(|a, b| figure(a).total_cmp(&figure(b)));
            order[order.len() / 2]
        };
        Outcome {
            lost_flows: middle(|it| it.lost_flows as f64).lost_flows,
            moved_flows: middle(|it| it.moved_flows as f64).moved_flows,
            slowest: middle(|it| it.slowest.as_ref().map_or(0.0, |it| it.share)).slowest.clone(),
            mean_gbps: middle(|it| it.mean_gbps).mean_gbps,
            mean_share: middle(|it| it.mean_share).mean_share,
            highest_load: middle(|it| it.highest_load).highest_load,
            overloaded_links: middle(|it| it.overloaded_links as f64).overloaded_links,
            weights_at_rest: seeds.iter().filter_map(|it| it.weights_at_rest).min(),
            ..seeds.swap_remove(0)
        }
    }

    pub(super) fn title(&self) -> String {
        format!("{}{}", self.name, if self.chosen { "*" } else { "" })
    }

    fn row(&self) -> [String; 8] {
        let slowest = |show: fn(&Slowest) -> String| self.slowest.as_ref().map_or("-".into(), show);
        [
            self.title(),
            slowest(|it| rate(it.gbps)),
            slowest(|it| percent(it.share)),
            self.slowest.as_ref().map_or("-".into(), |_| rate(self.mean_gbps)),
            percent(self.highest_load),
            self.overloaded_links.to_string(),
            self.moved_flows.to_string(),
            self.lost_flows.to_string(),
        ]
    }
}

impl Analysis {
    pub(super) fn heading(&self) -> String {
        let flows = self.choices.iter().map(|choice| choice.flows).max().unwrap_or(0);
        let failed = match self.failed.is_empty() {
            true => String::new(),
            false => format!(", with {} failed", self.failed.join(" + ")),
        };
        let size = [count(flows, "flow"), count(self.hosts, "host port")];
        format!("{}, {}{failed}", self.traffic, size.join(" among "))
    }

    /// The header, and a row for each choice.
    pub(super) fn summary(&self) -> Vec<[String; 8]> {
        let header = [
            "Choice",
            "Slowest flow",
            "Of unblocked",
            "Mean flow",
            "Highest load",
            "Links over 100%",
            "Flows moved",
            "Flows lost",
        ];
        [header.map(String::from)]
            .into_iter()
            .chain(self.choices.iter().map(Outcome::row))
            .collect()
    }

    pub(super) fn footnotes(&self) -> Vec<String> {
        let restless = self.choices.iter().filter(|it| it.weights_at_rest == Some(false));
        let restless = restless.map(|it| format!("{}: the weights had not come to rest.", it.name));
        let chosen =
            "* is the intent's choice. Single links are shown under one hash seed.".to_owned();
        let gaps = self.choices.iter().filter_map(|it| {
            let [share, bound] = [it.slowest.as_ref()?.share, it.bound?].map(percent);
            Some(match share == bound {
                true => format!("{}: the slowest flow is at the bound of {bound}.", it.name),
                false => {
                    format!("{}: the slowest flow gets {share}, and the bound is {bound}.", it.name)
                }
            })
        });
        let means = self.choices.iter().filter(|it| it.steering.dragonfly.is_some());
        let means = means.map(|it| {
            format!("{}: the mean flow gets {} of its rate.", it.name, percent(it.mean_share))
        });
        [chosen]
            .into_iter()
            .chain(gaps)
            .chain(means)
            .chain(restless)
            .chain(self.notes.iter().cloned())
            .collect()
    }

    /// The most that any choice puts on a link.
    pub(super) fn highest_load(&self, link: usize) -> f64 {
        self.choices.iter().filter_map(|choice| choice.loads[link]).fold(0.0, f64::max)
    }

    fn busiest_links(&self) -> String {
        let mut links: Vec<_> =
            (0..self.links.len()).filter(|&it| self.highest_load(it) > 0.0).collect();
        links.sort_by(|&a, &b| self.highest_load(b).total_cmp(&self.highest_load(a)));
        let titles = self.choices.iter().map(|choice| choice.title().to_uppercase());
        let header: Vec<_> = ["BUSIEST LINKS".to_owned()].into_iter().chain(titles).collect();
        let rows = links.into_iter().take(LISTED).map(|link| {
            let Link { from, to, .. } = &self.links[link];
            let loads = self.choices.iter().map(|it| it.loads[link].map_or("-".into(), percent));
            [format!("{from} -> {to}")].into_iter().chain(loads).collect()
        });
        table([header].into_iter().chain(rows))
    }
}

impl fmt::Display for Analysis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut summary = self.summary();
        summary[0].iter_mut().for_each(|heading| heading.make_ascii_uppercase());
        writeln!(f, "{}: {}\n", self.name, printable(&self.heading()))?;
        writeln!(f, "{}\n{}", table(summary), self.busiest_links())?;
        write!(f, "{}", self.footnotes().join("\n"))
    }
}
