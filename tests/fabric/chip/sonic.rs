//! `fabric-sonic`, against a real Redis.

use std::fs::File;
use std::process::{Child, Command};

use fabric_core::api::Drain;
use fabric_gen::output::Renderer;
use fabricbgpd::dataplane::sonic::Database::{Config, State};
use nix::sys::signal::kill;
use nix::unistd::Pid;
use serde_json::Value;

use super::*;

/// Its standard error goes where the daemon's log would.
struct Agent(Child);

impl Agent {
    fn start(node: &Node) -> Agent {
        let mut command = Command::new("fabric-sonic");
        command.args([
            "run",
            "--database",
            Redis::SOCKET,
            "--config",
            "/run/own.yaml",
            "--state-dir",
            "/run/state",
        ]);
        command.stderr(must(
            File::options().create(true).append(true).open(node.dir().join("daemon.log")),
        ));
        let agent = Agent(must(node.spawn(&mut command)));
        eventually(|| node.run("fabricctl", &["status"]).with_context(|| node.log()));
        agent
    }

    fn stop(mut self) {
        must(kill(Pid::from_raw(self.0.id() as i32), Signal::SIGTERM));
        assert!(eventually(|| self.0.try_wait()?.context("it still runs")).success());
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

/// The usual schema, for a [`Hub`] with two links.
const TABLES: &str = r#"{
  "DEVICE_METADATA": {"localhost": {"hostname": "hub", "type": "LeafRouter", "bgp_asn": "65000"}},
  "LOOPBACK_INTERFACE": {"Loopback0": {}, "Loopback0|10.0.0.1/32": {}},
  "BGP_NEIGHBOR": {
    "10.255.1.1": {"asn": "65001", "name": "n1", "local_addr": "10.255.1.0", "admin_status": "up"},
    "10.255.2.1": {"asn": "65002", "name": "n2", "local_addr": "10.255.2.0", "admin_status": "up"}
  }
}"#;

fn hub_with_tables() -> (Hub, Redis, Fpmsyncd) {
    let hub = Hub::new(2);
    hub.node.add_address("lo", "10.0.0.1/32");
    let (redis, chip) = (Redis::start(&hub.node), Fpmsyncd::start(&hub.node, Release::WithGroups));
    chip.use_database(&redis);
    redis.load(TABLES);
    (hub, redis, chip)
}

fn state(redis: &Redis, neighbor: &str) -> String {
    redis.get(State, &format!("NEIGH_STATE_TABLE|{neighbor}")).remove("state").unwrap_or_default()
}

#[test]
fn the_daemon_runs_from_config_db_and_follows_it() {
    let (hub, redis, chip) = hub_with_tables();
    redis.set(State, "NEIGH_STATE_TABLE|10.9.9.9", &[("state", "Established")]);
    let agent = Agent::start(&hub.node);
    let [one, two] = [hub.dial(1), hub.dial(2)];
    one.announce(&[V4]);
    two.expect_only(&["10.0.0.1/32", V4]);
    chip.expect_route(V4, &["e1"]);
    expect_eq(|| ["10.255.1.1", "10.9.9.9"].map(|it| state(&redis, it)), ["Established", ""]);

    let answer = hub.node.shell("fabric-sonic vtysh -c 'show ip bgp vrf default summary json'");
    let summary = &must(serde_json::from_str::<Value>(&answer))["ipv4Unicast"];
    let peer = &summary["peers"]["10.255.1.1"];
    assert_eq!([&summary["as"], &peer["remoteAs"], &peer["pfxRcd"]], [65000, 65001, 1]);
    let routes: Value =
        must(serde_json::from_str(&hub.node.shell("fabric-sonic vtysh -c 'show ip route json'")));
    assert_eq!(routes[V4][0]["offloaded"], true);
    assert_has(hub.node.fails("fabric-sonic vtysh -c 'configure terminal'"), "fabricctl");

    redis.set(Config, "BGP_DEVICE_GLOBAL|STATE", &[("tsa_enabled", "true")]);
    two.expect_only(&["10.0.0.1/32"]);
    expect_eq(
        || two.expect_route("10.0.0.1/32").1.communities.contains(&parse("12345:12345")),
        true,
    );
    assert_has(hub.node.shell("fabric-sonic tsc"), "Maintenance");
    redis.set(Config, "BGP_DEVICE_GLOBAL|STATE", &[("tsa_enabled", "false")]);
    redis.set(Config, "STATIC_ROUTE|10.8.0.0/16", &[("nexthop", "10.255.1.1")]);
    two.expect_only(&["10.0.0.1/32", "10.8.0.0/16", V4]);
    chip.expect_route("10.8.0.0/16", &["e1"]);
    assert_eq!(hub.node.flaps(), 0);

    redis.set(Config, "DEVICE_METADATA|localhost", &[("bgp_asn", "many")]);
    hub.node.expect_log("the config stays as it was");
    redis.set(Config, "DEVICE_METADATA|localhost", &[("bgp_asn", "65000")]);
    redis.set(Config, "BGP_NEIGHBOR|10.255.1.1", &[("admin_status", "down")]);
    expect_eq(|| state(&redis, "10.255.1.1"), "Idle (Admin)");
    redis.delete(Config, "BGP_NEIGHBOR|10.255.1.1");
    expect_eq(|| state(&redis, "10.255.1.1"), "");
    chip.expect_like_kernel();
    assert!(!two.is_closed());

    agent.stop();
    assert_eq!(state(&redis, "10.255.2.1"), "");
    chip.expect_like_kernel();
}

#[test]
fn with_a_config_of_its_own_tsa_drains_it_and_a_warm_stop_leaves_the_chip_alone() {
    let (hub, redis, chip) = hub_with_tables();
    hub.node.write(
        "own.yaml",
        &Hub::config(&format!("fpm: {{database: {}}}", Redis::SOCKET), &["role: downlink"; 2]),
    );
    redis.set(Config, "BGP_DEVICE_GLOBAL|STATE", &[("tsa_enabled", "true")]);
    let agent = Agent::start(&hub.node);
    assert_eq!(hub.node.shell("fabric-sonic tsc"), "System Mode: Maintenance\n");
    redis.set(Config, "BGP_DEVICE_GLOBAL|STATE", &[("tsa_enabled", "false")]);
    expect_eq(|| hub.node.shell("fabric-sonic tsc"), "System Mode: Normal\n");
    let peer = hub.dial(1);
    peer.announce(&[V4]);
    chip.expect_route(V4, &["e1"]);

    redis.enable_warm_restart();
    agent.stop();
    chip.restart();
    let _agent = Agent::start(&hub.node);
    expect_eq(|| chip.is_reconciling(), true);
    assert_eq!(chip.ports_to(V4).unwrap(), ["e1"]);
    let _peers = [hub.dial(1), hub.dial(2)];
    expect_eq(|| chip.ports_to(V4), None);
}

#[test]
fn tsa_takes_hold_while_the_daemon_is_still_drained_from_its_start() {
    let (hub, redis, _chip) = hub_with_tables();
    let settings = format!("fpm: {{database: {}}}\ndrained_start: 10m", Redis::SOCKET);
    hub.node.write("own.yaml", &Hub::config(&settings, &["role: downlink"; 2]));
    let _agent = Agent::start(&hub.node);
    let status = hub.node.status();
    assert!(status.drain != Drain::Off && !status.drained_by_command);

    redis.set(Config, "BGP_DEVICE_GLOBAL|STATE", &[("tsa_enabled", "true")]);
    expect_eq(|| hub.node.status().drained_by_command, true);
}

#[test]
fn a_change_that_cannot_be_written_is_tried_again() {
    let (hub, redis, _chip) = hub_with_tables();
    let _agent = Agent::start(&hub.node);
    let peer = hub.dial(1);
    hub.node.shell("rm /run/state/config_db.yaml; mkdir /run/state/config_db.yaml");
    redis.set(Config, "STATIC_ROUTE|10.8.0.0/16", &[("nexthop", "10.255.2.1")]);
    hub.node.expect_log("cannot write the config");

    hub.node.shell("rmdir /run/state/config_db.yaml");
    peer.expect_route("10.8.0.0/16");
}

#[test]
fn sessions_outlive_redis_and_its_next_life_is_followed() {
    let (hub, redis, _chip) = hub_with_tables();
    let _agent = Agent::start(&hub.node);
    let peer = hub.dial(1);
    drop(redis);
    hub.node.expect_log("cannot reach Redis");
    let redis = Redis::start(&hub.node);
    redis.load(
        &TABLES.replace(r#""Loopback0": {},"#, r#""Loopback0": {}, "Loopback0|fd00::1/128": {},"#),
    );
    expect_eq(|| state(&redis, "10.255.1.1"), "Established");
    peer.expect_route("10.0.0.1/32");
    assert_eq!(hub.node.flaps(), 0);
}

#[test]
fn a_fabric_runs_from_its_generated_tables() {
    let net = Net::planned(
        "{name: t, platform: sonic, leaves: {count: 2, down: Ethernet0, up: Ethernet4-8/4}, spines: {count: 2, down: Ethernet0-4/4}}",
    );
    let renderer = must(Renderer::new(net.fabric()));
    let start = |(id, planned): (_, &fabric_gen::model::Node)| {
        let node = net.node(&planned.name);
        let (redis, chip) = (Redis::start(&node), Fpmsyncd::start(&node, Release::WithGroups));
        let files = must(renderer.files(fabric_gen::model::Machine::Node(id)));
        redis.load(&files.iter().find(|(name, _)| name == "config_db.json").unwrap().1);
        (Agent::start(&node), redis, chip)
    };
    let switches = Vec::from_iter(net.fabric().nodes.iter().enumerate().map(start));
    net.expect_full_ecmp();
    net.expect_pings();
    switches.iter().for_each(|(_, _, chip)| chip.expect_like_kernel());
    net.all()
        .iter()
        .for_each(|node| assert!(!node.log().contains("not carried over"), "{}", node.log()));
}

#[test]
fn an_agent_that_was_killed_is_followed_by_one_that_can_stop_the_daemon() {
    let (hub, _redis, chip) = hub_with_tables();
    let agent = Agent::start(&hub.node);
    let old = hub.dial(1);
    drop(agent);
    let agent = Agent::start(&hub.node);
    expect_eq(|| old.is_closed(), true);
    eventually(|| {
        (hub.node.log().matches("started as hub").count() == 2)
            .then_some(())
            .context("no new daemon runs")
    });
    let peer = hub.dial(1);
    peer.announce(&[V4]);
    chip.expect_route(V4, &["e1"]);
    agent.stop();
    expect_eq(|| chip.ports_to(V4), None);
}
