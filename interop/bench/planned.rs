//! Planned paths: how fast real flows go on them, and how long a large plan takes.

use std::net::{TcpListener, TcpStream};
use std::time::Instant;

use support::site::Site;
use support::{Node, must};

use crate::elephants::{limit, race};
use crate::results::millis;

/// Of leaves, of spines, and of hosts on a leaf.
const WIDTH: usize = 4;
const SEEDS: u32 = 7;

/// For each hash seed, the slowest flow's milliseconds for a megabyte: under ECMP, on planned paths,
/// and on those that `apply` has planned round a dead link.
pub fn flows() -> Vec<Vec<f64>> {
    let plain = format!(
        "name: t\nfamilies: ipv4\nspines: {WIDTH}\nleaves: {WIDTH}\nhosts: {{count: {WIDTH}, routed: true}}\n"
    );
    let planned = format!("{plain}pinned_paths: {{jobs: ring}}");
    let site = Site::up(&plain);
    // Each host's successor is on the next leaf.
    let names: [String; WIDTH * WIDTH] =
        std::array::from_fn(|it| format!("rack{}-host{}", it % WIDTH + 1, it / WIDTH + 1));
    site.write("ring", &names.join(" "));
    let (_hosts, hosts) = site.machines(names.each_ref().map(String::as_str));
    let names: [String; 2 * WIDTH] =
        std::array::from_fn(|it| format!("{}{}", ["leaf", "spine"][it / WIDTH], it % WIDTH + 1));
    let (_switches, switches) = site.machines(names.each_ref().map(String::as_str));
    for (index, switch) in switches.iter().enumerate() {
        (1..=WIDTH)
            .for_each(|port| limit(switch, &format!("{}{port}", ["up", "down"][index / WIDTH])));
    }
    let slowest = || {
        Vec::from_iter((1..=SEEDS).map(|seed| {
            for (leaf, number) in switches[..WIDTH].iter().zip(0..) {
                must(leaf.sysctl(
                    "net.ipv4.fib_multipath_hash_seed",
                    &(seed * 100 + number).to_string(),
                ));
            }
            race(&connect_ring(&hosts), || 0).0.into_iter().fold(0.0, f64::max)
        }))
    };
    let even = slowest();
    site.apply(&planned);
    let intact = slowest();
    switches[0].cut("up1");
    switches[1].expect_route("10.64.0.0/24", &["up2", "up3", "up4"]);
    site.apply(&planned);
    let replanned = slowest();
    (0..SEEDS as usize).map(|seed| vec![even[seed], intact[seed], replanned[seed]]).collect()
}

fn connect_ring(hosts: &[Node]) -> Vec<(TcpStream, TcpStream)> {
    let connect = |index: usize| {
        let to = (index + 1) % hosts.len();
        let address = format!("10.64.{}.{}:0", to % WIDTH, 3 + 2 * (to / WIDTH));
        let listener = must(hosts[to].enter(|| Ok(TcpListener::bind(&address)?)));
        let sender = must(hosts[index].enter(|| Ok(TcpStream::connect(listener.local_addr()?)?)));
        (sender, must(listener.accept()).0)
    };
    (0..hosts.len()).map(connect).collect()
}

/// The milliseconds to read an intent of three tiers and plan one random ring of its 16,384 hosts,
/// and to plan that again round 64 dead links.
pub fn large() -> [f64; 2] {
    let shape =
        "name: t\nfamilies: ipv4\npods: 16\nleaves: 32\nspines: 32\nsuperspines: 32\nhosts: 32\n";
    let (folder, mut random) = (must(tempfile::tempdir()), fastrand::Rng::with_seed(1));
    let intent = folder.path().join("intent.yaml");
    let mut hosts = Vec::from_iter(
        must(fabric_gen::parse(shape, &intent)).servers.into_iter().map(|it| it.name),
    );
    random.shuffle(&mut hosts);
    must(std::fs::write(folder.path().join("ring"), hosts.join(" ")));

    let start = Instant::now();
    let fabric = must(fabric_gen::parse(&format!("{shape}pinned_paths: {{jobs: ring}}"), &intent));
    let (first, intact) = (start.elapsed(), &fabric.planned_paths);
    assert_eq!((intact.flows.len(), intact.slowest), (16_384, 1.0));
    let dead =
        random.choose_multiple(fabric.links.iter().map(|link| link.a), 64).into_iter().collect();
    let start = Instant::now();
    let replanned = fabric_gen::planned::plan(&fabric, intact.flows.clone(), &dead, &intact.exits);
    eprint!(" {replanned}");
    [first, start.elapsed()].map(millis)
}
