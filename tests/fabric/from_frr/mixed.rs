//! Generated FRR nodes in a fabric with MD5 and with weights.

use std::collections::BTreeMap;

use serde_json::Value;

use super::*;

const MIXED: &str = "nodes: {leaf2: {daemon: frr}, spine2: {daemon: frr}}";

#[test]
fn frr_nodes_get_their_md5_keys_from_the_same_file() {
    for addressing in ["unnumbered", "numbered"] {
        let net = Net::planned(&format!(
            "{{name: t, spines: 2, leaves: 2, addressing: {addressing}, md5_key_file: /run/key, {MIXED}}}"
        ));
        net.all().iter().for_each(|node| node.write("key", "s3$cr`et\\\r\n"));
        net.start();
        net.expect_full_ecmp();
        net.expect_pings();
        let frr = net.node("spine2");
        assert_has(frr.shell("vtysh -c 'show running-config'"), "password s3$cr`et\\\n");
        frr.write("key", "one\n neighbor e9 shutdown");
        assert_eq!(frr.fails("sh /run/frr-keys.sh"), "/run/key: FRR needs a key of one word\n");
    }
}

/// The percentage of a prefix's traffic on each port.
fn shares(node: &Node, prefix: &str) -> Result<BTreeMap<String, u64>> {
    let routes: Vec<Value> = node.ip_json(&["route", "show", prefix])?;
    let route = routes.first().context("no route")?;
    let mut hops = route["nexthops"].as_array().cloned().unwrap_or_default();
    if let Some(id) = route["nhid"].as_u64() {
        let object = |id: u64| {
            anyhow::Ok(
                node.ip_json::<Value>(&["nexthop", "show", "id", &id.to_string()])?.remove(0),
            )
        };
        hops = object(id)?["group"].as_array().cloned().unwrap_or_default();
        for hop in &mut hops {
            hop["dev"] = object(hop["id"].as_u64().context("no id")?)?["dev"].clone();
        }
    }
    let weight = |hop: &Value| hop["weight"].as_f64().unwrap_or(1.0);
    let total: f64 = hops.iter().map(weight).sum();
    let share = |hop: &Value| {
        (
            hop["dev"].as_str().unwrap_or_default().to_owned(),
            (100.0 * weight(hop) / total).round() as u64,
        )
    };
    Ok(hops.iter().map(share).collect())
}

#[test]
fn weights_hold_across_frr_leaves_and_spines_on_400g_links() {
    let net = Net::running(&format!(
        "{{name: t, spines: 2, leaves: {{count: 2, links: 2}}, speed: 400G, weighted_ecmp: true, {MIXED}}}"
    ));
    let [ours, frr] = net.nodes(["leaf1", "leaf2"]);
    let expect = |node: &Node, prefix, wanted: [u64; 4]| {
        eventually(|| {
            let found = shares(node, prefix)?;
            // FRR rounds its weights down.
            ensure!(
                found.len() == 4
                    && found
                        .values()
                        .zip(wanted)
                        .all(|(found, wanted)| found.abs_diff(wanted) <= 1),
                "{} has {found:?}",
                node.name()
            );
            Ok(())
        })
    };
    for (near, far, prefix) in [(&ours, &frr, "10.64.1.0/24"), (&frr, &ours, "10.64.0.0/24")] {
        for (port, wanted) in [("up1", [17, 17, 33, 33]), ("up3", [33, 33, 17, 17])] {
            expect(near, prefix, [25; 4]);
            far.cut(port);
            expect(near, prefix, wanted);
            far.restore(port);
        }
    }
}
