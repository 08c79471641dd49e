//! Seeded faults on a mixed fabric under traffic. After every ten, every kernel must match a
//! graph search, and every chip its kernel.
//! Every third cable is never struck, and must never be quarantined, whatever its daemons suffer.
//! `CHAOS_FAULTS=1000 CHAOS_SEED=7 make chaos` runs longer, or another story, and `CHAOS_BFD_MS`
//! sets BFD's interval.

use std::collections::BTreeSet;
use std::time::Duration;
use std::{env, thread};

use fabric_core::api::{Bfd, Neighbor, State};
use support::{
    Clos, Daemon, Features, Fpmsyncd, Net, Node, PATIENCE, Release, Signal, expect_eq, must, parse,
};

const OURS: Daemon = Daemon::OURS;
const FAULTS_AT_ONCE: usize = 10;
const MOST_FAILED_CABLES: usize = 10;
const CHIPS: [(&str, Release); 6] = [
    ("spine1", Release::WithGroups),
    ("spine2", Release::WithoutGroups),
    ("leaf1", Release::WithoutGroups),
    ("leaf3", Release::WithGroups),
    ("leaf4", Release::WithGroups),
    ("leaf5", Release::WithoutGroups),
];

struct Chaos {
    clos: Clos,
    chips: [Fpmsyncd; CHIPS.len()],
    random: fastrand::Rng,
    /// Those of the failed cables that keep their carrier.
    silent: BTreeSet<[String; 2]>,
    drained: Option<String>,
}

pub fn setting(name: &str, default: usize) -> usize {
    env::var(name).map_or(default, |text| parse(&text))
}

#[test]
fn every_kernel_matches_the_shortest_paths_after_any_faults() {
    let (seed, faults) = (setting("CHAOS_SEED", 1), setting("CHAOS_FAULTS", 40));
    let spines = [OURS, OURS, Daemon::FRR10, Daemon::BIRD3];
    let leaves = [&[OURS; 14][..], &[Daemon::FRR8, Daemon::BIRD2]].concat();
    // Slow enough that the peers keep it up on a busy machine, and that only some SIGSTOPs trip it.
    let features = Features { bfd_ms: Some(setting("CHAOS_BFD_MS", 700) as u32), ..Features::NONE };
    let mut clos = Clos::plan(Net::default(), &spines, &leaves, features);
    CHIPS.iter().for_each(|(name, release)| clos.router(name).more = release.setting());
    clos.build();
    let chips = CHIPS.map(|(name, release)| Fpmsyncd::start(&clos.node(name), release));
    clos.start();
    clos.expect_shortest_paths();
    clos.expect_quiet();
    let traffic = clos.traffic("leaf1", "leaf2");
    let random = fastrand::Rng::with_seed(seed as u64);
    let mut chaos = Chaos { clos, chips, random, silent: BTreeSet::new(), drained: None };
    let before = chaos.usage();

    for fault in 1..=faults {
        println!("seed {seed}, fault {fault}: {}", chaos.strike());
        if fault % FAULTS_AT_ONCE == 0 {
            chaos.expect_shortest_paths();
            chaos.clos.expect_quiet();
            chaos.chips.iter().for_each(Fpmsyncd::expect_like_kernel);
            traffic.iter().for_each(|traffic| must(traffic.wait_until_clean(PATIENCE)));
        }
    }

    chaos.mend_everything();
    expect_eq(|| chaos.usage().held, before.held);
    let after = chaos.usage();
    println!("before: {before:?}\nafter: {after:?}");
    println!("FRR 8 forgot a neighbor's address {} times", chaos.clos.reminders());
    assert!(after.most_memory_kib < 2 * before.most_memory_kib);
}

/// But for a spine's groups to the other spines. Those go by detours, and which leaves offer one
/// depends on the order of events.
fn count_nexthops(node: &Node) -> usize {
    let routes = node.routes();
    let spines = (101..=104).flat_map(|it| [format!("10.0.0.{it}/32"), format!("fd00::{it}/128")]);
    let detours = spines.filter(|_| node.name().starts_with("spine"));
    let groups: BTreeSet<_> = detours.filter_map(|it| routes.get(&parse(&it))?.nexthop).collect();
    node.nexthops().len() - groups.len()
}

#[derive(Debug)]
struct Usage {
    /// Descriptors, routes and nexthop objects, over all of our daemons.
    held: [usize; 3],
    most_memory_kib: u64,
}

impl Chaos {
    /// Does one thing, and says what.
    fn strike(&mut self) -> String {
        let struck =
            Vec::from_iter(self.clos.cables.iter().filter(|it| !self.is_healthy(it)).cloned());
        let cable = self.random.choice(struck).unwrap();
        let failed = self.random.choice(self.clos.failed.clone());
        // leaf1 and spine1 are never killed, so that a slow leak has the whole run to show.
        let (node, nap) = (self.random.choice(self.ours()).unwrap(), self.random.u64(0..2500));
        let name = node.name();
        match (self.random.u8(0..11), failed) {
            (0 | 1, Some(failed)) => self.mend(&failed),
            (2, _) if self.may_fail(&cable) => {
                self.clos.cut(&cable[0], &cable[1]);
                format!("cut {cable:?}")
            }
            (3, _) if self.may_fail(&cable) && self.is_guarded(&cable) => {
                self.clos.silence(&cable[0], &cable[1]);
                self.silent.insert(cable.clone());
                format!("silence {cable:?}")
            }
            (4, _) if !self.clos.failed.contains(&cable) => {
                self.clos.cut(&cable[0], &cable[1]);
                thread::sleep(Duration::from_millis(nap / 10));
                self.clos.restore(&cable[0], &cable[1]);
                format!("flap {cable:?}")
            }
            (5, _) if !["leaf1", "spine1"].contains(&name) => {
                self.review_quarantines(&node);
                node.kill();
                node.start();
                format!("SIGKILL {name}")
            }
            (6, _) => {
                must(node.signal(Signal::SIGSTOP));
                thread::sleep(Duration::from_millis(nap));
                must(node.signal(Signal::SIGCONT));
                format!("SIGSTOP {name} for {nap} ms")
            }
            (7, _) => {
                self.clos.change(name, |router| router.rejects_tagged ^= true);
                format!("reload {name}")
            }
            (8, _) => self.move_the_drain(name),
            (9, _) => {
                let commands =
                    ["nexthop flush", "route flush proto bgp", "-6 route flush proto bgp"];
                let command = self.random.choice(commands).unwrap();
                // A flush fails when the repair is quicker than its next round.
                _ = node.0.shell(&format!("ip {command}"));
                format!("ip {command} on {name}")
            }
            (10, _) => {
                let (index, restarts) = (self.random.usize(..CHIPS.len()), self.random.bool());
                if restarts {
                    self.chips[index].restart()
                } else {
                    self.chips[index].hang_up()
                }
                format!("fpmsyncd of {} hangs up, restarting: {restarts}", CHIPS[index].0)
            }
            _ => self.strike(),
        }
    }

    fn is_healthy(&self, cable: &[String; 2]) -> bool {
        self.clos.cables.iter().step_by(3).any(|healthy| healthy == cable)
    }

    /// Releases the cables that were struck too often, and fails if any other was found bad.
    fn review_quarantines(&self, node: &Node) {
        for Neighbor { name, interface, link, .. } in node.neighbors() {
            let mut cable = [node.name().to_owned(), interface.unwrap()];
            cable.sort();
            if self.is_healthy(&cable) {
                assert!(link.sign.is_none() && link.quarantines == 0, "{cable:?}: {link:?}");
            } else if link.sign.is_some() {
                node.ctl(&format!("release {name}"));
            }
        }
    }

    fn expect_shortest_paths(&self) {
        self.clos.expect(|| {
            self.ours().iter().for_each(|node| self.review_quarantines(node));
            self.clos.check_shortest_paths()
        });
    }

    fn ours(&self) -> Vec<Node> {
        self.clos.all().into_iter().filter(|node| node.daemon() == OURS).collect()
    }

    /// The search knows paths around a drained node, but not those of last resort through it.
    fn is_connected(&self) -> bool {
        let others = self.clos.routers.len() - 1;
        self.clos.routers.keys().all(|origin| self.clos.wanted_ports(origin).len() == others)
    }

    fn may_fail(&mut self, cable: &[String; 2]) -> bool {
        if self.clos.failed.len() == MOST_FAILED_CABLES || !self.clos.failed.insert(cable.clone()) {
            return false;
        }
        let connected = self.is_connected();
        self.clos.failed.remove(cable);
        connected
    }

    /// Whether BFD is up on it. Until then only the hold timer, of three minutes here, would notice
    /// a silence (RFC 5882 4.1). We can see that only at an end of our own.
    ///
    /// FRR 10 also ignores a failure of BFD within the second in which its session has come up.
    fn is_guarded(&self, [leaf, spine]: &[String; 2]) -> bool {
        let ends = [(leaf, spine), (spine, leaf)].map(|(name, port)| (self.clos.node(name), port));
        let mut ours = ends.iter().filter(|(node, _)| node.daemon() == OURS).peekable();
        let is_up = |(node, port): &(Node, &String)| {
            let neighbor = node.neighbor(port);
            let is_settled = neighbor.state == State::Established && neighbor.state_seconds >= 1;
            neighbor.bfd == Bfd::Up
                && (is_settled || self.clos.node(port).daemon() != Daemon::FRR10)
        };
        ours.peek().is_some() && ours.all(is_up)
    }

    fn mend(&mut self, cable: &[String; 2]) -> String {
        match self.silent.remove(cable) {
            true => self.clos.unsilence(&cable[0], &cable[1]),
            false => self.clos.restore(&cable[0], &cable[1]),
        }
        format!("mend {cable:?}")
    }

    fn move_the_drain(&mut self, name: &str) -> String {
        if let Some(drained) = self.drained.take() {
            self.clos.change(&drained, |router| router.drained = false);
            return format!("undrain {drained}");
        }
        self.clos.router(name).drained = true;
        if !self.is_connected() {
            self.clos.router(name).drained = false;
            return self.strike();
        }
        self.clos.change(name, |_| {});
        self.drained = Some(name.to_owned());
        format!("drain {name}")
    }

    fn mend_everything(&mut self) {
        for cable in self.clos.failed.clone() {
            self.mend(&cable);
        }
        if let Some(drained) = self.drained.clone() {
            self.move_the_drain(&drained);
        }
        self.expect_shortest_paths();
        self.clos.expect_quiet();
        self.chips.iter().for_each(Fpmsyncd::expect_like_kernel);
    }

    fn usage(&self) -> Usage {
        let ours = self.ours();
        let counts: [fn(&Node) -> usize; 3] =
            [Node::open_files, |node| node.routes().len(), count_nexthops];
        let held = counts.map(|count| ours.iter().map(count).sum());
        Usage { held, most_memory_kib: ours.iter().map(Node::memory).max().unwrap_or_default() }
    }
}
