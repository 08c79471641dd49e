//! The BFD control packet (RFC 5880 4.1).

use std::time::Duration;

use bytes::BufMut;

const VERSION: u8 = 1;

const POLL: u8 = 0x20;
const FINAL: u8 = 0x10;
const AUTHENTICATED: u8 = 0x04;
const DEMAND: u8 = 0x02;
const MULTIPOINT: u8 = 0x01;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    AdminDown = 0,
    Down = 1,
    Init = 2,
    Up = 3,
}

/// Why the sender last changed state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Diagnostic(pub u8);

impl Diagnostic {
    pub const NONE: Self = Self(0);
    pub const DETECTION_TIME_EXPIRED: Self = Self(1);
    pub const NEIGHBOR_SIGNALED_DOWN: Self = Self(3);
    pub const ADMINISTRATIVELY_DOWN: Self = Self(7);
}

/// We never set the C bit, since BFD ends with the daemon, and we take no echo packets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Packet {
    pub diagnostic: Diagnostic,
    pub state: State,
    pub is_poll: bool,
    pub is_final: bool,
    pub demand: bool,
    pub multiplier: u8,
    pub my_discriminator: u32,
    pub your_discriminator: u32,
    pub desired_min_tx: Duration,
    pub required_min_rx: Duration,
}

impl Packet {
    pub const SIZE: usize = 24;

    /// None for a packet that RFC 5880 6.8.6 says to discard. We use no authentication.
    pub fn decode(datagram: &[u8]) -> Option<Self> {
        let (&[[head, flags, multiplier, length], mine, yours, tx, rx, _echo, ..], _) =
            datagram.as_chunks()
        else {
            return None;
        };
        let interval = |micros| Duration::from_micros(u32::from_be_bytes(micros).into());
        let packet = Packet {
            diagnostic: Diagnostic(head & 0x1f),
            state: [State::AdminDown, State::Down, State::Init, State::Up][usize::from(flags >> 6)],
            is_poll: flags & POLL != 0,
            is_final: flags & FINAL != 0,
            demand: flags & DEMAND != 0,
            multiplier,
            my_discriminator: u32::from_be_bytes(mine),
            your_discriminator: u32::from_be_bytes(yours),
            desired_min_tx: interval(tx),
            required_min_rx: interval(rx),
        };
        let is_valid = head >> 5 == VERSION
            && (Self::SIZE..=datagram.len()).contains(&length.into())
            && multiplier != 0
            && flags & (MULTIPOINT | AUTHENTICATED) == 0
            && packet.my_discriminator != 0
            && (packet.your_discriminator != 0
                || matches!(packet.state, State::Down | State::AdminDown));
        is_valid.then_some(packet)
    }

    pub fn encode(&self) -> [u8; Self::SIZE] {
        let micros = |interval: Duration| u32::try_from(interval.as_micros()).unwrap_or(u32::MAX);
        let flags = (u8::from(self.is_poll) * POLL)
            | (u8::from(self.is_final) * FINAL)
            | (u8::from(self.demand) * DEMAND);
        let mut bytes = [0; Self::SIZE];
        let mut out = &mut bytes[..];
        out.put_u8(VERSION << 5 | self.diagnostic.0);
        out.put_u8((self.state as u8) << 6 | flags);
        out.put_slice(&[self.multiplier, Self::SIZE as u8]);
        out.put_u32(self.my_discriminator);
        out.put_u32(self.your_discriminator);
        out.put_u32(micros(self.desired_min_tx));
        out.put_u32(micros(self.required_min_rx));
        bytes
    }
}
