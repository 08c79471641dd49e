//! The load of every link under one choice, as grids that fit a screen.
//!
//! Each tier has a grid for the way up and one for the way down. A column is a switch, and its cells
//! are its cables to the tier above.

use std::collections::{BTreeMap, HashMap};

use serde::Serialize;

use super::report::{Analysis, FULL, Link, Outcome, percent};
use crate::model::Tier;

/// Of a larger tier, the switches with the busiest links are drawn.
const MOST_COLUMNS: usize = 128;
const MOST_COLUMN_LABELS: usize = 16;
/// In pixels: all tiers together, one row, and one label of a row.
const HEIGHT: usize = 384;
const HIGHEST_ROW: usize = 22;
const LABEL_HEIGHT: usize = 13;
/// The loads above which a cell takes the next shade.
const SHADES: [f64; 6] = [0.0, 0.5, FULL, 1.505, 2.005, 3.005];

#[derive(Serialize)]
pub struct Map {
    title: String,
    chosen: bool,
    tiers: Vec<Grid>,
    /// The same cells by switch, for templates that lay them out themselves.
    rows: Vec<Row>,
}

#[derive(Serialize)]
struct Grid {
    /// Such as `leaves` and `spines`.
    lower: &'static str,
    upper: &'static str,
    row_height: usize,
    /// An entry is empty where there is no room for it.
    column_labels: Vec<String>,
    row_labels: Vec<String>,
    /// Up and then down, each row by row. None where a switch has no such cable.
    directions: [Vec<Option<Cell>>; 2],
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

/// A cable's row: the tier and number of the switch above, and which of the parallel cables it is.
type Uplink = ((Tier, u32), usize);

struct Column {
    switch: String,
    cables: BTreeMap<Uplink, usize>,
}

/// What all choices share, so that their maps can be compared cell by cell.
pub struct Layout {
    tiers: BTreeMap<Tier, Vec<Column>>,
    pub left_out: usize,
}

fn plural(tier: Tier) -> &'static str {
    match tier {
        Tier::Spine => "spines",
        Tier::Superspine => "super-spines",
        _ => "leaves",
    }
}

impl Layout {
    pub fn of(analysis: &Analysis) -> Layout {
        let (mut tiers, mut positions) = (BTreeMap::<Tier, Vec<Column>>::new(), HashMap::new());
        for (cable, both_ways) in analysis.links.chunks(2).enumerate() {
            let (up, down) = (&both_ways[0], &both_ways[1]);
            let (switch, columns) =
                (up.from.split(':').next().unwrap_or(""), tiers.entry(down.far.0).or_default());
            let position = *positions.entry(switch).or_insert_with(|| {
                columns.push(Column { switch: switch.to_owned(), cables: BTreeMap::new() });
                columns.len() - 1
            });
            let cables = &mut columns[position].cables;
            cables
                .insert((up.far, cables.range((up.far, 0)..=(up.far, usize::MAX)).count()), cable);
        }
        let mut left_out = 0;
        for columns in tiers.values_mut() {
            let heat = |column: &Column| {
                let links = column.cables.values().flat_map(|cable| [2 * cable, 2 * cable + 1]);
                links.map(|link| analysis.highest_load(link)).fold(0.0, f64::max)
            };
            let mut ranked: Vec<_> =
                columns.drain(..).enumerate().map(|(index, it)| (heat(&it), index, it)).collect();
            ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
            left_out += ranked.len().saturating_sub(MOST_COLUMNS);
            ranked.truncate(MOST_COLUMNS);
            ranked.sort_by_key(|it| it.1);
            columns.extend(ranked.into_iter().map(|it| it.2));
        }
        Layout { tiers, left_out }
    }

    pub fn map(&self, analysis: &Analysis, choice: &Outcome) -> Map {
        let cell = |cable: usize, way: usize| {
            let (Link { from, to, .. }, load) =
                (&analysis.links[2 * cable + way], choice.loads[2 * cable + way]);
            Cell {
                shade: load.map(|load| SHADES.iter().filter(|&&floor| load > floor).count()),
                tooltip: format!("{from} to {to}: {}", load.map_or("failed".into(), percent)),
            }
        };
        let row = |column: &Column| Row {
            switch: column.switch.clone(),
            directions: [0, 1]
                .map(|way| column.cables.values().map(|&cable| cell(cable, way)).collect()),
        };
        Map {
            title: choice.title(),
            chosen: choice.chosen,
            tiers: self
                .tiers
                .iter()
                .rev()
                .map(|(&tier, columns)| self.grid(tier, columns, &cell))
                .collect(),
            rows: self.tiers.values().flatten().map(row).collect(),
        }
    }

    fn grid(&self, tier: Tier, columns: &[Column], cell: &impl Fn(usize, usize) -> Cell) -> Grid {
        let mut uplinks: Vec<Uplink> =
            columns.iter().flat_map(|column| column.cables.keys().copied()).collect();
        uplinks.sort();
        uplinks.dedup();
        // Several tiers each need room for their labels too.
        let row_height = (HEIGHT / self.tiers.len().pow(2) / uplinks.len()).clamp(1, HIGHEST_ROW);
        let mut next_free = 0;
        let row_label = |(row, &((tier, number), parallel)): (usize, &Uplink)| {
            if parallel > 0 || row * row_height < next_free {
                return String::new();
            }
            next_free = row * row_height + LABEL_HEIGHT;
            format!("{} {number}", tier.to_string().replace("super", "super-"))
        };
        let stride = columns.len().div_ceil(MOST_COLUMN_LABELS);
        let column_label = |(index, column): (usize, &Column)| {
            if index % stride == 0 { column.switch.clone() } else { String::new() }
        };
        let cells = |way| {
            let cables = uplinks
                .iter()
                .flat_map(|uplink| columns.iter().map(move |column| column.cables.get(uplink)));
            cables.map(|cable| cable.map(|&cable| cell(cable, way))).collect()
        };
        Grid {
            lower: plural(tier),
            upper: plural(uplinks[0].0.0),
            row_height,
            column_labels: columns.iter().enumerate().map(column_label).collect(),
            row_labels: uplinks.iter().enumerate().map(row_label).collect(),
            directions: [0, 1].map(cells),
        }
    }
}
