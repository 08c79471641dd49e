//! `fabric-gen trace`, held against real packets.

use std::io::IoSliceMut;
use std::net::{IpAddr, UdpSocket};
use std::os::fd::AsRawFd;

use nix::net::if_::if_indextoname;
use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg, setsockopt, sockopt};
use serde_json::Value;
use support::*;

use support::site::Site;

/// The port on which a real packet of the flow arrives.
fn arrival(from: &Node, to: &Node, [source, destination]: [IpAddr; 2], source_port: u16) -> String {
    let sender = must(from.enter(|| Ok(UdpSocket::bind((source, source_port))?)));
    must(to.enter(|| {
        let receiver = UdpSocket::bind((destination, 4791))?;
        match destination {
            IpAddr::V4(_) => setsockopt(&receiver, sockopt::Ipv4PacketInfo, &true)?,
            IpAddr::V6(_) => setsockopt(&receiver, sockopt::Ipv6RecvPacketInfo, &true)?,
        }
        receiver.set_read_timeout(Some(PATIENCE))?;
        sender.send_to(&[0], (destination, 4791))?;
        let (mut byte, mut control) = ([0], nix::cmsg_space!(libc::in6_pktinfo));
        let mut buffers = [IoSliceMut::new(&mut byte)];
        let message = recvmsg::<()>(
            receiver.as_raw_fd(),
            &mut buffers,
            Some(&mut control),
            MsgFlags::empty(),
        )?;
        let index = match message.cmsgs()?.next() {
            Some(ControlMessageOwned::Ipv4PacketInfo(info)) => info.ipi_ifindex as u32,
            Some(ControlMessageOwned::Ipv6PacketInfo(info)) => info.ipi6_ifindex,
            other => panic!("{other:?}"),
        };
        Ok(if_indextoname(index)?.to_string_lossy().into_owned())
    }))
}

/// With two cables to each spine, the last port shows the choices of both the leaf and the spine.
#[test]
fn a_flow_takes_the_path_that_is_shown() {
    let intent = "name: t\nspines: 3\nleaves: {count: 2, links: 2}\nnodes: {spine2: {daemon: frr}, spine3: {daemon: bird}}\n";
    let site = Site::up(intent);
    site.shell(
        "spine1",
        "echo 'resilient_hashing: true' >> /run/fabricbgpd.yaml; fabricctl reload; fabricctl wait",
    );
    let (_net, [from, to]) = site.machines(["leaf1", "leaf2"]);
    let has_seed = std::path::Path::new("/proc/sys/net/ipv4/fib_multipath_hash_seed").exists();
    for (family, source_port) in ["", "-6"].into_iter().cycle().zip(50000..50024) {
        let printed = site
            .run(&format!("trace intent.yaml leaf1 leaf2 {family} --sport {source_port} --json"))
            .unwrap();
        let trace: Value = must(serde_json::from_str(&printed));
        let addresses = ["source", "destination"].map(|key| parse(trace[key].as_str().unwrap()));
        let steps = trace["steps"].as_array().unwrap();
        let mut exits = steps.iter().flat_map(|step| step["out"].as_array().unwrap());
        let real = format!("leaf2:{}", arrival(&from, &to, addresses, source_port));
        assert!(exits.any(|exit| exit["to"] == real), "{real}: {printed}");
        // Before Linux 6.11 the seed is secret, and one of the two choices cannot be known.
        assert_eq!(trace["paths"] == 1, has_seed, "{printed}");
    }
}

#[test]
fn every_path_is_shown_with_where_it_narrows_or_ends_and_why() {
    let site = Site::up("name: t\nspines: 3\nleaves: 2\nhosts: {count: 1, routed: true}\n");
    let trace = |ends: &str| site.run(&format!("trace intent.yaml {ends}"));
    let expect = |ends: &str, succeeds: bool, parts: &[&str]| {
        eventually(|| {
            let outcome = trace(ends);
            let (Ok(printed) | Err(printed)) = &outcome;
            ensure!(
                outcome.is_ok() == succeeds && parts.iter().all(|it| printed.contains(it)),
                "{printed}"
            );
            Ok(())
        })
    };
    expect(
        "rack1-host1 rack2-host1",
        true,
        &["3 paths, which all get there", "spine3:down1", "33.3%", "arrives"],
    );
    expect("rack1-host1 rack2-host1 --hosts none -6", true, &["3 paths", "handed over"]);
    site.shell("leaf2", "ip route add blackhole 10.64.1.128/25");
    expect(
        "rack1-host1 10.64.1.200",
        false,
        &["nothing gets there", "ENDS: its best route is a blackhole route to 10.64.1.128/25"],
    );
    expect("leaf1 192.0.2.1", false, &["ENDS: it has no route"]);
    expect("rack1-host1 rack2-hots1", false, &["did you mean rack2-host1?"]);

    site.shell("spine3", "fabricctl drain");
    site.shell("leaf2", "ip link set up1 down");
    let narrows = "It narrows at leaf1 from 3 ports to 1, without up1, up3: leaf2:up1 to spine1:down2 is down";
    expect(
        "rack1-host1 rack2-host1",
        true,
        &["1 path, which gets there", narrows, "; spine3 is drained"],
    );
    site.shell("spine3", "fabricctl undrain; echo 0 > /proc/sys/net/ipv4/ip_forward");
    expect(
        "rack1-host1 rack2-host1",
        false,
        &["only 50% of the flows get there", "ENDS: forwarding is off"],
    );
}

#[test]
fn a_pin_a_hosts_own_link_and_the_way_out_are_named() {
    let external = "external: {wan: {asn: 64999, accept: [0.0.0.0/0], announce: [10.64.0.0/14], links: [{at: 'leaf1:wan0'}]}}";
    let site = Site::up(&format!(
        "name: t\nspines: 2\nleaves: 2\nhosts: {{count: 1, routed: true}}\npinned_paths: destination\n{external}"
    ));
    let expect = |ends: &str, part: &str| {
        eventually(|| {
            let (Ok(printed) | Err(printed)) = site.run(&format!("trace intent.yaml {ends}"));
            ensure!(printed.contains(part), "{printed}");
            Ok(())
        })
    };
    expect("rack1-host1 rack2-host1", ": the path is pinned");
    expect("leaf2 198.51.100.1", "wan, handed over");
    site.shell("leaf1", "ip link set wan0 down");
    expect("leaf2 198.51.100.1", "At the way out, leaf1:wan0 to wan is down");
    site.shell("rack2-host1", "ip link set up1 down");
    expect("rack2-host1 rack1-host1", "on up1, the port is down");
}
