//! Messages about policy rules (`linux/fib_rules.h`).

use std::ffi::CStr;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use fabric_core::fib::backend::{Mode, PortName, Rule};
use fabric_core::types::Family;
use ipnet::IpNet;

use super::Netlink;
use super::message::{Request, address, attributes, family_code, number, write_flags};

const FRA_SRC: u16 = 2;
const FRA_IIFNAME: u16 = 3;
const FRA_PRIORITY: u16 = 6;
const FRA_TABLE: u16 = 15;
const FRA_PROTOCOL: u16 = 21;
const FR_ACT_TO_TBL: u8 = 1;
/// The size of `struct fib_rule_hdr`.
const HEADER: usize = 12;

pub fn put(out: &mut Vec<u8>, rule: Rule) {
    write(out, libc::RTM_NEWRULE, write_flags(Mode::Create), rule);
}

pub fn delete(out: &mut Vec<u8>, rule: Rule) {
    write(out, libc::RTM_DELRULE, 0, rule);
}

fn write(
    out: &mut Vec<u8>,
    kind: u16,
    flags: libc::c_int,
    Rule { from, port, table, protocol }: Rule,
) {
    let family = family_code(Family::of(&from));
    let header = [family, 0, from.prefix_len(), 0, 0, 0, 0, FR_ACT_TO_TBL, 0, 0, 0, 0];
    let mut request = Request::new(out, kind, flags, &header);
    request.u32(FRA_PRIORITY, table).u32(FRA_TABLE, table).bytes(FRA_PROTOCOL, &[protocol]);
    if let Some(port) = port {
        request.bytes(FRA_IIFNAME, port.as_c_str().to_bytes_with_nul());
    }
    if from.prefix_len() > 0 {
        request.address(FRA_SRC, from.addr());
    }
}

/// Reads the rules that are of our kind and carry `protocol`.
pub fn dump(netlink: &mut Netlink, protocols: &[u8]) -> io::Result<Vec<Rule>> {
    let ours = |payload: &[u8]| parse(payload).filter(|rule| protocols.contains(&rule.protocol));
    match netlink.dump(libc::RTM_GETRULE, &[0; HEADER], &[], |message| ours(message.payload)) {
        // A kernel that was built without policy routing has none.
        Err(error) if error.raw_os_error() == Some(libc::EOPNOTSUPP) => Ok(Vec::new()),
        rules => rules,
    }
}

pub fn parse(payload: &[u8]) -> Option<Rule> {
    let [family, 0, length, 0, _, _, _, FR_ACT_TO_TBL, ..] = *payload.first_chunk::<HEADER>()?
    else {
        return None;
    };
    let find = |wanted| attributes(payload, HEADER).find(|it| it.0 == wanted).map(|it| it.1);
    let any: IpAddr = match family.into() {
        libc::AF_INET => Ipv4Addr::UNSPECIFIED.into(),
        libc::AF_INET6 => Ipv6Addr::UNSPECIFIED.into(),
        _ => return None,
    };
    let from = IpNet::new(find(FRA_SRC).map_or(Some(any), address)?, length).ok()?;
    let table =
        number(find(FRA_TABLE)?).filter(|&it| find(FRA_PRIORITY).and_then(number) == Some(it))?;
    let port = match find(FRA_IIFNAME) {
        Some(name) => Some(PortName::new(CStr::from_bytes_until_nul(name).ok()?.to_str().ok()?)?),
        None => None,
    };
    Some(Rule { from, port, table, protocol: *find(FRA_PROTOCOL)?.first()? })
}
