//! `fabric-gen import`, as a command. What each line becomes is tested in src/import.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::{DC1, Desk, assert_has};

const WITH_KEY: &str = "frr defaults datacenter
router bgp 65001
 bgp router-id 10.0.0.1
 neighbor swp1 interface remote-as external
 neighbor swp1 password hunter2
";

#[test]
fn a_line_that_is_not_carried_over_is_named_and_makes_the_status_1() {
    let desk = Desk::new();
    desk.write("frr.conf", &format!("{WITH_KEY}router ospf\n"));
    let output = desk.command("import frr.conf").output().unwrap();
    let [config, remarks] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    assert_eq!(output.status.code(), Some(1));
    assert_has(&config, "interface: swp1");
    assert_has(&remarks, "frr.conf:5: not carried over: `neighbor swp1 password ...`");
    assert_has(&remarks, "frr.conf:6: not carried over: `router ospf`");
    assert!(!(config + &remarks).contains("hunter2"));
}

#[test]
fn keys_go_to_files_that_only_their_owner_reads() {
    let desk = Desk::new();
    desk.write("frr.conf", &format!("\u{feff}{}", WITH_KEY.replace('\n', "\r\n")));
    assert!(!desk.run("import frr.conf --keys keys").unwrap().contains("hunter2"));
    assert_eq!(fs::read_to_string(desk.path("keys/swp1.key")).unwrap(), "hunter2\n");
    assert_eq!(fs::metadata(desk.path("keys/swp1.key")).unwrap().permissions().mode() & 0o077, 0);
}

#[test]
fn our_own_frr_configs_import_whole() {
    for more in ["", "addressing: numbered\nbfd: true", "weighted_ecmp: true"] {
        let desk = Desk::built(&format!("{DC1}daemon: frr\n{more}"));
        for node in ["p1-leaf1", "p2-leaf1", "p1-leaf3", "p2-spine1", "p1-spine1"] {
            desk.run(&format!("import out/{node}/frr.conf")).unwrap();
        }
    }
}
