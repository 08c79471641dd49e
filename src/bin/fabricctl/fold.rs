//! Keeps wide ECMP readable: paths that are alike share a line, and numbered ports a range.

/// So many lines are easy to read as they are.
const FEW: usize = 8;
/// A longer list of names is cut short, as one of addresses would be.
const MOST_RANGES: usize = 6;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    Folded,
    Full,
}

impl Detail {
    pub fn of(wants_all: bool) -> Detail {
        if wants_all { Detail::Full } else { Detail::Folded }
    }

    pub fn folds(self, lines: usize) -> bool {
        self == Detail::Folded && lines > FEW
    }
}

/// Where a table of paths has the columns that differ from one neighbor to the next.
pub struct Columns {
    pub neighbor: usize,
    pub next_hop: Option<usize>,
    pub as_path: usize,
}

/// Joins the rows that differ only in their neighbor, next hop and ASNs. What differs shows as `*`.
pub fn rows<const N: usize>(
    rows: Vec<[String; N]>,
    columns: Columns,
    detail: Detail,
) -> Vec<[String; N]> {
    if !detail.folds(rows.len()) {
        return rows;
    }
    let may_differ = |column| column == columns.neighbor || Some(column) == columns.next_hop;
    let are_alike = |a: &[String; N], b: &[String; N]| {
        (0..N).all(|column| match column == columns.as_path {
            true => a[column].split(' ').count() == b[column].split(' ').count(),
            false => may_differ(column) || a[column] == b[column],
        })
    };
    let mut groups: Vec<([String; N], Vec<String>)> = Vec::new();
    for row in rows {
        let neighbor = row[columns.neighbor].clone();
        let Some((joined, neighbors)) = groups.iter_mut().find(|it| are_alike(&it.0, &row)) else {
            groups.push((row, vec![neighbor]));
            continue;
        };
        neighbors.push(neighbor);
        for column in columns.next_hop.into_iter().chain([columns.as_path]) {
            let words = joined[column].split(' ').zip(row[column].split(' '));
            joined[column] =
                Vec::from_iter(words.map(|(a, b)| if a == b { a } else { "*" })).join(" ");
        }
    }
    let named = groups.into_iter().map(|(mut row, neighbors)| {
        if neighbors.len() > 1 {
            row[columns.neighbor] = format!("{} ({})", ranges(&neighbors), neighbors.len());
        }
        row
    });
    named.collect()
}

/// A few in full, and more as ranges.
pub fn names(names: &[String]) -> String {
    if names.len() > FEW { ranges(names) } else { names.join(", ") }
}

/// As a config has port lists: `swp1-16, Ethernet0-60/4`.
pub fn ranges(names: &[impl AsRef<str>]) -> String {
    let mut names: Vec<(&str, Option<u32>)> =
        names.iter().map(|it| stem_and_number(it.as_ref())).collect();
    names.sort();
    let (mut rest, mut parts) = (&names[..], Vec::new());
    while let Some(&(stem, first)) = rest.first().filter(|_| parts.len() < MOST_RANGES) {
        let numbers = || rest.iter().take_while(|it| it.0 == stem).map_while(|it| it.1);
        let step = numbers().nth(1).zip(first).map_or(1, |(second, first)| second - first);
        let steps =
            numbers().zip(numbers().skip(1)).take_while(|(a, b)| step > 0 && b - a == step).count();
        // Two ports that are far apart make no range.
        let steps = if step > 1 && steps < 2 { 0 } else { steps };
        parts.push(match (first, rest[steps].1) {
            (Some(first), Some(last)) if first < last && step > 1 => {
                format!("{stem}{first}-{last}/{step}")
            }
            (Some(first), Some(last)) if first < last => format!("{stem}{first}-{last}"),
            (Some(only), _) => format!("{stem}{only}"),
            (None, _) => stem.to_owned(),
        });
        rest = &rest[steps + 1..];
    }
    let more = if rest.is_empty() { String::new() } else { format!(" and {} more", rest.len()) };
    parts.join(", ") + &more
}

/// An address has no number, since a range of those would read as a prefix.
fn stem_and_number(name: &str) -> (&str, Option<u32>) {
    let (stem, digits) = name.split_at(name.trim_end_matches(|it: char| it.is_ascii_digit()).len());
    let number = digits
        .parse::<u32>()
        .ok()
        .filter(|it| it.to_string() == digits && !stem.contains(['.', ':']));
    if number.is_some() { (stem, number) } else { (name, None) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ports_become_ranges_and_addresses_do_not() {
        for (names, folded) in [
            ("up10 up9 up11 up1 up2 down1", "down1, up1-2, up9-11"),
            ("Ethernet0 Ethernet4 Ethernet8 Ethernet16", "Ethernet0-8/4, Ethernet16"),
            ("e1 e5 e6 e7 e01 e", "e, e1, e5-7, e01"),
            ("10.0.0.1 10.0.0.2 10.0.0.3", "10.0.0.1, 10.0.0.2, 10.0.0.3"),
            ("a b c d e f g h", "a, b, c, d, e, f and 2 more"),
        ] {
            assert_eq!(ranges(&Vec::from_iter(names.split(' '))), folded);
        }
    }
}
