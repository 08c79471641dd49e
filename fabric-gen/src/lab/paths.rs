//! The next hops that a fabric should have, found by a graph search that knows nothing of BGP.

use std::collections::{BTreeMap, VecDeque};

/// Two ends, each a node and its port.
pub type Cable<'a> = [(&'a str, &'a str); 2];

/// For each other node that can reach `origin`, the sorted ports that begin its shortest paths.
/// Paths pass only through nodes that are `transit`.
pub fn shortest_paths<'a>(
    cables: &[Cable<'a>],
    origin: &'a str,
    transit: impl Fn(&str) -> bool,
) -> BTreeMap<&'a str, Vec<&'a str>> {
    let mut far_ends: BTreeMap<&str, Vec<(&str, &str)>> = BTreeMap::new();
    for &[a, b] in cables {
        far_ends.entry(a.0).or_default().push(b);
        far_ends.entry(b.0).or_default().push(a);
    }
    let mut distances = BTreeMap::from([(origin, 0)]);
    let mut ports: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    let mut queue = VecDeque::from([origin]);
    while let Some(near) = queue.pop_front() {
        let distance = distances[near] + 1;
        for &(node, port) in far_ends.get(near).into_iter().flatten() {
            if !distances.contains_key(node) && transit(node) {
                queue.push_back(node);
            }
            if *distances.entry(node).or_insert(distance) == distance {
                ports.entry(node).or_default().push(port);
            }
        }
    }
    ports.values_mut().for_each(|ports| ports.sort_unstable());
    ports
}

#[cfg(test)]
mod tests {
    use super::*;

    const SQUARE: [Cable; 4] = [
        [("a", "1"), ("b", "1")],
        [("a", "2"), ("c", "1")],
        [("b", "2"), ("d", "1")],
        [("c", "2"), ("d", "2")],
    ];

    #[test]
    fn the_far_corner_of_a_square_has_two_paths() {
        let ports = shortest_paths(&SQUARE, "a", |_| true);
        assert_eq!(ports, [("b", vec!["1"]), ("c", vec!["1"]), ("d", vec!["1", "2"])].into());
    }

    #[test]
    fn a_node_that_is_no_transit_has_paths_but_carries_none() {
        let ports = shortest_paths(&SQUARE, "a", |node| node != "b");
        assert_eq!(ports, [("b", vec!["1"]), ("c", vec!["1"]), ("d", vec!["2"])].into());
    }
}
