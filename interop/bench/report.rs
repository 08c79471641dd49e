//! The results as Markdown tables, as a chart, and as a section of the manual.

use std::fmt::Write;
use std::path::Path;

use support::{Context, Result};

use crate::results::{
    BARE_WRITER_GOAL, Contender, Figure, ORIGINS_GOAL, OURS, Results, Row, STEERING_GOAL, rounded,
};

const CHART: &str = "benchmark.svg";

/// The manual's results stand between two of these lines.
const MARK: &str = "<!-- written by the benchmark -->\n";

pub fn tables(results: &Results) -> String {
    let (headlines, others): (Vec<_>, Vec<_>) =
        results.rows.iter().partition(|row| row.measure.goal.is_some());
    let (compared, alone): (Vec<_>, Vec<_>) =
        others.into_iter().partition(|row| row.figures.keys().any(|name| name != OURS));
    let mut text = format!(
        "`{}` on {}. Medians, with the range in brackets.\n",
        results.command, results.machine
    );
    text += &table(&headlines, &results.daemons);
    if let Some(ratio) = results.over_bare_writer() {
        _ = writeln!(
            text,
            "\nLoading the table takes {ratio:.2} times as long as the bare writer. The goal is {BARE_WRITER_GOAL}{}.",
            verdict(ratio > BARE_WRITER_GOAL)
        );
    }
    if let Some(ratio) = results.spread_by_origins() {
        _ = writeln!(
            text,
            "\nThe losses with 1, 200 and 2,000 origins are within {ratio:.2} times of each other. The goal is {ORIGINS_GOAL}{}.",
            verdict(ratio > ORIGINS_GOAL)
        );
    }
    text += &table(&compared, &results.daemons);
    text += &table(&alone, &results.daemons[..1]);
    if let Some([pinned, adaptive]) = results.steering_gains() {
        _ = writeln!(
            text,
            "\nThe slowest elephant is {pinned:.1} times as fast pinned, and {adaptive:.1} times with adaptive weights. The goal is {STEERING_GOAL}{}.",
            verdict(pinned.min(adaptive) < STEERING_GOAL)
        );
    }
    let mut gains = results.gains().peekable();
    if gains.peek().is_some() {
        let mut table = markdown_table(["Work", "Without the feature / with it", "Goal"]);
        for (row, gain, goal) in gains {
            table.add_row([
                row.measure.title.clone(),
                format!("{}x", rounded(gain)),
                format!("{goal}x{}", verdict(gain < goal)),
            ]);
        }
        _ = writeln!(text, "\n{table}");
    }
    let lost = results.rows.iter().filter(|row| row.ratio().is_some_and(|ratio| ratio < 1.0));
    let lost = String::from_iter(lost.map(|row| format!("- {}\n", label(row))));
    if !lost.is_empty() {
        _ = write!(text, "\nA peer wins:\n\n{lost}");
    }
    for row in &results.rows {
        if let Some(ratio) = row.over_baseline() {
            _ = writeln!(
                text,
                "\n{:+.0}% against the baseline: {}.",
                (ratio - 1.0) * 100.0,
                label(row)
            );
        }
    }
    for failure in &results.failures {
        _ = writeln!(text, "\n{failure}.");
    }
    text
}

/// What follows a goal.
fn verdict(is_missed: bool) -> &'static str {
    if is_missed { ", missed" } else { "" }
}

fn markdown_table(header: impl Into<comfy_table::Row>) -> comfy_table::Table {
    let mut table = comfy_table::Table::new();
    table.load_style(comfy_table::presets::ASCII_MARKDOWN).set_header(header);
    table
}

fn table(rows: &[&Row], daemons: &[Contender]) -> String {
    let Some(first) = rows.first() else { return String::new() };
    let (has_ratio, has_goal) = (daemons.len() > 1, first.measure.goal.is_some());
    let mut header = vec!["Work".to_owned()];
    header.extend(daemons.iter().map(|daemon| daemon.title.clone()));
    header.extend(has_ratio.then(|| "Best peer / ours".to_owned()));
    header.extend(has_goal.then(|| "Goal".to_owned()));
    let mut table = markdown_table(header);
    for row in rows {
        let mut cells = vec![label(row)];
        cells.extend(daemons.iter().map(|it| row.figures.get(&it.name).map_or("-".into(), cell)));
        cells.extend(has_ratio.then(|| ratio(row)));
        let verdict = verdict(row.misses_goal());
        cells.extend(row.measure.goal.map(|goal| format!("{}x{verdict}", rounded(goal))));
        table.add_row(cells);
    }
    format!("\n{table}\n")
}

/// One that just misses its goal must not be rounded up to it.
fn ratio(row: &Row) -> String {
    match row.ratio() {
        None => "-".into(),
        Some(it) if row.misses_goal() && row.measure.goal.map(rounded) == Some(rounded(it)) => {
            format!("{}x", (it * 100.0).floor() / 100.0)
        }
        Some(it) => format!("{}x", rounded(it)),
    }
}

fn label(row: &Row) -> String {
    format!("{} ({})", row.measure.title, row.measure.unit)
}

fn cell(figure: &Figure) -> String {
    let [median, least, most] =
        [figure.median, figure.samples[0], figure.samples[figure.samples.len() - 1]].map(rounded);
    if least == most { median } else { format!("{median} ({least}-{most})") }
}

/// A panel of bars for each headline figure, each on its own linear scale.
pub fn chart(results: &Results) -> String {
    const PANEL: usize = 460;
    const NAMES: usize = 120;
    const BARS: f64 = 270.0;
    const LINE: usize = 20;
    let rows: Vec<_> = results
        .rows
        .iter()
        .filter(|row| row.measure.goal.is_some() && row.measure.unit != "UPDATEs")
        .collect();
    let panel_height = LINE * (results.daemons.len() + 2);
    let (width, height) = (2 * PANEL, panel_height * rows.len().div_ceil(2) + LINE / 2);
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 {width} {height}' width='{width}' \
         font-family='sans-serif' font-size='13' fill='#222'>\n\
         <title>Shorter is better</title>\n<rect width='100%' height='100%' fill='#fff'/>\n"
    );
    for (index, row) in rows.into_iter().enumerate() {
        let (left, top) = (index % 2 * PANEL + 10, index / 2 * panel_height + LINE);
        _ = writeln!(svg, "<text x='{left}' y='{top}' font-weight='bold'>{}</text>", label(row));
        let longest = row.figures.values().map(|figure| figure.median).fold(0.0, f64::max);
        for (line, Contender { name, title, .. }) in results.daemons.iter().enumerate() {
            let Some(median) = row.median(name) else { continue };
            let (x, y) = (left + NAMES, top + (line + 1) * LINE);
            let length = (median / longest * BARS).max(1.0);
            let colour = if name == OURS { "#0b6bcb" } else { "#a8b0b9" };
            _ = writeln!(
                svg,
                "<text x='{left}' y='{y}'>{title}</text>\
                 <rect x='{x}' y='{}' width='{length:.1}' height='14' fill='{colour}'/>\
                 <text x='{:.1}' y='{y}'>{}</text>",
                y - 12,
                x as f64 + length + 6.0,
                rounded(median)
            );
        }
    }
    svg + "</svg>\n"
}

/// Writes the tables, the JSON and the chart.
pub fn write_all(results: &Results, directory: &Path) -> Result<()> {
    std::fs::create_dir_all(directory)?;
    std::fs::write(directory.join("benchmark.md"), tables(results))?;
    std::fs::write(directory.join("benchmark.json"), serde_json::to_string_pretty(results)?)?;
    Ok(std::fs::write(directory.join(CHART), chart(results))?)
}

/// Replaces the results in the manual's page, and the chart beside it.
pub fn update_manual(results: &Results, page: &Path) -> Result<()> {
    let text = std::fs::read_to_string(page)?;
    let parts =
        text.split_once(MARK).and_then(|(before, rest)| Some((before, rest.split_once(MARK)?.1)));
    let (before, after) =
        parts.with_context(|| format!("{} lacks its two lines {MARK}", page.display()))?;
    let mut section = format!("\n![Shorter is better]({CHART})\n\n{}", tables(results));
    for Contender { title, config, .. } in &results.daemons {
        _ = write!(
            section,
            "\n<details><summary>The config of a leaf in the far failures: {title}</summary>\n\n```\n{config}```\n\n</details>\n"
        );
    }
    std::fs::write(page.with_file_name(CHART), chart(results))?;
    Ok(std::fs::write(page, [before, MARK, &section, "\n", MARK, after].concat())?)
}
