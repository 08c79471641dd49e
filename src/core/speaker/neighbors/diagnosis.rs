//! Gives a name to the faults that BGP shows only as silence, or not at all.
//!
//! | A dial gets no answer, and | Fault |
//! |---|---|
//! | The neighbor's kernel answers an echo, and ours drops segments for their signature | MD5 key |
//! | No echo is answered, but the neighbor's advertisements or BFD packets arrive | One-way link |
//! | Nothing arrives at all | Silent link |

use std::time::Duration;

use crate::api::{Fault, Mtus};
use crate::nexthop::Port;
use crate::types::{Family, Time};

/// Longer than FRR's time between router advertisements, and than several of our dials.
const LATELY: Duration = Duration::from_secs(12);
/// FRR may dial only every two minutes.
const SIGNATURE_MEMORY: Duration = Duration::from_secs(150);

fn is_within(span: Duration, then: Option<Time>, now: Time) -> bool {
    then.is_some_and(|then| now - then < span)
}

/// The evidence since the session last came up or went down.
#[derive(Default)]
pub struct Diagnosis {
    pub unanswered_dial: Option<Time>,
    pub heard: Option<Time>,
    pub bad_signature: Option<Time>,
    fault: Option<Fault>,
    /// Ours and the neighbor's, as the session came up.
    mtus: Option<(u32, u32)>,
}

impl Diagnosis {
    /// A SYN's maximum segment size is the sender's MTU less the IP and TCP headers (RFC 9293 3.7.1).
    pub(super) fn of_new_session(
        port: Option<&Port>,
        family: Family,
        segment_size: Option<u32>,
    ) -> Self {
        let headers = if family == Family::Ipv4 { 40 } else { 60 };
        let ours = port.filter(|port| !port.loopback).and_then(|port| port.mtu);
        Diagnosis { mtus: ours.zip(segment_size.map(|it| it + headers)), ..Diagnosis::default() }
    }

    /// Whether an echo would tell anything. A neighbor that we never dial is expected to be silent.
    pub fn wants_echo(&self, now: Time, is_passive: bool) -> bool {
        is_within(LATELY, self.unanswered_dial, now) || is_passive && self.suspects_key(now)
    }

    fn suspects_key(&self, now: Time) -> bool {
        is_within(SIGNATURE_MEMORY, self.bad_signature, now)
    }

    /// Returns the fault, if it is news.
    pub fn conclude(&mut self, now: Time, works_both_ways: bool) -> Option<Fault> {
        let fault = if works_both_ways {
            self.suspects_key(now).then_some(Fault::Md5Key)
        } else if is_within(LATELY, self.heard, now) {
            Some(Fault::OneWay)
        } else {
            is_within(LATELY, self.unanswered_dial, now).then_some(Fault::Silent)
        };
        if std::mem::replace(&mut self.fault, fault) == fault { None } else { fault }
    }

    pub fn forget_fault(&mut self) {
        self.fault = None;
    }

    pub fn fault(&self) -> Option<Fault> {
        self.fault
    }

    pub fn mtus(&self, port: Option<&Port>) -> Mtus {
        let local = port.and_then(|port| port.mtu);
        Mtus {
            local,
            neighbor: self.mtus.map(|(_, theirs)| theirs),
            changed_in_session: self.mtus.is_some_and(|(ours, _)| Some(ours) != local),
        }
    }
}
