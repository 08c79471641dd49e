//! The analysis as the HTML report shows it: its conclusion, a chart of the choices, and their heat
//! maps.

use serde::Serialize;

use super::heat_map::{Layout, Map};
use super::report::{Analysis, Outcome, percent, rate};
use crate::wording::count;

/// Shares that differ by less than this are shown as equal.
const SAME: f64 = 0.005;

#[derive(Serialize)]
pub struct Page {
    heading: String,
    conclusion: String,
    bars: Vec<Bar>,
    summary: Vec<[String; 8]>,
    footnotes: Vec<String>,
    left_out: usize,
    maps: Vec<Map>,
}

/// One choice's slowest flow.
#[derive(Serialize)]
struct Bar {
    title: String,
    chosen: bool,
    best: bool,
    percent: f64,
    label: String,
}

fn share(choice: &Outcome) -> f64 {
    choice.slowest.as_ref().map_or(0.0, |slowest| slowest.share)
}

impl Analysis {
    pub fn page(&self) -> Page {
        let (layout, best) = (Layout::of(self), self.best());
        let bar = |choice: &Outcome| Bar {
            title: choice.title(),
            chosen: choice.chosen,
            best: best.is_some_and(|best| share(choice) + SAME >= share(best)),
            percent: (1000.0 * share(choice)).round() / 10.0,
            label: choice.slowest.as_ref().map_or("no flow arrives".into(), |it| {
                format!("{}, {}", percent(it.share), rate(it.gbps))
            }),
        };
        Page {
            heading: self.heading(),
            conclusion: self.conclusion(),
            bars: self.choices.iter().map(bar).collect(),
            summary: self.summary(),
            footnotes: self.footnotes(),
            left_out: layout.left_out,
            maps: self.choices.iter().map(|choice| layout.map(self, choice)).collect(),
        }
    }

    /// The first of those whose slowest flow is the fastest.
    fn best(&self) -> Option<&Outcome> {
        let most = self.choices.iter().map(share).fold(0.0, f64::max);
        self.choices.iter().find(|choice| share(choice) + SAME >= most)
    }

    fn conclusion(&self) -> String {
        let Some(best) = self.best().filter(|best| best.slowest.is_some()) else {
            return "No flow arrives.".into();
        };
        let got = |choice| percent(share(choice));
        let verdict = match self.choices.iter().find(|choice| choice.chosen) {
            Some(chosen) if share(chosen) + SAME >= 1.0 => {
                format!("With the intent's choice, {}, the fabric holds no flow back.", chosen.name)
            }
            Some(chosen) if share(chosen) + SAME >= share(best) => format!(
                "With the intent's choice, {}, the slowest flow gets {} of its rate. No other that was tried does better.",
                chosen.name,
                got(chosen)
            ),
            Some(chosen) => format!(
                "{} does best: its slowest flow gets {} of its rate, against {} with the intent's choice, {}.",
                best.name,
                got(best),
                got(chosen),
                chosen.name
            ),
            None => {
                format!("{} does best: its slowest flow gets {} of its rate.", best.name, got(best))
            }
        };
        match best.lost_flows {
            0 => verdict,
            lost => {
                format!("There is no path for {}. Of the others: {verdict}", count(lost, "flow"))
            }
        }
    }
}
