//! Four TCP flows that each want a whole uplink, under even ECMP, pins and adaptive weights.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use socket2::{Domain, Socket, Type};
use support::{Daemon, Node, must, parse};

use crate::results::millis;
use crate::stage::{Flavor, Stage};

const FLOWS: usize = 4;
const SEEDS: u32 = 7;
const MEGABITS: u32 = 50;
/// The flows run for this long before, and then for this long while, they are measured.
const WARM_UP: Duration = Duration::from_secs(2);
const WINDOW: Duration = Duration::from_secs(1);

const PINS: &str = "pins: [{via: {10.128.0.3: 10.2.0.1/32, 10.128.0.5: 10.2.0.2/32, \
                    10.128.0.7: 10.2.0.3/32, 10.128.0.9: 10.2.0.4/32}}]";
const ADAPTIVE: &str = "adaptive_weights: true";

struct Course {
    _stage: Stage,
    near: Node,
    sink: Node,
    config: String,
}

struct Run {
    /// The milliseconds that each flow takes for a megabyte.
    paces: Vec<f64>,
    weight_changes: u64,
}

/// For each hash seed, the slowest flow's pace under even ECMP, pins and adaptive weights.
pub fn colliding() -> Vec<Vec<f64>> {
    let course = Course::new(false);
    let slowest = |seed, steering| course.run(seed, steering).paces.into_iter().fold(0.0, f64::max);
    (1..=SEEDS).map(|seed| ["", PINS, ADAPTIVE].map(|it| slowest(seed, it)).into()).collect()
}

/// For each seed, with the receiver's one link as the bottleneck: the pace of all flows together
/// under even ECMP and adaptive weights, and how often the weights changed meanwhile.
pub fn incast() -> Vec<Vec<f64>> {
    let course = Course::new(true);
    let together = |run: &Run| run.paces.iter().map(|pace| pace.recip()).sum::<f64>().recip();
    let sample = |seed| {
        let [even, adaptive] = ["", ADAPTIVE].map(|steering| course.run(seed, steering));
        vec![together(&even), together(&adaptive), adaptive.weight_changes as f64]
    };
    (1..=SEEDS / 2).map(sample).collect()
}

/// Sends on each pair of a sender and a receiver at full speed. Returns the milliseconds that each
/// takes for a megabyte, and how far `counter` has gone meanwhile.
pub fn race(pairs: &[(TcpStream, TcpStream)], counter: impl Fn() -> u64) -> (Vec<f64>, u64) {
    let received = Vec::from_iter(pairs.iter().map(|_| AtomicU64::new(0)));
    let counts = || Vec::from_iter(received.iter().map(|it| it.load(Ordering::Relaxed)));
    thread::scope(|scope| {
        for ((sender, receiver), count) in pairs.iter().zip(&received) {
            let (mut sender, mut receiver) = (sender, receiver);
            scope.spawn(move || while sender.write_all(&[0; 1 << 16]).is_ok() {});
            scope.spawn(move || {
                let mut buffer = [0; 1 << 16];
                while let Ok(bytes @ 1..) = receiver.read(&mut buffer) {
                    count.fetch_add(bytes as u64, Ordering::Relaxed);
                }
            });
        }
        thread::sleep(WARM_UP);
        let (counted, before, start) = (counter(), counts(), Instant::now());
        thread::sleep(WINDOW);
        let (after, taken) = (counts(), millis(start.elapsed()));
        let counted = counter() - counted;
        for stream in pairs.iter().flat_map(|(sender, receiver)| [sender, receiver]) {
            _ = stream.shutdown(Shutdown::Both);
        }
        let pace = |(after, before): (&u64, u64)| taken * 1e6 / (after - before).max(1) as f64;
        (after.iter().zip(before).map(pace).collect(), counted)
    })
}

pub fn limit(node: &Node, port: &str) {
    limit_to(node, port, MEGABITS);
}

pub fn limit_to(node: &Node, port: &str, megabits: u32) {
    node.shell(&format!(
        "tc qdisc add dev {port} root tbf rate {megabits}mbit burst 16kb latency 10ms"
    ));
}

impl Course {
    fn new(incast: bool) -> Course {
        let mut stage = Stage::clos(Daemon::OURS, Flavor::Ipv4, FLOWS as u32, 2);
        let sink = stage.net.add("sink");
        stage.net.cable("leaf2:down1", "sink:up1");
        let [near, far] = stage.net.nodes(["leaf1", "leaf2"]);
        near.add_address("lo", "10.1.0.1/32");
        far.add_address("down1", "10.2.0.254/24");
        (1..=FLOWS).for_each(|host| sink.add_address("up1", format!("10.2.0.{host}/24")));
        sink.ip("route add default via 10.2.0.254");
        (1..=FLOWS).for_each(|up| limit(&near, &format!("up{up}")));
        if incast {
            limit(&far, "down1");
        }
        stage.router("leaf1").networks.push(parse("10.1.0.1/32"));
        stage.router("leaf2").networks.push(parse("10.2.0.0/24"));
        stage.start();
        let config = near.config().replace("role: uplink", "role: uplink, bandwidth: 50M");
        Course { _stage: stage, near, sink, config }
    }

    fn run(&self, seed: u32, steering: &str) -> Run {
        must(self.near.sysctl("net.ipv4.fib_multipath_hash_seed", &seed.to_string()));
        self.near.reload(&format!("{}\n{steering}\n", self.config));
        self.near.expect_converged();
        self.near.expect_route("10.2.0.0/24", &["up1", "up2", "up3", "up4"]);
        let pairs = self.connect(seed);
        let changes = || self.near.status().adaptive.map_or(0, |it| it.weight_changes);
        let (paces, weight_changes) = race(&pairs, changes);
        Run { paces, weight_changes }
    }

    /// Under one seed the flows have the same ports, and so hashes, however they are steered.
    fn connect(&self, seed: u32) -> Vec<(TcpStream, TcpStream)> {
        let listener = must(self.sink.enter(|| Ok(TcpListener::bind("0.0.0.0:5001")?)));
        let pair = |host: usize| {
            let socket =
                must(self.near.enter(|| Ok(Socket::new(Domain::IPV4, Type::STREAM, None)?)));
            must(socket.set_reuse_address(true));
            // A close then resets, which frees the ports for the next run.
            must(socket.set_linger(Some(Duration::ZERO)));
            let from: SocketAddr = parse(&format!("10.1.0.1:{}", 20_000 + seed));
            must(socket.bind(&from.into()));
            must(socket.connect(&parse::<SocketAddr>(&format!("10.2.0.{host}:5001")).into()));
            (socket.into(), must(listener.accept()).0)
        };
        (1..=FLOWS).map(pair).collect()
    }
}
