//! The `nodes` section: which overrides apply to a node, and which of them wins.

use std::collections::{HashMap, HashSet};
use std::net::{IpAddr, Ipv4Addr};

use fabricbgpd::yaml::{AsNumber, At, List, Prefix, Text, Word};

use super::{Checked, suggestion};
use crate::intent::{Entries, Layer, Override, PortName};
use crate::model::State;

/// Each pattern is tried on every node. Plain names are not limited.
const MAX_PATTERNS: usize = 1000;
const MAX_PATTERN_LENGTH: usize = 80;

pub type Prefixes = At<List<Prefix>>;

/// What the intent says of one node, once every override has been applied.
#[derive(Default)]
pub struct Chosen<'a> {
    pub layer: Layer<'a>,
    pub state: Option<&'a At<Word<State>>>,
    pub asn: Option<&'a At<AsNumber>>,
    pub router_id: Option<&'a At<Text<Ipv4Addr>>>,
    pub management: Option<&'a At<Text<IpAddr>>>,
    pub loopback: Option<&'a At<List<Text<IpAddr>>>>,
    pub rack: Option<&'a Prefixes>,
    pub networks: Option<&'a Prefixes>,
    /// By planned name: where the move is written, and the new name.
    pub moved_ports: HashMap<&'a str, (&'a At<Text<PortName>>, &'a str)>,
    /// The planned names among those that did have a cable.
    pub moves_made: HashSet<&'a str>,
}

impl<'a> Chosen<'a> {
    pub fn state(&self) -> State {
        self.state.map(|state| state.0).unwrap_or_default()
    }

    pub fn take_port(&mut self, planned: &str) -> String {
        let Some((&planned, &(_, moved))) = self.moved_ports.get_key_value(planned) else {
            return planned.to_owned();
        };
        self.moves_made.insert(planned);
        moved.to_owned()
    }

    fn apply(&mut self, over: &'a Override) {
        self.layer = over.layer().over(self.layer);
        self.state = over.state.as_ref().or(self.state);
        self.asn = over.asn.as_ref().or(self.asn);
        self.router_id = over.router_id.as_ref().or(self.router_id);
        self.management = over.management.as_ref().or(self.management);
        self.loopback = over.loopback.as_ref().or(self.loopback);
        self.rack = over.rack.as_ref().or(self.rack);
        self.networks = over.networks.as_ref().or(self.networks);
        for (planned, moved) in &over.ports.0 {
            self.moved_ports.insert(&planned.0.0, (planned, &moved.0.0));
        }
    }
}

/// The most that an entry has applied to.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Matched {
    Nothing,
    /// Which takes only `management` and `state: absent`.
    Server,
    Node,
}

pub struct Overrides<'a> {
    entries: &'a [(At<Text<String>>, Override)],
    patterns: Vec<usize>,
    by_name: HashMap<&'a str, usize>,
    matched: Vec<Matched>,
    /// Kept to suggest what a misspelt name meant.
    names_seen: Vec<String>,
}

impl<'a> Overrides<'a> {
    pub fn new(entries: &'a Entries<Text<String>, Override>) -> Checked<Self> {
        let entries = &entries.0;
        let (mut patterns, mut by_name) = (Vec::new(), HashMap::new());
        for (index, (key, _)) in entries.iter().enumerate() {
            if !key.0.contains(['*', '?']) {
                if by_name.insert(key.0.as_str(), index).is_some() {
                    return Err(key.problem(format!("the key `{}` appears twice", key.0)));
                }
            } else if patterns.len() == MAX_PATTERNS || key.0.len() > MAX_PATTERN_LENGTH {
                return Err(key.problem(format!(
                    "the limit is {MAX_PATTERNS} patterns of up to {MAX_PATTERN_LENGTH} characters"
                )));
            } else {
                patterns.push(index);
            }
        }
        let matched = vec![Matched::Nothing; entries.len()];
        Ok(Overrides { entries, patterns, by_name, matched, names_seen: Vec::new() })
    }

    pub fn choose(&mut self, name: &str, below: Layer<'a>) -> Chosen<'a> {
        self.choose_for(Matched::Node, name, below)
    }

    pub fn choose_for_server(&mut self, name: &str) -> Chosen<'a> {
        self.choose_for(Matched::Server, name, Layer::default())
    }

    fn choose_for(&mut self, what: Matched, name: &str, below: Layer<'a>) -> Chosen<'a> {
        let entries = self.entries;
        let mut chosen = Chosen { layer: below, ..Chosen::default() };
        let patterns = self.patterns.iter().filter(|&&index| matches(&entries[index].0.0, name));
        for &index in patterns.chain(self.by_name.get(name)) {
            self.matched[index] = what.max(self.matched[index]);
            chosen.apply(&entries[index].1);
        }
        if !entries.is_empty() {
            self.names_seen.push(name.to_owned());
        }
        chosen
    }

    /// Of the entries that say more than the servers that they match can take.
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let says_more = |it: &Override| {
            let has_numbers = it.asn.is_some() || it.router_id.is_some() || it.loopback.is_some();
            let has_prefixes = it.rack.is_some() || it.networks.is_some();
            let is_drained = it.state.is_some_and(|state| state.0 == State::Drained);
            has_numbers
                || has_prefixes
                || is_drained
                || !it.ports.0.is_empty()
                || !it.layer().is_empty()
        };
        let of_servers =
            self.entries.iter().zip(&self.matched).filter(|it| *it.1 == Matched::Server);
        of_servers.filter(move |((_, over), _)| says_more(over)).map(|((key, _), _)| {
            format!("{}: only `management` and `state: absent` have an effect on a host that is not a BGP node", key.0)
        })
    }

    pub fn check_all_matched(&self) -> Checked<()> {
        let Some(index) = self.matched.iter().position(|&it| it == Matched::Nothing) else {
            return Ok(());
        };
        let key = &self.entries[index].0;
        let mut hint = suggestion(&key.0, self.names_seen.iter().map(String::as_str));
        if let (true, Some(example)) = (hint.is_empty(), self.names_seen.first()) {
            hint = format!(": names here look like `{example}`");
        }
        Err(key.problem(format!("`{}` matches no node{hint}", key.0)))
    }
}

/// `*` stands for any text and `?` for one character.
pub(super) fn matches(pattern: &str, name: &str) -> bool {
    let fits = |piece: &str, text: &[u8]| {
        piece.len() == text.len() && piece.bytes().zip(text).all(|(a, &b)| a == b'?' || a == b)
    };
    let name = name.as_bytes();
    let Some((head, rest)) = pattern.split_once('*') else { return fits(pattern, name) };
    let (middle, tail) = rest.rsplit_once('*').unwrap_or(("", rest));
    let Some(inner) = name.len().checked_sub(head.len() + tail.len()) else { return false };
    let (start, rest) = name.split_at(head.len());
    let (mut inner, end) = rest.split_at(inner);
    fits(head, start)
        && fits(tail, end)
        && middle.split('*').filter(|piece| !piece.is_empty()).all(|piece| {
            let found = inner.windows(piece.len()).position(|window| fits(piece, window));
            found.map(|at| inner = &inner[at + piece.len()..]).is_some()
        })
}

#[cfg(test)]
mod tests {
    use super::matches;

    #[test]
    fn patterns_match_whole_names() {
        for pattern in ["*", "p1-*", "*leaf12", "p?-leaf??", "*-*f*2", "p1-leaf12*", "**1**"] {
            assert!(matches(pattern, "p1-leaf12"), "{pattern}");
        }
        for pattern in ["leaf*", "*leaf1", "p?-leaf?", "*f*l*", "p1-leaf12*2", "?"] {
            assert!(!matches(pattern, "p1-leaf12"), "{pattern}");
        }
    }
}
