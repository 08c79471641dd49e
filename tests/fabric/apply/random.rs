//! Random keys of a running lab's intent change, again and again, under traffic.
//! `APPLY_STEPS=50 APPLY_SEED=7` runs longer, or another story.

use std::collections::BTreeMap;

use fabric_core::api;
use support::*;

use crate::chaos::setting;
use support::site::Site;

/// The values that each key can take. `KEY` stands for the path of a key file.
const CHOICES: [&[&str]; 15] = [
    &["spines: 2", "spines: 3"],
    &["leaves: 2", "leaves: 4", "leaves: {count: 4, timers: {hold: 21s}}"],
    &[
        "hosts: {count: 1, routed: true}",
        "hosts: {count: 2, routed: true}",
        "hosts: [{count: 1, routed: true, leaves: 1-2}]",
        "hosts: 1",
    ],
    &["", "timers: {hold: 30s}", "timers: {hold: 60s, keepalive: 5s}"],
    &["", "mtu: 9100", "mtu: 4200"],
    &["", "md5_key_file: KEY"],
    &["", "bfd: {interval: 1s, multiplier: 9}", "bfd: {interval: 2s, multiplier: 9}"],
    &["", "addressing: numbered"],
    &["", "families: ipv4"],
    &["", "detours: false"],
    &["", "weighted_ecmp: true", "resilient_hashing: true"],
    &["", "speed: 400G"],
    &["", "drained_links: ['leaf1:up1']", "drained_links: ['spine1:down2']"],
    &[
        "",
        "nodes: {spine1: {state: drained}}",
        "nodes: {leaf2: {networks: 203.0.113.0/24, management: 192.0.2.2, metrics: true}}",
        "nodes: {leaf1: {loopback: 10.9.9.9, router_id: 10.0.0.1}}",
    ],
    &[
        "",
        "external: {wan: {asn: 64999, accept: 0.0.0.0/0, links: [{at: 'leaf1:wan1', ip: 192.0.2.129/31}]}}",
    ],
];

const KERNEL: &str = "cd /proc/sys/net; grep . ipv?/fib_multipath_hash_* ipv4/conf/*/rp_filter ipv4/conf/*/forwarding
    ip -o link | sed -E 's/^[0-9]+: ([^:@]+).* (mtu [0-9]+).*/\\1 \\2/' | sort
    ip -o link show master rack 2> /dev/null | sed -E 's/^[0-9]+: ([^:@]+).*/member \\1/' | sort
    ip -o address show scope global | tr -s ' ' | cut -d ' ' -f 2-4 | sort
    ip -4 rule | sort; ip -6 rule | sort
    cd /run; ls; grep -r . setup.sh networkd sysctl.d | sort; cat *.yaml 2> /dev/null || true";

/// All that a machine of the lab has, but for what differs from one start to the next.
fn state(site: &Site) -> Result<BTreeMap<String, String>> {
    let mut machines = BTreeMap::new();
    for entry in std::fs::read_dir(site.dir().join("nodes"))? {
        let name = entry?.file_name().to_string_lossy().into_owned();
        let mut text = site.shell(&name, KERNEL);
        let ask = |what| site.shell(&name, &format!("ip -json {what}"));
        let routes =
            fabric_gen::lab::list_routes([&ask("-4 route"), &ask("-6 route")], &ask("nexthop"))?;
        let mut routes: Vec<_> = routes
            .iter()
            .map(|(prefix, it)| format!("{prefix} {} {:?}\n", it.kind, it.ports()))
            .collect();
        routes.sort();
        text += &routes.concat();
        if site.dir().join("nodes").join(&name).join("fabricbgpd.yaml").exists() {
            let neighbors: Vec<api::Neighbor> =
                serde_json::from_str(&site.shell(&name, "fabricctl --json neighbors"))?;
            let mut sessions: Vec<_> = neighbors
                .into_iter()
                .map(|it| {
                    format!(
                        "{:?}\n",
                        (it.name, it.state, it.hold_seconds, it.families, it.bfd, it.drain)
                    )
                })
                .collect();
            sessions.sort();
            text += &(sessions.concat()
                + &site.shell(&name, "fabricctl config; fabricctl reload --dry-run"));
        }
        machines.insert(name, text);
    }
    Ok(machines)
}

#[track_caller]
fn expect_like_a_fresh_lab(site: &Site, intent: &str) {
    let fresh = Site::up(intent);
    eventually(|| {
        let (found, wanted) = (state(site)?, state(&fresh)?);
        ensure!(
            found.keys().eq(wanted.keys()),
            "{:?} in place of {:?}",
            found.keys(),
            wanted.keys()
        );
        for ((name, found), wanted) in found.iter().zip(wanted.values()) {
            let differing =
                found.lines().zip(wanted.lines()).find(|(found, wanted)| found != wanted);
            ensure!(found == wanted, "{name} first differs in {differing:#?}:\n{found}");
        }
        Ok(())
    });
}

#[test]
fn after_each_apply_the_lab_equals_a_fresh_one_and_loses_only_what_the_dry_run_foretold() {
    let mut random = fastrand::Rng::with_seed(setting("APPLY_SEED", 1) as u64);
    let mut chosen = [0; CHOICES.len()];
    let written = |chosen: &[usize], key: &str| {
        let lines =
            CHOICES.iter().zip(chosen).map(|(values, &index)| format!("{}\n", values[index]));
        format!("name: t\n{}", lines.collect::<String>().replace("KEY", key))
    };
    let site = Site::up(&written(&chosen, ""));
    let key = site.write("key", "first");
    for step in 0..setting("APPLY_STEPS", 4) {
        let old = written(&chosen, &key);
        for _ in 0..random.usize(1..=4) {
            let index = random.usize(..CHOICES.len());
            chosen[index] =
                (chosen[index] + random.usize(1..CHOICES[index].len())) % CHOICES[index].len();
        }
        if random.u8(..4) == 0 {
            site.write("key", &format!("key-{step}"));
        }
        let intent = written(&chosen, &key);
        let planned = site.dry_run(&intent).unwrap_or_else(|refusal| panic!("{intent}{refusal}"));
        println!("Step {step}:\n{}{planned}", intent.replace("\n\n", "\n"));

        // From NIC to NIC where the hosts stay, and else from rack to rack.
        let stays = |part: &str| old.contains(part) && intent.contains(part);
        let (names, last) = if stays("routed") {
            (["rack1-host1", "rack2-host1"], 3)
        } else {
            (["leaf1", "leaf2"], 1)
        };
        let (_net, [one, two]) = site.machines(names);
        let mut traffic =
            vec![one.send_traffic(format!("10.64.0.{last}"), &two, format!("10.64.1.{last}"))];
        if !old.contains("families") && !intent.contains("families") {
            traffic.push(two.send_traffic(
                format!("fd00:64:0:1::{last}"),
                &one,
                format!("fd00:64::{last}"),
            ));
        }
        site.apply(&intent);
        let lost: usize = traffic.into_iter().map(|traffic| stop_traffic(traffic).lost).sum();

        // Most of what a dry run warns of is not this traffic. Only these warnings excuse its loss.
        let excuses = ["it is the only way", "those of its servers"];
        assert!(
            lost == 0 || excuses.iter().any(|excuse| planned.contains(excuse)),
            "{lost} packets were lost"
        );
        expect_like_a_fresh_lab(&site, &intent);
    }
}
