//! The kernel's packet counters, which tell whether a drain has worked.

use std::fs::read_to_string;
use std::io::ErrorKind;

use anyhow::{Context, Result};

/// The packets that this network namespace has forwarded, in both families.
pub fn forwarded() -> Result<u64> {
    let ipv4 = read_to_string("/proc/net/snmp")?;
    let mut rows = ipv4.lines().map(str::split_whitespace);
    let mut columns = rows.next().into_iter().flatten().zip(rows.next().into_iter().flatten());
    let (_, ipv4) = columns.find(|it| it.0 == "ForwDatagrams").context("no ForwDatagrams")?;
    let ipv6 = match read_to_string("/proc/net/snmp6") {
        // IPv6 is off.
        Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
        text => text?,
    };
    let ipv6 = ipv6.lines().find_map(|line| line.strip_prefix("Ip6OutForwDatagrams"));
    Ok(ipv4.parse::<u64>()? + ipv6.unwrap_or("0").trim().parse::<u64>()?)
}

/// The packets that a port has received and sent. Zero for a port that does not exist.
pub fn on_port(port: &str) -> Result<u64> {
    const PACKET_COLUMNS: [usize; 2] = [1, 9];
    let ports = read_to_string("/proc/net/dev")?;
    let row =
        ports.lines().find_map(|line| line.trim_start().strip_prefix(port)?.strip_prefix(':'));
    let columns = row.unwrap_or_default().split_whitespace().enumerate();
    let packets = columns.filter(|(column, _)| PACKET_COLUMNS.contains(column));
    Ok(packets.map(|(_, count)| count.parse::<u64>()).sum::<Result<_, _>>()?)
}
