//! The analysis as the HTML report shows it: a grid of links for each choice.
//!
//! A row is a switch, and its cells are the cables to the tier above: out on the left, and back
//! on the right.

use serde::Serialize;

use super::report::{Analysis, FULL, Link, Outcome, percent};

/// Of a larger fabric, the switches with the busiest links are drawn.
const MOST_ROWS: usize = 64;
/// The loads above which a cell takes the next shade.
const SHADES: [f64; 6] = [0.0, 0.5, FULL, 1.505, 2.005, 3.005];

#[derive(Serialize)]
pub struct HeatMaps {
    heading: String,
    summary: Vec<[String; 8]>,
    footnotes: Vec<String>,
    left_out: usize,
    maps: Vec<Map>,
}

#[derive(Serialize)]
struct Map {
    title: String,
    rows: Vec<Row>,
}

#[derive(Serialize)]
struct Row {
    switch: String,
    directions: [Vec<Cell>; 2],
}

#[derive(Serialize)]
struct Cell {
    /// `None` for a link that has failed.
    shade: Option<usize>,
    tooltip: String,
}

impl Analysis {
    pub fn heat_maps(&self) -> HeatMaps {
        let switch = |&cable: &usize| self.links[2 * cable].from.split(':').next().unwrap_or("");
        let mut rows: Vec<(&str, Vec<usize>)> = Vec::new();
        for cable in 0..self.links.len() / 2 {
            match rows.iter_mut().rev().find(|row| row.0 == switch(&cable)) {
                Some(row) => row.1.push(cable),
                None => rows.push((switch(&cable), vec![cable])),
            }
        }
        let heat = |row: usize| {
            let links = rows[row].1.iter().flat_map(|cable| [2 * cable, 2 * cable + 1]);
            links.map(|link| self.highest_load(link)).fold(0.0, f64::max)
        };
        let mut drawn: Vec<_> = (0..rows.len()).map(|row| (heat(row), row)).collect();
        drawn.sort_by(|a, b| b.0.total_cmp(&a.0));
        drawn.truncate(MOST_ROWS);
        drawn.sort_by_key(|&(_, row)| row);

        let map = |choice: &Outcome| {
            let rows = drawn.iter().map(|&(_, row)| {
                let (switch, cables) = &rows[row];
                let cells = |way| cables.iter().map(|it| self.cell(choice, 2 * it + way)).collect();
                Row { switch: switch.to_string(), directions: [0, 1].map(cells) }
            });
            Map { title: choice.title(), rows: rows.collect() }
        };
        HeatMaps {
            heading: self.heading(),
            summary: self.summary(),
            footnotes: self.footnotes(),
            left_out: rows.len() - drawn.len(),
            maps: self.choices.iter().map(map).collect(),
        }
    }

    fn cell(&self, choice: &Outcome, link: usize) -> Cell {
        let (Link { from, to, .. }, load) = (&self.links[link], choice.loads[link]);
        Cell {
            shade: load.map(|load| SHADES.iter().filter(|&&floor| load > floor).count()),
            tooltip: format!("{from} to {to}: {}", load.map_or("failed".into(), percent)),
        }
    }
}
