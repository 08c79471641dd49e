//! A Dragonfly+ on the real kernel.

use support::site::Site;
use support::*;

const FAR_RACK: &str = "10.64.64.0/24";

fn intent(groups: usize, routing: &str) -> String {
    format!(
        "name: t\ndragonfly: {{groups: {groups}, routing: {routing}}}\nleaves: 1\nspines: 1\nhosts: {{count: 1, routed: true}}\n"
    )
}

/// The ports by which a spine sends on a packet that has arrived by `port`.
fn onward(site: &Site, spine: &str, port: &str, [from, to]: [&str; 2]) -> String {
    let get =
        format!("ip route get {to} from {from} iif {port} ipproto udp sport $it dport 9 2>&1");
    site.shell(
        spine,
        &format!(
            "for it in $(seq 32); do {get} || true; done | grep -o 'dev [^ ]*' | sort -u | xargs"
        ),
    )
}

#[test]
fn a_packet_from_a_global_link_takes_a_minimal_path_or_none() {
    let site = Site::up(&intent(4, "spread"));
    let (_net, [spine]) = site.machines(["p1-spine1"]);
    let families = [["10.64.128.3", "10.64.64.3"], ["fd00:64:0:80::3", "fd00:64:0:40::3"]];
    for ends in families {
        assert_eq!(onward(&site, "p1-spine1", "down1", ends), "dev up1 dev up2 dev up3\n");
        assert_eq!(onward(&site, "p1-spine1", "up2", ends), "dev up1\n");
    }
    let trace = || site.run("trace intent.yaml p1-rack1-host1 p2-rack1-host1").unwrap();
    assert_has(trace(), "3 paths");

    spine.cut("up1");
    spine.expect_route(FAR_RACK, &["up2", "up3"]);
    families
        .into_iter()
        .for_each(|ends| expect_eq(|| onward(&site, "p1-spine1", "up2", ends), "\n".to_owned()));
    assert_has(trace(), "2 paths");
    assert_has(site.run("status intent.yaml").unwrap_err(), "66% of their global link bandwidth");
    spine.restore("up1");
    site.expect_verified();

    site.shell("p1-spine1", "ip rule del iif up2; ip route flush table 18664");
    expect_eq(|| onward(&site, "p1-spine1", "up2", families[0]), "dev up1\n".to_owned());
}

#[test]
fn a_minimal_route_that_another_program_replaces_is_missed_and_put_back() {
    let site = Site::up(&intent(2, "minimal"));
    let (_net, [spine]) = site.machines(["p1-spine1"]);
    let ours = || spine.ip("route show table 18664 protocol bgp").lines().count();
    spine.expect_converged();
    let before = ours();
    for key in ["10.64.0.0/24 metric 20", "default metric 4294967295"] {
        spine.ip(&format!("route replace unreachable {key} table 18664"));
        expect_eq(|| spine.status().converged, false);
        spine.ip(&format!("route delete unreachable {key} table 18664"));
        spine.expect_converged();
        assert_eq!(ours(), before);
    }
}

#[test]
fn the_last_global_sessions_end_with_their_table_even_if_resets_are_deferred() {
    let site = Site::up(&intent(3, "spread"));
    let (_net, [spine, far]) = site.machines(["p1-spine1", "p2-spine1"]);
    far.expect_route("10.64.128.0/24", &["up1", "up2"]);
    let config = spine.config();
    let rest = config.lines().filter(|line| !line.contains("role: global"));
    must(spine.configure(Daemon::OURS, &Vec::from_iter(rest).join("\n")));
    spine.ctl("reload --defer-resets");
    far.expect_route("10.64.128.0/24", &["up2"]);
    far.expect_no_route("10.64.0.0/24");
}

#[test]
fn drain_restart_growth_and_a_change_of_routing_lose_nothing() {
    let site = Site::up(&intent(3, "minimal"));
    let (_net, [spine, sender, receiver]) =
        site.machines(["p1-spine1", "p1-rack1-host1", "p2-rack1-host1"]);
    let traffic = sender.send_traffic("10.64.0.3", &receiver, "10.64.64.3");
    spine.expect_route(FAR_RACK, &["up1"]);
    site.shell("p1-spine1", "fabricctl drain up1 --wait");
    spine.expect_route(FAR_RACK, &["up2"]);
    for name in ["p1-spine1", "p3-spine1"] {
        site.shell(name, "fabricctl restart");
    }
    site.shell("p1-spine1", "fabricctl wait; fabricctl undrain up1");
    site.apply(&intent(4, "spread"));
    spine.expect_route(FAR_RACK, &["up1", "up2", "up3"]);
    site.apply(&(intent(4, "adaptive") + "mtu: 9000"));
    spine.expect_route(FAR_RACK, &["up1"]);
    site.expect_verified();
    expect_no_loss([traffic]);
}

#[test]
fn status_names_the_racks_that_two_faults_have_parted() {
    let site = Site::up("name: t\ndragonfly: {groups: 2}\nleaves: 1\nspines: 2\n");
    let (_net, [near, far]) = site.machines(["p1-leaf1", "p2-leaf1"]);
    near.cut("up1");
    far.cut("up2");
    site.expect_findings(&["no route to"]);
    eventually(|| {
        let printed = site.run("status intent.yaml").unwrap_err();
        ensure!(printed.contains("no path is left between p1-leaf1 and p2-leaf1"), "{printed}");
        Ok(())
    });
}
