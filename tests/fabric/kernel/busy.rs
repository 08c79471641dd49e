//! Long jobs hold up no repair, and memory follows the table.

use super::*;

/// Each rule looks at the AS path, so that no index of prefixes could cut it short.
fn long_policy(rules: u32) -> String {
    let rule = |number| format!("{{match: {{as_path: '* {number} *'}}, action: reject}}, ");
    format!("policies: {{long: [{}{{action: accept}}]}}", (1..rules).map(rule).collect::<String>())
}

#[test]
fn a_withdrawal_overtakes_the_reload_of_a_long_import_policy() {
    let neighbors = ["role: uplink, import: long"; 2];
    let (hub, uplinks) = Hub::running(&long_policy(1), neighbors);
    let prefixes = many(0..100_000);
    for (peer, asn) in uplinks.iter().zip(65001..) {
        for (prefix, origin) in prefixes.chunks(1).zip(100_000..) {
            peer.announce_with(&path(&[asn, origin]), prefix);
        }
    }
    let accepted = || hub.node.neighbors().iter().map(|it| it.prefixes.accepted).sum::<usize>();
    expect_eq(accepted, 2 * prefixes.len());
    hub.node.expect_converged();

    hub.node.reload(&Hub::config(&long_policy(4096), &neighbors));
    let last = prefixes[prefixes.len() - 1];
    uplinks.iter().for_each(|peer| peer.withdraw(&[last]));
    expect_eq(|| hub.node.run("ip", &["route", "get", &last.addr().to_string()]).is_ok(), false);
    assert!(!hub.node.status().converged, "the withdrawal has waited for the reload");
    assert_eq!(hub.node.flaps(), 0);
}

#[test]
fn a_large_table_is_printed_in_little_memory_and_gives_its_own_back_when_it_goes() {
    let star = Star::new(1);
    let uplinks = star.start("");
    let (empty, prefixes) = (star.leaf.memory(), many(0..200_000));
    for (prefix, origin) in prefixes.chunks(1).zip(100_000..) {
        announce_from(&uplinks[0], origin, prefix);
    }
    expect_eq(|| star.accepted(), prefixes.len());
    star.expect_quiet();
    let table = star.leaf.memory() - empty;

    // The JSON is several times as large as this limit on the client's data.
    let count = "ulimit -d 32768; fabricctl --json routes | grep -c '\"prefix\"'";
    assert_eq!(parse::<usize>(star.leaf.shell(count).trim()), prefixes.len());

    uplinks[0].withdraw(&prefixes);
    eventually(|| {
        let held = star.leaf.memory().saturating_sub(empty);
        ensure!(held < table / 8, "{held} KiB of {table} are still held");
        Ok(())
    });
}
