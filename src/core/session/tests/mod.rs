//! Two sessions joined by model TCP connections, under a virtual clock.

mod collisions;
mod stories;

use std::collections::VecDeque;

use super::*;
use crate::types::{Asn, PerFamily, RouterId};
use crate::wire::{Capabilities, GracefulRestart};

const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// The settings of end 0 or 1. End 1 has the higher identifier and ASN.
fn settings(end: usize) -> Settings {
    Settings {
        asn: Asn(4_200_000_000 + end as u32),
        router_id: RouterId([10, 0, 0, 1 + end as u8].into()),
        remote_asn: None,
        passive: false,
        keepalive: ms(3000),
        hold: ms(9000),
        connect_retry: ms(250),
        send_hold: ms(60_000),
        capabilities: Capabilities {
            families: PerFamily([true; 2]),
            four_byte_asn: true,
            graceful_restart: Some(GracefulRestart {
                notification: true,
                restart_time: 120,
                families: PerFamily([true; 2]),
                ..GracefulRestart::default()
            }),
            ..Capabilities::default()
        },
    }
}

/// One TCP connection. Its arrays are indexed by end.
#[derive(Default)]
struct Pipe {
    dialer: usize,
    keys: [Option<ConnectionKey>; 2],
    /// Whether the end has been told that the connection exists.
    noticed: [bool; 2],
    closed: [bool; 2],
    /// The messages on their way to the end.
    inbound: [VecDeque<Vec<u8>>; 2],
}

/// The next thing that an end can learn about a pipe.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Step {
    pipe: usize,
    end: usize,
}

struct Pair {
    now: Time,
    ends: [Session; 2],
    pipes: Vec<Pipe>,
    /// An end that is cut off hears nothing, though its neighbor's writes succeed.
    cut_off: [bool; 2],
    /// The end's writes do not succeed.
    blocked: [bool; 2],
    /// What each end's owner is told, apart from I/O.
    news: [Vec<(Time, Event)>; 2],
}

impl Pair {
    fn new(adjust: impl Fn(usize, &mut Settings)) -> Self {
        let session = |end| {
            let mut settings = settings(end);
            adjust(end, &mut settings);
            let mut session = Session::new(settings, end as u32, 7);
            session.start(Time::START);
            session
        };
        let mut pair = Pair {
            now: Time::START,
            ends: [0, 1].map(session),
            pipes: Vec::new(),
            cut_off: [false; 2],
            blocked: [false; 2],
            news: Default::default(),
        };
        pair.drain(0);
        pair.drain(1);
        pair
    }

    /// Established for two seconds, with the news cleared.
    fn up(adjust: impl Fn(usize, &mut Settings)) -> Self {
        let mut pair = Pair::new(adjust);
        pair.advance(ms(2000));
        assert_eq!(pair.states(), [State::Established; 2]);
        pair.news = Default::default();
        pair
    }

    fn states(&self) -> [State; 2] {
        [0, 1].map(|end| self.ends[end].state())
    }

    fn key(&self, end: usize) -> ConnectionKey {
        self.ends[end].established().unwrap().0
    }

    fn error(&self, end: usize) -> String {
        self.ends[end].last_error().unwrap().to_string()
    }

    /// When and why the end went down, and whether gracefully.
    fn downs(&self, end: usize) -> Vec<(Time, Cause, bool)> {
        let down = |(at, event): &(Time, Event)| match event {
            Event::Down { cause, graceful } => Some((*at, cause.clone(), *graceful)),
            _ => None,
        };
        self.news[end].iter().filter_map(down).collect()
    }

    fn drain(&mut self, end: usize) {
        while let Some(event) = self.ends[end].poll(self.now) {
            match event {
                Event::Dial(key) => {
                    let mut pipe = Pipe { dialer: end, ..Pipe::default() };
                    pipe.keys[end] = Some(key);
                    self.pipes.push(pipe);
                }
                Event::Writable(_) => {}
                Event::Close(key, last) => self.pipe(end, key).write(end, &last).closed[end] = true,
                event => self.news[end].push((self.now, event)),
            }
        }
        for pipe in self.pipes.iter_mut().filter(|_| !self.blocked[end]) {
            if let Some(key) = pipe.keys[end] {
                let bytes = self.ends[end].output(key).to_vec();
                pipe.write(end, &bytes);
                self.ends[end].sent(self.now, key, bytes.len());
            }
        }
    }

    fn pipe(&mut self, end: usize, key: ConnectionKey) -> &mut Pipe {
        self.pipes.iter_mut().find(|pipe| pipe.keys[end] == Some(key)).unwrap()
    }

    fn possible_steps(&self) -> Vec<Step> {
        let steps = (0..self.pipes.len()).flat_map(|pipe| [0, 1].map(|end| Step { pipe, end }));
        let is_possible = |&Step { pipe, end }: &Step| {
            let pipe = &self.pipes[pipe];
            let has_news =
                !pipe.noticed[end] || !pipe.inbound[end].is_empty() || pipe.closed[1 - end];
            has_news && !pipe.closed[end] && !self.cut_off[end]
        };
        steps.filter(is_possible).collect()
    }

    fn take(&mut self, Step { pipe, end }: Step) {
        let (pipe, session) = (&mut self.pipes[pipe], &mut self.ends[end]);
        let is_new = !std::mem::replace(&mut pipe.noticed[end], true);
        match pipe.keys[end] {
            None => {
                pipe.keys[end] = session.accept(self.now);
                pipe.closed[end] = pipe.keys[end].is_none();
            }
            Some(key) if is_new => session.connected(self.now, key),
            Some(key) => match pipe.inbound[end].pop_front() {
                Some(message) => session.receive(self.now, key, &message),
                None => {
                    pipe.closed[end] = true;
                    session.closed(key, "closed by the neighbor".into());
                }
            },
        }
        self.drain(end);
    }

    fn advance(&mut self, span: Duration) {
        let until = self.now + span;
        loop {
            for end in 0..2 {
                self.ends[end].tick(self.now);
                self.drain(end);
            }
            while let Some(&step) = self.possible_steps().first() {
                self.take(step);
            }
            let next = self.ends.iter().filter_map(Session::next_deadline).min();
            let Some(next) = next.filter(|&next| next <= until) else { break };
            self.now = self.now.max(next);
        }
        self.now = until;
    }
}

impl Pipe {
    fn write(&mut self, from: usize, mut bytes: &[u8]) -> &mut Self {
        while let Some(&[high, low]) = bytes.get(16..18) {
            let message = bytes.split_off(..usize::from(u16::from_be_bytes([high, low]))).unwrap();
            self.inbound[1 - from].push_back(message.to_vec());
        }
        self
    }
}
