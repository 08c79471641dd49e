//! Which sysctls make Linux drop or crowd a fabric's traffic.
//!
//! The caller reads the values, so `fabricctl status` and `fabric-gen verify` judge alike.

use fabric_core::types::Family;

/// The bits of `fib_multipath_hash_fields` for the source and the destination port.
const PORT_FIELDS: u32 = 0x30;

/// Reads a number by its path below /proc/sys. None where the kernel has no such setting.
pub struct Sysctls<Read>(pub Read);

impl<Read: Fn(&str) -> Option<u32>> Sysctls<Read> {
    /// A sentence for each wrong setting of the whole node.
    pub fn node_faults(&self, family: Family) -> Vec<String> {
        let forwarding = match family {
            Family::Ipv4 => "net/ipv4/ip_forward",
            Family::Ipv6 => "net/ipv6/conf/all/forwarding",
        };
        let mut faults = Vec::new();
        if self.read(forwarding) == Some(0) {
            faults.push(fault(forwarding, 0, "packets are not forwarded", "1"));
        }
        faults.extend(self.hashing_faults(family));
        faults
    }

    fn hashing_faults(&self, family: Family) -> Vec<String> {
        const ONE_PATH: &str = "all flows between two hosts take one path";
        const POLARISED: &str = "a packet's earlier hash is reused, and links can stay idle";
        let policy_path = format!("net/{family}/fib_multipath_hash_policy");
        let fields_path = format!("net/{family}/fib_multipath_hash_fields");
        let Some(policy) = self.read(&policy_path) else { return Vec::new() };
        // The choice of fields came with policy 3, in Linux 5.14. Before that, 1 is the best.
        let fields = self.read(&fields_path);
        let has_ports = fields.is_some_and(|fields| fields & PORT_FIELDS == PORT_FIELDS);
        let remedy = match fields {
            None => "1".to_owned(),
            Some(_) if has_ports => "3".to_owned(),
            Some(_) => format!("3, and {} to 0x37", name(&fields_path)),
        };
        match (policy, fields) {
            (1, None) => Vec::new(),
            (3, Some(_)) if has_ports => Vec::new(),
            (3, Some(fields)) => vec![fault(&fields_path, fields, ONE_PATH, "0x37")],
            (1, Some(_)) => vec![fault(&policy_path, policy, POLARISED, &remedy)],
            _ => vec![fault(&policy_path, policy, ONE_PATH, &remedy)],
        }
    }

    /// A sentence for each setting that makes a port drop IPv4 traffic which it should forward.
    pub fn port_faults(&self, port: &str, has_ipv4_address: bool) -> Vec<String> {
        const DROPPED: &str = "packets that arrive by another port than the way back are dropped";
        let mut faults = Vec::new();

        // Linux goes by the higher of the two: 1 is strict, and 2 is loose. But on a port with no
        // IPv4 address, loose is as strict as strict (`no_addr` in `__fib_validate_source`).
        let filters = ["all", port].map(|scope| {
            let path = format!("net/ipv4/conf/{scope}/rp_filter");
            (self.read(&path).unwrap_or(0), path)
        });
        let mode = filters[0].0.max(filters[1].0);
        if mode == 1 || (mode > 1 && !has_ipv4_address) {
            let set = filters.iter().filter(|(value, _)| *value != 0);
            faults.extend(set.map(|(value, path)| fault(path, *value, DROPPED, "0")));
        }

        // With `ip_forward` off, every port is off, and the node's own fault says so.
        let forwarding = format!("net/ipv4/conf/{port}/forwarding");
        if self.read(&forwarding) == Some(0) && self.read("net/ipv4/ip_forward") != Some(0) {
            faults.push(fault(&forwarding, 0, "packets from that port are not forwarded", "1"));
        }
        faults
    }

    fn read(&self, path: &str) -> Option<u32> {
        (self.0)(path)
    }
}

pub(super) fn fault(path: &str, value: u32, harm: &str, remedy: &str) -> String {
    format!("{} is {value}, so {harm}: set it to {remedy}", name(path))
}

/// As sysctl(8) spells it, with a slash for the dot of a port such as `swp1.100`.
fn name(path: &str) -> String {
    let parts: Vec<String> = path.split('/').map(|part| part.replace('.', "/")).collect();
    parts.join(".")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each setting is given by the end of its path.
    fn kernel(settings: &[(&str, u32)]) -> Sysctls<impl Fn(&str) -> Option<u32>> {
        Sysctls(|path: &str| settings.iter().find(|it| path.ends_with(it.0)).map(|it| it.1))
    }

    #[test]
    fn the_hash_policy_asked_for_is_the_best_that_the_kernel_has() {
        for (policy, fields, wanted) in [
            (0, None, Some("set it to 1")),
            (1, None, None),
            (2, None, Some("set it to 1")),
            (0, Some(0x37), Some("set it to 3")),
            (1, Some(0x07), Some("set it to 3, and net.ipv6.fib_multipath_hash_fields to 0x37")),
            (3, Some(0x07), Some("set it to 0x37")),
            (3, Some(0x37), None),
            (3, Some(0x3f), None),
        ] {
            let mut settings = vec![("hash_policy", policy)];
            settings.extend(fields.map(|fields| ("hash_fields", fields)));
            let faults = kernel(&settings).node_faults(Family::Ipv6);
            let remedies: Vec<_> = faults.iter().filter_map(|it| it.rsplit(": ").next()).collect();
            assert_eq!(remedies, Vec::from_iter(wanted), "{settings:?}");
        }
    }

    #[test]
    fn a_reverse_path_filter_is_named_wherever_it_acts_strictly() {
        let (all, port) = ("net.ipv4.conf.all.rp_filter", "net.ipv4.conf.swp1/100.rp_filter");
        for (values, has_address, wanted) in [
            ([0, 0], false, vec![]),
            ([0, 2], false, vec![port]),
            ([2, 0], false, vec![all]),
            ([2, 1], false, vec![all, port]),
            ([0, 2], true, vec![]),
            ([1, 2], true, vec![]),
            ([0, 1], true, vec![port]),
            ([1, 0], true, vec![all]),
        ] {
            let settings = [("all/rp_filter", values[0]), ("swp1.100/rp_filter", values[1])];
            let faults = kernel(&settings).port_faults("swp1.100", has_address);
            let named: Vec<_> = faults.iter().filter_map(|it| it.split(' ').next()).collect();
            assert_eq!(named, wanted, "{values:?}, {has_address}");
        }
    }
}
