//! fpmsyncd's side of the connection, in front of the simulator's model of a chip.

use std::collections::BTreeSet;
use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::Duration;

use fabric_core::fpm::message::{Key, Message, Target};
use fabric_core::simulator::chip::{Chip, Route};
use fabricbgpd::dataplane::sonic::{self, Database};
use redis::Commands;

use super::{Volume, frames};
use crate::must;

/// How soon it follows what a test tells it.
const TICK: Duration = Duration::from_millis(20);

pub struct State {
    pub chip: Chip,
    pub volume: Volume,
    pub redis: Option<PathBuf>,
    /// What it has been sent in a warm restart, until it reconciles.
    pub held: Option<Vec<Message>>,
    /// The routes that a warm restart has left with the fields of two kinds, until they are deleted.
    pub mixed: BTreeSet<Key>,
    /// It reads nothing.
    pub is_stalled: bool,
    /// Nor does it while the chip has this many routes.
    pub stalls_after: usize,
    /// Until the connection has gone. With whether the process restarts too.
    pub hang_up: Option<bool>,
    pub is_over: bool,
}

impl State {
    fn state_db(&self, key: &str, field: &str) -> Option<String> {
        sonic::open(self.redis.as_ref()?, Database::State).ok()?.hget(key, field).ok()?
    }

    fn connected(&mut self) {
        let is_warm =
            self.state_db("WARM_RESTART_ENABLE_TABLE|bgp", "enable").is_some_and(|it| it == "true")
                && self.state_db("WARM_RESTART_TABLE|bgp", "restore_count").is_some();
        self.held = is_warm.then(Vec::new);
    }

    /// Takes the whole frames out of `received`. Returns the routes to answer for.
    fn read_frames(&mut self, received: &mut Vec<u8>) -> Vec<Key> {
        let longest = if self.chip.knows_groups { 16_384 } else { 4096 };
        let (mut rest, mut answers) = (&received[..], Vec::new());
        while let Some(&[version, kind, high, low]) = rest.first_chunk() {
            let length = usize::from(u16::from_be_bytes([high, low]));
            assert!([version, kind] == [1, 1] && length >= 4, "this is not FPM");
            let Some((frame, after)) = rest.split_at_checked(length) else { break };
            if length > longest || length % 4 != 0 {
                self.chip
                    .faults
                    .push(format!("it ignores all that follows a frame of {length} bytes"));
            }
            self.volume.bytes += length;
            for message in frames::messages(&frame[4..]) {
                self.volume.messages += 1;
                match (frames::decode(message), &mut self.held) {
                    (Ok(message), Some(held)) => held.push(message),
                    (Ok(message), None) => {
                        if let Message::DeleteRoute(key) = &message {
                            self.mixed.remove(key);
                        }
                        answers.extend(self.chip.receive(message));
                    }
                    (Err(fault), _) => self.chip.faults.push(fault.to_string()),
                }
            }
            rest = after;
        }
        received.drain(..received.len() - rest.len());
        answers
    }

    /// Once the table is said to be whole, it deletes what it has not been sent again.
    fn reconcile(&mut self) -> Vec<Key> {
        let is_reached = |family| {
            self.state_db(&format!("BGP_STATE_TABLE|{family}|eoiu"), "state")
                .is_some_and(|it| it == "reached")
        };
        if self.held.is_none() || !["IPv4", "IPv6"].into_iter().all(is_reached) {
            return Vec::new();
        }
        let mut held = self.held.take().unwrap_or_default();
        // The old releases lose sight of discard routes here.
        held.retain(|it| {
            self.chip.knows_groups || !matches!(it, Message::Route { target: Target::Discard, .. })
        });
        let mut stale = BTreeSet::from_iter(self.chip.routes().keys().copied());
        for message in &held {
            if let Message::Route { key, target, .. } = message {
                let is_same_kind = matches!(
                    (self.chip.routes().get(key), target),
                    (None, _)
                        | (Some(Route::Group(_)), Target::Group(_))
                        | (Some(Route::Inline(_)), Target::Inline(_))
                        | (Some(Route::Discard), Target::Discard)
                );
                self.mixed.extend((!is_same_kind).then_some(key));
                stale.remove(key);
            }
        }
        let all = held.into_iter().chain(stale.into_iter().map(Message::DeleteRoute));
        all.flat_map(|message| self.chip.receive(message)).collect()
    }
}

/// Serves one client at a time.
pub fn run(listener: &TcpListener, state: &Mutex<State>) {
    must(socket2::SockRef::from(listener).set_read_timeout(Some(TICK)));
    while !state.lock().unwrap().is_over {
        if let Ok((stream, _)) = listener.accept() {
            state.lock().unwrap().connected();
            _ = serve(stream, state);
        }
        let mut state = state.lock().unwrap();
        state.held = None;
        if state.hang_up.take() == Some(true) {
            state.chip.forget_ids();
        }
    }
}

fn serve(mut stream: TcpStream, state: &Mutex<State>) -> std::io::Result<()> {
    stream.set_read_timeout(Some(TICK))?;
    stream.set_nodelay(true)?;
    let (mut received, mut buffer) = (Vec::new(), vec![0; 1 << 16]);
    loop {
        let is_stalled = state
            .lock()
            .map(|it| it.is_stalled || it.chip.routes().len() >= it.stalls_after)
            .unwrap();
        let outcome = if is_stalled {
            std::thread::sleep(TICK);
            Err(ErrorKind::WouldBlock.into())
        } else {
            stream.read(&mut buffer)
        };
        let is_idle = match outcome {
            Ok(0) => return Ok(()),
            Ok(count) => {
                received.extend(&buffer[..count]);
                false
            }
            Err(error)
                if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) =>
            {
                true
            }
            Err(error) => return Err(error),
        };
        let mut state = state.lock().unwrap();
        if state.is_over || state.hang_up.is_some() {
            return Ok(());
        }
        let mut answers = [state.read_frames(&mut received), state.chip.retry()].concat();
        if is_idle && !is_stalled {
            answers.extend(state.reconcile());
        }
        drop(state);
        // As with the real one, this blocks unless the client reads.
        stream.write_all(&Vec::from_iter(answers.into_iter().flat_map(frames::acknowledgement)))?;
    }
}
