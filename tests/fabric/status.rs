//! `fabric-gen status` and the grouped `verify`, on a lab with real faults.
//!
//! The faults come in pairs. `STATUS_SWITCHES=32 STATUS_ALONE=1` makes a lab of 1,024 cables, tries
//! each fault by itself as well, and prints how long `status` takes.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::Instant;

use support::*;

use crate::chaos::setting;
use support::site::{SMALL, Site};

struct Fault {
    /// What the line for it has.
    named: &'static str,
    /// Each a node and a script.
    make: &'static [(&'static str, &'static str)],
    mend: &'static [(&'static str, &'static str)],
}

/// Scripts start with this.
const TOOLS: &str = r#"
    drop() { nft "table netdev t { chain c { type filter hook ingress device $1 priority 0; $2 drop; }; }"; }
    pass() { nft delete table netdev t; }
    with() { cp /run/fabricbgpd.yaml /run/kept; sed -i "s/'$1', /&$2, /" /run/fabricbgpd.yaml; fabricctl reload; }
    as_before() { cp /run/kept /run/fabricbgpd.yaml; fabricctl reload; }
    session() { until fabricctl neighbors $1 | grep -q "^State  *$2"; do sleep 0.05; done; }
    swap() {
        for port in up1 up2; do ip link set $port down; done
        ip link set up1 name other; ip link set up2 name up1; ip link set other name up2
        for port in up1 up2; do ip link set $port up; done
    }
"#;

#[rustfmt::skip]
const FAULTS: [Fault; 14] = [
    Fault { named: "leaf1:up1 to spine1:down1 is down (the port is set down on leaf1): leaf1 has",
        make: &[("leaf1", "ip link set up1 down")], mend: &[("leaf1", "ip link set up1 up")] },
    Fault { named: "spine2 is drained: ",
        make: &[("spine2", "fabricctl drain")], mend: &[("spine2", "fabricctl undrain")] },
    Fault { named: "leaf2:up1 to spine1:down2 is a one-way link (what leaf2 sends does not arrive)",
        make: &[("spine1", "drop down2")], mend: &[("spine1", "pass")] },
    Fault { named: "leaf3:up2 to spine2:down3 has a wrong MD5 key",
        make: &[("leaf3", "echo secret > /run/key; with up2 'md5_key_file: key'")], mend: &[("leaf3", "as_before")] },
    Fault { named: "leaf1:up3 to spine3:down1 is a silent link",
        make: &[("leaf1", "drop up3"), ("spine3", "drop down1")], mend: &[("leaf1", "pass"), ("spine3", "pass")] },
    Fault { named: "% of its packets, and is quarantined by leaf2: leaf2 has",
        make: &[("leaf2", "drop up4 'numgen random mod 5 == 0'")], mend: &[("leaf2", "pass; fabricctl release up4")] },
    Fault { named: "leaf3:up1 to spine1:down3 flaps, and is quarantined",
        make: &[("leaf3", "for _ in 1 2 3; do session up1 established; ip link set up1 down; session up1 idle; ip link set up1 up; done")],
        mend: &[("leaf3", "fabricctl release up1"), ("spine1", "fabricctl release down3")] },
    Fault { named: "leaf1:up4 to spine4:down1 has a wrong ASN",
        make: &[("leaf1", "with up4 'remote_asn: 7'")], mend: &[("leaf1", "as_before")] },
    Fault { named: "leaf4:up3 to spine3:down4 has unequal MTUs (1500 and 1400)",
        make: &[("spine3", "ip link set down4 mtu 1400")], mend: &[("spine3", "ip link set down4 mtu 1500")] },
    Fault { named: "leaf2:up2 to spine2:down2 is a wrong cable",
        make: &[("leaf2", "swap")], mend: &[("leaf2", "swap")] },
    Fault { named: "spine4: sysctl: net.ipv6.conf.all.forwarding is 0",
        make: &[("spine4", "echo 0 > /proc/sys/net/ipv6/conf/all/forwarding")],
        mend: &[("spine4", "echo 1 > /proc/sys/net/ipv6/conf/all/forwarding")] },
    Fault { named: "leaf1:up2 to spine2:down1 is shut down on spine2",
        make: &[("spine2", "fabricctl shutdown down1")], mend: &[("spine2", "fabricctl enable down1")] },
    Fault { named: "leaf3:up3 to spine3:down3 is drained on leaf3",
        make: &[("leaf3", "fabricctl drain up3")], mend: &[("leaf3", "fabricctl undrain up3")] },
    Fault { named: "fabricbgpd on spine1 is down: ",
        make: &[("spine1", "fabricctl stop")],
        mend: &[("spine1", "setsid fabricbgpd --config /run/fabricbgpd.yaml >> /run/daemon.log 2>&1 &")] },
];

/// Waits until the first lines name the faults, and no other link or node is blamed.
fn expect_named(site: &Site, faults: &[Fault]) {
    let run = |scripts: &[(&str, &str)]| {
        scripts.iter().for_each(|(node, script)| _ = site.shell(node, &format!("{TOOLS}{script}")))
    };
    faults.iter().for_each(|fault| run(fault.make));
    let (took, printed) = eventually(|| {
        let start = Instant::now();
        let printed = site.run("status intent.yaml").err().context("it is healthy")?;
        let is_beside = |line: &&str| {
            line.contains("config drift")
                || line.contains("up1 to spine1:down2 is a wrong")
                || line.starts_with("Together")
        };
        let first = Vec::from_iter(
            printed.lines().take_while(|it| !it.is_empty()).filter(|it| !is_beside(it)),
        );
        let is_named = |fault: &Fault| first.iter().any(|line| line.contains(fault.named));
        ensure!(first.len() == faults.len() && faults.iter().all(is_named), "{printed}");
        Ok((start.elapsed(), printed))
    });
    println!("in {took:.2?}:\n{printed}");
    faults.iter().for_each(|fault| run(fault.mend));
    eventually(|| site.run("status intent.yaml").map_err(anyhow::Error::msg));
}

#[test]
fn the_first_lines_name_each_fault() {
    let switches = setting("STATUS_SWITCHES", 4);
    let intent = format!(
        "name: t\nspines: {switches}\nleaves: {switches}\nbfd: {{interval: {}ms, multiplier: 5}}\n\
         nodes: {{spine4: {{daemon: frr}}, leaf4: {{daemon: bird}}}}\n",
        200 * switches.div_ceil(8)
    );
    // Each round has its own lab, since a link that fails in both would earn ever longer quarantines.
    let strike = |at_once| {
        let site = Site::up(&intent);
        FAULTS.chunks(at_once).for_each(|faults| expect_named(&site, faults));
    };
    strike(2);
    if setting("STATUS_ALONE", 0) > 0 {
        strike(1);
    }
}

#[test]
fn a_drained_spine_is_one_cause_in_status_verify_the_report_the_timeline_and_the_watch() {
    let site = Site::up(SMALL);
    assert_eq!(
        site.run("status intent.yaml").unwrap(),
        "t is healthy: 5 of 5 nodes answer, and 6 of 6 links are up.\n"
    );
    let mut watch = must(
        site.command("status intent.yaml --watch --interval 100ms").stdout(Stdio::piped()).spawn(),
    );
    let mut lines = BufReader::new(watch.stdout.take().unwrap()).lines().map(must);
    assert_has(lines.next().unwrap(), "is healthy");

    site.shell("spine2", "fabricctl drain --wait");
    let cause = "spine2 is drained: 3 leaves have 50% of their uplink bandwidth";
    assert!(lines.any(|line| line.ends_with(&format!("new   {cause}"))));
    let verified = site.run("verify intent.yaml").unwrap_err();
    assert!(
        verified.starts_with(cause) && verified.contains("What follows for the routes"),
        "{verified}"
    );

    site.shell("leaf3", "ip link set up1 down");
    let printed = eventually(|| {
        let printed = site.run("status intent.yaml --events --report page.html").unwrap_err();
        ensure!(printed.contains("has 2 faults") && printed.contains("down3: down"), "{printed}");
        Ok(printed)
    });
    assert_has(&printed, "Together: leaf3 has only drained uplinks left");
    assert!(printed.find("draining") < printed.find("up1: down"), "{printed}");
    let page = must(std::fs::read_to_string(site.path("page.html")));
    assert_eq!(page.matches("<g class=\"cause").count(), 2);

    site.shell("spine2", "fabricctl undrain");
    assert!(lines.any(|line| line.ends_with("over  spine2 is drained")));
    must(watch.kill());
    must(watch.wait());

    site.shell("leaf1", "sed -i 's/\"10.64.0.0.24\", //' /run/fabricbgpd.yaml; fabricctl reload");
    eventually(|| {
        let printed = site.run("status intent.yaml --json").unwrap_err();
        let causes = &serde_json::from_str::<serde_json::Value>(&printed)?["causes"];
        let kinds = Vec::from_iter(causes.as_array().into_iter().flatten().map(|it| &it["kind"]));
        ensure!(kinds == ["link_down", "setup", "routes"], "{printed}");
        Ok(())
    });
}
