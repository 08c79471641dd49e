//! Ports, sysctls, and the files that bring them back after a reboot.

use support::*;

use support::site::{SMALL, Site};

#[test]
fn a_new_mtu_and_new_cables_reach_the_ports_and_the_boot_files_on_any_daemon() {
    let intent =
        format!("{SMALL}hosts: {{count: 1, routed: true}}\nnodes: {{leaf2: {{daemon: frr}}}}\n");
    let site = Site::up(&intent);
    let (_net, [one, two]) = site.machines(["rack1-host1", "rack2-host1"]);
    let traffic = one.send_traffic("10.64.0.3", &two, "10.64.1.3");

    let changed = format!("{}mtu: 9100\n", intent.replace("leaves: 3", "leaves: 4"));
    site.intend(&changed);
    site.expect_findings(&[
        "leaf2:up1: MTU: it is 1500, and the intent has 9100",
        "spine1: boot file",
    ]);
    assert_has(site.apply(&changed), "mtu 1500 -> 9100");
    site.run("verify intent.yaml").unwrap();
    expect_no_loss([traffic]);
    site.shell("rack1-host1", "ping -M do -s 9000 -c 1 -w 60 10.64.3.3");

    // What each machine would boot with is what `build` writes.
    site.run("build intent.yaml --out out").unwrap();
    for machine in ["spine1", "leaf2", "rack1-host1"] {
        let compare = format!(
            "diff -r out/{machine}/networkd /run/networkd; cmp out/{machine}/setup.sh /run/setup.sh
             cmp out/{machine}/sysctl.conf /run/sysctl.d/70-fabric.conf"
        );
        site.shell(machine, &compare);
    }
    assert_has(
        site.shell("spine1", "cat /etc/systemd/network/20-fabric-unnumbered.network"),
        "down4",
    );
    assert_has(site.apply(&changed), "already runs this intent.");
}

#[test]
fn link_addresses_that_a_dead_apply_has_left_are_removed() {
    let site = Site::up(SMALL);
    site.shell("leaf1", "ip address add 100.64.0.1/31 dev up1");
    site.expect_findings(&["100.64.0.1/31"]);
    site.apply(SMALL);
    assert_eq!(site.shell("leaf1", "ip -4 address show dev up1"), "");
}

#[test]
fn drift_in_the_set_up_is_mended_and_what_is_not_ours_stays() {
    let intent = format!("{SMALL}addressing: numbered\n");
    let site = Site::up(&intent);
    site.shell("leaf1", "ip link set up1 mtu 1400; ip address add 192.0.2.7/32 dev lo; ip address add 10.64.0.254/24 dev rack");
    site.expect_findings(&["leaf1:up1: MTU: it is 1400, and 1500 at spine1:down1"]);
    site.shell(
        "leaf1",
        "ip link set up1 mtu 1500; echo 0 > /proc/sys/net/ipv4/fib_multipath_hash_policy",
    );
    site.shell("leaf2", "rm /run/setup.sh /etc/systemd/network/20-fabric-*; ip address delete 10.64.1.1/24 dev rack");
    site.expect_findings(&[
        "leaf2:rack: port set-up: still to do: rack address 10.64.1.1/24 added",
    ]);

    let printed = site.apply(SMALL);
    assert_has(&printed, "net.ipv4.fib_multipath_hash_policy 0 -> ");
    assert_has(&printed, "leaf2: install its setup.sh or its networkd files");
    site.run("verify intent.yaml").unwrap();
    let addresses = site.shell("leaf1", "ip -4 -brief address; ls /etc/systemd/network");
    assert!(addresses.contains("192.0.2.7") && addresses.contains("10.64.0.254"), "{addresses}");
    assert!(!addresses.contains("100.64.") && !addresses.contains("port-up1"), "{addresses}");
}
