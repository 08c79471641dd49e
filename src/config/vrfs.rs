//! Checks the `vrfs` section, but for its neighbors, and fills in its defaults.

use std::collections::BTreeMap;

use fabric_core::fpm::VRF_PREFIX;
use fabric_core::settings::{Evpn, MAX_VNI, MAX_VRFS, Vrf};
use fabric_core::wire::{ExtendedCommunity, RouteDistinguisher, RouteTarget};

use super::checks::{Checked, number, sorted, switched};
use super::file::{self, File};
use super::origination::{aggregates, from_ports};
use super::policies::Policies;
use crate::ports::check_port_name;
use crate::yaml::{At, List, ShortOr, Text};

/// With the other communities of an EVPN route, these leave room in an UPDATE of 4,096 bytes.
const MAX_TARGETS: usize = 256;

pub fn resolve(file: &File, policies: &Policies) -> Checked<Vec<Vrf>> {
    let management = management_vrf(file)?;
    let has_fpm = !matches!(file.fpm.as_deref(), None | Some(ShortOr::Short(false)));
    let (mut vrfs, mut vnis, mut distinguishers) = (Vec::new(), BTreeMap::new(), BTreeMap::new());
    for (name, written) in &file.vrfs {
        let refuse = |cause: String| Err(written.problem(cause));
        check_port_name(name).map_err(|cause| written.problem(cause))?;
        if has_fpm && !name.starts_with(VRF_PREFIX) {
            return refuse(format!(
                "with `fpm`, a VRF's name has to begin with {VRF_PREFIX}: fpmsyncd drops the routes of any other"
            ));
        } else if has_fpm && written.vni.is_some() {
            return refuse(
                "`vni` does not work with `fpm`: the chip would get none of the EVPN routes".into(),
            );
        } else if vrfs.len() == MAX_VRFS {
            return refuse(format!("there are more than {MAX_VRFS} VRFs"));
        } else if name == "default" {
            return refuse("what belongs to no VRF stands at the top of the file".into());
        } else if Some(name) == management.as_ref() {
            return refuse(format!("{name} is the management_vrf, so it cannot be a tenant's"));
        }
        let evpn = evpn(written, file, policies)?;
        if let Some(Evpn { vni, distinguisher, .. }) = evpn {
            if let Some(other) = vnis.insert(vni, name) {
                return refuse(format!("{other} has the VNI {vni} too: each VRF needs its own"));
            }
            if let Some(other) = distinguishers.insert(distinguisher, name) {
                return refuse(format!(
                    "{other} has the route distinguisher {distinguisher} too: give one of them another `route_distinguisher`"
                ));
            }
        }
        let connected = written.announce.connected.as_ref();
        vrfs.push(Vrf {
            name: name.clone(),
            networks: sorted(written.networks.0.iter().map(|prefix| prefix.0)),
            aggregates: aggregates(&written.aggregates)?,
            connected: connected
                .map_or(Ok(None), |it| switched(it, |it| from_ports(it, policies)))?,
            evpn,
        });
    }
    Ok(vrfs)
}

pub fn management_vrf(file: &File) -> Checked<Option<String>> {
    let Some(at) = &file.management_vrf else { return Ok(None) };
    check_port_name(&at.0).map_err(|cause| at.problem(cause))?;
    Ok(Some(at.0.clone()))
}

/// The defaults of the targets are FRR's, so the two agree with none written.
fn evpn(written: &At<file::Vrf>, file: &File, policies: &Policies) -> Checked<Option<Evpn>> {
    let [import_targets, export_targets] = [&written.import_targets, &written.export_targets]
        .map(|own| own.as_ref().or(written.route_targets.as_ref()));
    let Some(vni) = number("vni", written.vni, 1..=MAX_VNI)? else {
        let has_targets = import_targets.is_some() || export_targets.is_some();
        let has_policies = written.import.is_some() || written.export.is_some();
        return match has_targets || has_policies || written.route_distinguisher.is_some() {
            true => Err(written.problem("a route distinguisher, targets, `import` and `export` are for EVPN: give this VRF a `vni`")),
            false => Ok(None),
        };
    };
    let automatic = RouteDistinguisher::of_address(file.router_id.0, vni as u16);
    Ok(Some(Evpn {
        vni,
        distinguisher: written.route_distinguisher.map_or(automatic, |Text(it)| it),
        import_targets: import_targets.map(targets).transpose()?,
        export_targets: match export_targets {
            Some(written) => targets(written)?,
            None => vec![ExtendedCommunity::route_target(file.asn.0.0 as u16, vni)],
        },
        import: policies.find(written.import.as_ref())?,
        export: policies.find(written.export.as_ref())?,
    }))
}

fn targets(written: &At<List<Text<RouteTarget>>>) -> Checked<Vec<ExtendedCommunity>> {
    match written.0.len() {
        1..=MAX_TARGETS => Ok(sorted(written.0.iter().map(|&Text(RouteTarget(it))| it))),
        _ => {
            Err(written.problem(format!("list 1 to {MAX_TARGETS} route targets, such as 65000:7")))
        }
    }
}

#[cfg(test)]
mod tests {
    use fabric_core::settings::Peer;

    use crate::config::tests::{config, error};

    #[test]
    fn a_vni_is_all_that_evpn_needs_and_addresses_may_repeat() {
        let config = config(
            "families: [ipv4, EVPN]
neighbors: [{interface: swp1, role: uplink}, {interface: swp2, role: external}]
vrfs:
  red: {vni: 70001, neighbors: [{address: 10.1.0.2, role: downlink}]}
  blue: {vni: 7, route_targets: '1:2', import_targets: 'rt:1:3', neighbors: [{address: 10.1.0.2, role: downlink}]}",
        );
        let [blue, red] = [0, 1].map(|index| config.vrfs[index].evpn.clone().unwrap());
        assert_eq!(red.distinguisher.to_string(), format!("{}:4465", config.router_id));
        assert_eq!(red.export_targets[0].to_string(), format!("rt:{}:70001", config.asn.0 as u16));
        assert!(
            red.imports(&"rt:9:70001".parse().unwrap()) && !red.imports(&blue.export_targets[0])
        );
        assert!(
            blue.imports(&"rt:1:3".parse().unwrap())
                && blue.export_targets[0].to_string() == "rt:1:2"
        );
        let summary = |it: &fabric_core::settings::Neighbor| (Peer::to_string(&it.peer), it.evpn);
        assert_eq!(
            Vec::from_iter(config.neighbors.iter().map(summary)),
            [("swp1", true), ("swp2", false), ("10.1.0.2%blue", false), ("10.1.0.2%red", false)]
                .map(|(name, has_evpn)| (name.to_owned(), has_evpn))
        );
    }

    #[test]
    fn what_would_mix_tenants_or_do_nothing_is_refused() {
        let neighbor = |keys| format!("vrfs: {{red: {{neighbors: [{{role: downlink, {keys}}}]}}}}");
        for (text, cause) in [
            ("vrfs: {a: {vni: 7}, b: {vni: 7}}".into(), "a has the VNI 7 too"),
            ("vrfs: {a: {vni: 7}, b: {vni: 65543}}".into(), "a has the route distinguisher"),
            ("vrfs: {a: {vni: 16777216}}".into(), "vni must be from 1 to 16777215"),
            ("vrfs: {a: {import_targets: '1:2'}}".into(), "give this VRF a `vni`"),
            ("vrfs: {a: {vni: 7, export_targets: 'soo:1:2'}}".into(), "not a route target"),
            ("vrfs: {a-name-that-is-too-long: {}}".into(), "a-name-that-is-too-long"),
            ("management_vrf: a\nvrfs: {a: {}}".into(), "is the management_vrf"),
            ("fpm: true\nvrfs: {a: {}}".into(), "has to begin with Vrf"),
            ("fpm: true\nvrfs: {Vrf1: {vni: 7}}".into(), "does not work with `fpm`"),
            (
                "fpm: true\nvrfs: {Vrf1: {neighbors: [{interface: eth0, role: downlink}]}}".into(),
                "off the chip",
            ),
            (neighbor("prefix: 10.0.0.0/24"), "cannot be a `prefix`"),
            (neighbor("address: 10.0.0.2, bfd: true"), "cannot have BFD"),
            (neighbor("address: 10.0.0.2, multihop: true"), "has to be on a link"),
            (neighbor("interface: swp1, families: evpn"), "cannot carry EVPN"),
            (
                neighbor("interface: swp1") + "\nneighbors: [{interface: swp1, role: uplink}]",
                "already a neighbor",
            ),
        ] {
            let error = error(&text);
            assert!(error.contains(cause), "{text}: {error}");
        }
    }
}
