//! What the ends of a flow can be called, in lower case, and which host port each name means.

use std::cell::Cell;
use std::collections::BTreeMap;

use anyhow::{Context, Result};
use fabricbgpd::text::closest;

use crate::flows::flow::Flow;
use crate::flows::hosts::Hosts;

pub struct Names<'a> {
    hosts: &'a Hosts,
    meanings: BTreeMap<String, Meaning>,
}

impl<'a> Names<'a> {
    pub fn of(hosts: &'a Hosts) -> Self {
        let mut meanings = BTreeMap::<_, Meaning>::new();
        for (number, host) in hosts.all.iter().enumerate() {
            let ports = std::iter::once(&host.port).chain(&host.nic);
            let nodes = ports.clone().filter_map(|port| Some(port.split_once(':')?.0));
            let addresses: Vec<_> =
                host.own_addresses.iter().map(|it| it.addr().to_string()).collect();
            for name in
                ports.map(String::as_str).chain(nodes).chain(addresses.iter().map(String::as_str))
            {
                meanings.entry(name.to_lowercase()).or_default().ports.push(number);
            }
        }
        Names { hosts, meanings }
    }

    /// Each name means its first port again, so that no file depends on another.
    pub fn start_over(&self) {
        self.meanings.values().flat_map(|it| &it.turns).for_each(|turn| turn.set(0));
    }

    pub fn has(&self, name: &str) -> bool {
        self.meanings.contains_key(name)
    }

    /// Whether the text's first word is a name, whatever separates it from the rest.
    pub fn has_first_word_of(&self, text: &str) -> bool {
        text.split([' ', ',', ';', '\t', '|']).next().is_some_and(|word| self.has(word))
    }

    pub fn flow(&self, from: &str, to: &str) -> Result<Flow> {
        let all = &self.hosts.all;
        let joined = |a: usize, b: usize| a != b && all[a].shares_plane_with(&all[b]);
        let (senders, receivers) = (self.meaning(from)?, self.meaning(to)?);
        let source = senders
            .next(0, |it| receivers.ports.iter().any(|&other| joined(it, other)))
            .with_context(|| {
            format!("a flow needs two ports on one plane, and {from} and {to} are not")
        })?;
        let destination = receivers.next(1, |it| joined(source, it)).expect("the source has one");
        Ok(Flow::new(source, destination))
    }

    fn meaning(&self, name: &str) -> Result<&Meaning> {
        self.meanings.get(name).with_context(|| {
            let hint = match closest(name, self.meanings.keys().map(String::as_str)) {
                Some(meant) => format!("did you mean {meant}?"),
                None => format!("name a leaf, or a host such as {}", self.hosts.all[0].name()),
            };
            format!("there is no host or leaf {name:?}: {hint}")
        })
    }
}

/// The name of a leaf, or of a host with several ports, means each of its ports in turn.
#[derive(Default)]
struct Meaning {
    ports: Vec<usize>,
    /// Those taken as a source, and as a destination.
    turns: [Cell<usize>; 2],
}

impl Meaning {
    fn next(&self, end: usize, fits: impl Fn(usize) -> bool) -> Option<usize> {
        let turn = &self.turns[end];
        let in_turn = self.ports.iter().map(|_| turn.replace(turn.get() + 1) % self.ports.len());
        in_turn.map(|index| self.ports[index]).find(|&port| fits(port))
    }
}
