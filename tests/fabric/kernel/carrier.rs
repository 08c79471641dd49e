//! Ports whose loss of carrier Linux holds back for up to a second, as it does a NIC's.

use std::os::fd::AsRawFd;

use super::*;

/// A veth counts as physical if both its ends have the same index.
fn cable_physically(near: &Node, far: &Node, port: &str, index: u32) {
    let namespace = must(far.enter(|| Ok(std::fs::File::open("/proc/thread-self/ns/net")?)));
    let path = format!("/proc/{}/fd/{}", std::process::id(), namespace.as_raw_fd());
    near.ip(&format!(
        "link add name {port} index {index} type veth peer name {port} index {index} netns {path}"
    ));
    [near, far].iter().for_each(|node| node.restore(port));
}

/// The witness is a port that loses its carrier first, and that nobody asks. The kernel tells of
/// held-back events in their order, so only a daemon that asks can be ahead of it.
#[test]
fn a_second_lost_carrier_is_seen_before_the_kernel_tells_of_it() {
    let mut star = Star::new(0);
    let witness = star.net.add("witness");
    star.uplinks = 2;
    for (port, index) in [("up1", 901), ("up2", 902)] {
        cable_physically(&star.leaf, &star.far, port, index);
    }
    cable_physically(&witness, &star.far, "watched", 903);
    star.leaf.start_with(&star.config(""));
    let mut links = must(witness.enter(|| {
        let nobody = Netlink::open()?;
        Ok(Netlink::listen(&[libc::RTNLGRP_LINK], nobody.id())?)
    }));

    // The kernel's second is shared by the whole machine, and may end at any moment.
    eventually(|| {
        star.far.restore("watched");
        let _uplinks = [("up1", 65101), ("up2", 65102)].map(|(port, asn)| {
            star.far.restore(port);
            star.leaf.ip(&format!("address replace fe80::1/64 dev {port}"));
            star.far.ip(&format!("address replace fe80::2/64 dev {port}"));
            star.peer(port, asn)
        });
        expect_eq(|| star.leaf.status().established, 2);
        star.far.cut("up1");
        expect_eq(|| star.leaf.status().established, 1);

        while links.take(|_| {})? == Heard::Messages {}
        star.far.ip("link set watched down\nlink set up2 down");
        expect_eq(|| star.leaf.status().established, 0);
        ensure!(links.take(|_| {})? == Heard::Nothing, "the kernel has told of the witness first");
        Ok(())
    });
}
