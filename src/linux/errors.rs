//! The kernel's counts of what has arrived damaged: on each port, and in TCP's MD5 signatures.
//!
//! They are read from /proc, which takes no lock that a change of routes would wait for.

use std::fs::File;
use std::io::{self, Seek};

use fabric_core::quarantine::Received;
use fabric_core::speaker::event::ErrorCounters;

/// The files stay open, so that a reading needs no descriptor.
pub struct ErrorReader {
    ports: File,
    tcp: File,
    bad_signatures: Option<u64>,
}

impl ErrorReader {
    pub fn open() -> io::Result<ErrorReader> {
        let (ports, tcp) = (File::open("/proc/net/dev")?, File::open("/proc/net/netstat")?);
        Ok(ErrorReader { ports, tcp, bad_signatures: None })
    }

    pub fn read(&mut self) -> io::Result<ErrorCounters> {
        let text = |mut file: &File| file.rewind().and_then(|()| io::read_to_string(file));
        let count = bad_signatures(&text(&self.tcp)?);
        Ok(ErrorCounters {
            ports: text(&self.ports)?.lines().filter_map(port).collect(),
            has_bad_signatures: self.bad_signatures.replace(count).is_some_and(|it| it < count),
        })
    }
}

/// A line has the port's name, and then the bytes, packets and errors that it has received.
fn port(line: &str) -> Option<(String, Received)> {
    let (name, counts) = line.split_once(':')?;
    let mut counts = counts.split_whitespace().skip(1).map(|count| count.parse().ok());
    Some((name.trim().to_owned(), Received { packets: counts.next()??, errors: counts.next()?? }))
}

/// TCP has a line of names, and then one of values.
fn bad_signatures(text: &str) -> u64 {
    let mut rows = text.lines().filter(|it| it.starts_with("TcpExt:")).map(str::split_whitespace);
    let columns = rows.next().into_iter().flatten().zip(rows.next().into_iter().flatten());
    let of_md5 = columns.filter(|(name, _)| name.starts_with("TCPMD5"));
    of_md5.filter_map(|(_, count)| count.parse::<u64>().ok()).sum()
}
