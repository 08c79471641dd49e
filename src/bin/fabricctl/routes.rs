//! `routes` and `explain`.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};

use anyhow::Result;
use fabric_core::api::{
    Attributes, Explanation, KernelEntry, Lookup, Path, Route, RouteQuery, Select, View,
};
use fabric_core::types::{Speed, printable};
use fabric_core::wire::bandwidth;
use fabricbgpd::control::Client;
use fabricbgpd::control::cli::Routes;
use fabricbgpd::text::table;

use crate::fold::{self, Columns, Detail};
use crate::show::{or_dash, titled};
use crate::{Control, print};

/// A wider ECMP set is cut short in the overview.
const MOST_NAMED: usize = 4;
/// A longer table is printed in parts, each with its own column widths.
const ALIGNED_ROWS: usize = 10_000;

pub fn list(control: &Control, arguments: Routes) -> Result<()> {
    let find = |typed: Option<String>| typed.map(|it| control.neighbor(&it)).transpose();
    let (view, neighbors_vrf) = match (find(arguments.received)?, find(arguments.advertised)?) {
        (Some(neighbor), _) => (View::Received(neighbor.name), neighbor.vrf),
        (_, Some(neighbor)) => (View::Advertised(neighbor.name), neighbor.vrf),
        (None, None) => (View::Table, None),
    };
    let select = match (arguments.target, arguments.longer) {
        (None, _) => Select::All,
        (Some(Lookup::Prefix(prefix)), true) => Select::Within(prefix),
        (Some(target), _) => Select::One(target),
    };
    let query = RouteQuery { view: view.clone(), select, cursor: None };
    let client = &control.client.in_vrf(arguments.vrf.or(neighbors_vrf).as_deref());
    if control.json {
        return print_json(client, query);
    }
    match (view, select) {
        (View::Table, Select::One(_)) => {
            let header = ["PREFIX", "USE", "FROM", "NEXT HOP", "AS PATH", "ATTRIBUTES"];
            let paths = |route: Route| {
                let rows = route.paths.iter().map(|it| path(&route, it)).collect();
                fold::rows(
                    rows,
                    Columns { neighbor: 2, next_hop: Some(3), as_path: 4 },
                    Detail::of(arguments.all),
                )
            };
            print_table(client, query, header, paths)
        }
        (View::Table, _) => {
            let header = ["PREFIX", "PATHS", "VIA", "AS PATH", "KERNEL"];
            print_table(client, query, header, |route| vec![overview(route)])
        }
        (View::Received(_) | View::Advertised(_), _) => {
            let header = ["PREFIX", "NEXT HOP", "AS PATH", "ATTRIBUTES", "NOTE"];
            print_table(client, query, header, exchanged)
        }
    }
}

/// One route a line.
fn print_json(client: &Client, query: RouteQuery) -> Result<()> {
    let (mut out, mut is_first) = (BufWriter::new(io::stdout().lock()), true);
    client.for_each_route(query, |route| {
        out.write_all(if is_first { b"[" } else { b",\n " })?;
        is_first = false;
        anyhow::Ok(out.write_all(&serde_json::to_vec(&route)?)?)
    })?;
    out.write_all(if is_first { b"[]\n" } else { b"]\n" })?;
    Ok(out.flush()?)
}

fn print_table<const N: usize>(
    client: &Client,
    query: RouteQuery,
    header: [&str; N],
    rows_of: impl Fn(Route) -> Vec<[String; N]>,
) -> Result<()> {
    let (mut rows, mut is_empty) = (vec![header.map(String::from)], true);
    client.for_each_route(query, |route| {
        is_empty = false;
        rows.extend(rows_of(route));
        if rows.len() >= ALIGNED_ROWS { print(&table(rows.drain(..))) } else { Ok(()) }
    })?;
    print(&if is_empty { "No routes.\n".into() } else { table(rows) })
}

fn overview(route: Route) -> [String; 5] {
    let width = route.selected().count();
    let mut via: Vec<&str> = route.selected().map(|path| path.from.as_str()).collect();
    via.sort_by_key(|name| (name.len(), *name));
    via.truncate(MOST_NAMED);
    let more = if width > MOST_NAMED { format!(" +{}", width - MOST_NAMED) } else { String::new() };
    let stale = if route.selected().any(|path| path.stale) { " (stale)" } else { "" };
    [
        route.prefix.to_string(),
        width.to_string(),
        via.join(" ") + &more + stale,
        or_dash(route.paths.first().map(|path| &path.attributes.as_path)),
        or_dash(route.installed.then_some("installed")),
    ]
}

fn path(route: &Route, path: &Path) -> [String; 6] {
    let [as_path, rest] = attributes(&path.attributes);
    [
        route.prefix.to_string(),
        usage(path),
        path.from.clone(),
        or_dash(path.next_hop),
        as_path,
        rest,
    ]
}

fn exchanged(route: Route) -> Vec<[String; 5]> {
    let row = |path: Path| {
        let [as_path, rest] = attributes(&path.attributes);
        [route.prefix.to_string(), or_dash(path.next_hop), as_path, rest, or_dash(path.reason)]
    };
    route.paths.into_iter().map(row).collect()
}

fn usage(path: &Path) -> String {
    format!(
        "{}{}",
        if path.selected { "yes" } else { "no" },
        if path.stale { ", stale" } else { "" }
    )
}

/// The AS path, and whatever else is out of the ordinary.
fn attributes(it: &Attributes) -> [String; 2] {
    let mut rest = Vec::new();
    rest.extend((it.origin != "igp").then(|| format!("origin={}", it.origin)));
    rest.extend(it.local_pref.map(|value| format!("local_pref={value}")));
    rest.extend(it.med.map(|value| format!("med={value}")));
    rest.extend(it.communities.iter().cloned());
    rest.extend(it.extended_communities.iter().map(|text| extended_community(text)));
    rest.extend(it.large_communities.iter().cloned());
    rest.extend(it.originator_id.map(|id| format!("originator={id}")));
    rest.extend(it.cluster_list.iter().map(|id| format!("cluster={id}")));
    [or_dash(Some(&it.as_path)), or_dash(Some(rest.join(" ")))]
}

/// The API has a link bandwidth in hexadecimal, as a policy would name it.
fn extended_community(text: &str) -> String {
    match text.parse().ok().as_ref().and_then(bandwidth::value) {
        Some(bits) => format!("bandwidth={}", Speed { megabits: (bits + 500_000) / 1_000_000 }),
        None => text.into(),
    }
}

pub fn explanation(it: &Explanation, detail: Detail) -> String {
    let paths = it.paths.iter().map(|path| {
        let [as_path, rest] = attributes(&path.attributes);
        let why = or_dash(path.reason.as_ref());
        [path.from.clone(), usage(path), or_dash(path.next_hop), as_path, rest, why]
    });
    let paths =
        fold::rows(paths.collect(), Columns { neighbor: 0, next_hop: Some(2), as_path: 3 }, detail);
    let paths = match it.paths.is_empty() {
        true => "No neighbor has sent it, and it is not one of our own.\n".into(),
        false => titled(["FROM", "USE", "NEXT HOP", "AS PATH", "ATTRIBUTES", "WHY"], paths),
    };
    let offers = it.offers.iter().map(|offer| {
        let sent = if offer.advertised.is_some() { "yes" } else { "no" };
        let [as_path, rest] =
            offer.advertised.as_ref().map_or(["-", "-"].map(String::from), attributes);
        [offer.neighbor.clone(), sent.into(), as_path, rest, or_dash(offer.reason.as_ref())]
    });
    let offers =
        fold::rows(offers.collect(), Columns { neighbor: 0, next_hop: None, as_path: 2 }, detail);
    let offers = match it.offers.is_empty() {
        true => String::new(),
        false => format!("\n{}", titled(["TO", "SENT", "AS PATH", "ATTRIBUTES", "WHY"], offers)),
    };
    let steering: String =
        it.steering.iter().map(|line| format!("Steering: {}\n", printable(line))).collect();
    let resolved = it.paths.iter().filter(|path| path.selected);
    let resolved =
        BTreeMap::from_iter(resolved.filter_map(|path| path.next_hop.zip(path.resolved_by)));
    let resolved: String = resolved
        .iter()
        .map(|(next_hop, route)| format!("Next hop: {next_hop} follows the route to {route}\n"))
        .collect();
    let anchor = it.anchor.map(|id| id.host_route().to_string());
    let anchor = match (anchor, &it.anchor_note) {
        (None, None) => String::new(),
        (Some(anchor), None) => format!("Anchor: {anchor}\n"),
        (anchor, Some(note)) => {
            format!("Anchor: {} ({note})\n", anchor.as_deref().unwrap_or("none"))
        }
    };
    let chip =
        it.chip.as_ref().map(|entry| format!("Chip: {}\n", printable(&kernel(entry, detail))));
    let chip = chip.unwrap_or_default();
    format!(
        "{}\n\n{paths}\nKernel: {}\n{chip}{resolved}{anchor}{steering}{offers}",
        it.prefix,
        printable(&kernel(&it.kernel, detail))
    )
}

fn kernel(entry: &KernelEntry, detail: Detail) -> String {
    let mut text = if entry.installed { "installed" } else { "no route of ours" }.to_owned();
    text.extend(entry.group.map(|id| format!(", group {id}")));
    let words =
        |weight: Option<_>| weight.map(|weight| format!(" weight {weight}")).unwrap_or_default();
    if detail.folds(entry.next_hops.len()) {
        let mut by_weight: BTreeMap<_, Vec<&str>> = BTreeMap::new();
        entry
            .next_hops
            .iter()
            .for_each(|hop| by_weight.entry(hop.weight).or_default().push(&hop.interface));
        text.extend(by_weight.into_iter().rev().map(|(weight, ports)| {
            format!(", {} on {}{}", ports.len(), fold::ranges(&ports), words(weight))
        }));
    } else {
        let hops = entry.next_hops.iter();
        text.extend(
            hops.map(|hop| {
                format!(", via {} on {}{}", hop.address, hop.interface, words(hop.weight))
            }),
        );
    }
    text.extend(entry.note.as_ref().map(|note| format!(" ({note})")));
    text
}
