//! The sockets that listen for neighbors, and the MD5 keys on them.
//!
//! The kernel picks a key by the caller's address alone, and link-local addresses repeat from port
//! to port. So a port whose link-local neighbor has a key gets a listener of its own.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, Ipv6Addr};
use std::sync::Arc;
use std::time::Duration;

use fabric_core::settings::{Config, Peer, Secret};
use fabric_core::types::{Family, IfIndex};
use ipnet::{IpNet, Ipv6Net};
use socket2::SockRef;
use tokio::sync::mpsc::Sender;

use super::faults::{Faults, no_socket};
use super::input::{Input, Scope, Task};
use crate::linux::readiness::{self, Readable};
use crate::linux::{descriptors, tcp};

const LINK_LOCAL: IpNet =
    IpNet::V6(Ipv6Net::new_assert(Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, 0), 10));

/// The pause after a failed accept, which mostly means that descriptors have run out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

type Keys = BTreeMap<IpNet, Secret>;

pub struct Listeners {
    open: BTreeMap<Scope, Listener>,
    inputs: Sender<Input>,
    faults: Faults,
}

struct Listener {
    socket: Arc<Readable>,
    /// Only those that the kernel has taken.
    keys: Keys,
    _accepting: Task,
}

impl Listeners {
    pub fn open(inputs: Sender<Input>, faults: Faults) -> io::Result<Listeners> {
        let mut listeners = Listeners { open: BTreeMap::new(), inputs, faults };
        for family in Family::ALL {
            match listeners.listen(Scope::All(family)) {
                Err(error) if error.raw_os_error() == Some(libc::EAFNOSUPPORT) => {}
                result => result?,
            }
        }
        Ok(listeners)
    }

    /// Brings the keys in line with the config, as far as the kernel allows.
    pub fn set_keys(
        &mut self,
        config: &Config,
        find_port: impl Fn(&str) -> Option<IfIndex>,
    ) -> io::Result<()> {
        let wanted = wanted_keys(config, find_port);
        self.open.retain(|scope, _| wanted.contains_key(scope));
        let mut outcome = Ok(());
        for (&scope, keys) in &wanted {
            if matches!(scope, Scope::Port(_)) && !self.open.contains_key(&scope) {
                outcome = outcome.and(self.listen(scope));
            }
            if let Some(listener) = self.open.get_mut(&scope) {
                outcome = outcome.and(listener.set_keys(keys));
            }
        }
        outcome
    }

    /// Whether the kernel has held a caller to `key`. It has not if the call came before the port
    /// had its listener, or if the key could not be set.
    pub fn demands(&self, scope: Scope, caller: IpAddr, key: &Secret) -> bool {
        // Of the prefixes that hold an address, the longest sorts last.
        let mut keys = self.open.get(&scope).into_iter().flat_map(|listener| &listener.keys);
        keys.rfind(|(peers, _)| peers.contains(&caller)).is_some_and(|(_, held)| held == key)
    }

    fn listen(&mut self, scope: Scope) -> io::Result<()> {
        let socket = match scope {
            Scope::All(family) => tcp::listen(family, None)?,
            Scope::Port(port) => {
                descriptors::check_room()?;
                let all = self.open.get(&Scope::All(Family::Ipv6));
                all.map_or(Ok(()), |all| tcp::share(&SockRef::from(&all.socket)))?;
                tcp::listen(Family::Ipv6, Some(port))?
            }
        };
        let socket = Arc::new(readiness::watch(socket.into())?);
        let (inputs, faults) = (self.inputs.clone(), self.faults.clone());
        let _accepting = Task::spawn(accept(socket.clone(), scope, inputs, faults));
        self.open.insert(scope, Listener { socket, keys: Keys::new(), _accepting });
        Ok(())
    }
}

impl Listener {
    fn set_keys(&mut self, wanted: &Keys) -> io::Result<()> {
        let socket = &SockRef::from(&self.socket);
        self.keys.retain(|peers, _| {
            wanted.contains_key(peers) || tcp::set_key(socket, *peers, &[]).is_err()
        });
        for (&peers, key) in wanted {
            if self.keys.get(&peers) != Some(key) {
                tcp::set_key(socket, peers, key.expose())?;
                self.keys.insert(peers, key.clone());
            }
        }
        Ok(())
    }
}

fn wanted_keys(
    config: &Config,
    find_port: impl Fn(&str) -> Option<IfIndex>,
) -> BTreeMap<Scope, Keys> {
    let mut wanted = BTreeMap::from(Family::ALL.map(|family| (Scope::All(family), Keys::new())));
    for neighbor in &config.neighbors {
        let Some(key) = &neighbor.md5_key else { continue };
        let anywhere = |peers: IpNet| (Some(Scope::All(Family::of(&peers))), peers);
        let (scope, peers) = match &neighbor.peer {
            Peer::Address(address) => anywhere((*address).into()),
            Peer::Range { prefix, .. } => anywhere(*prefix),
            Peer::Interface(name) => (find_port(name).map(Scope::Port), LINK_LOCAL),
            Peer::LinkLocal { interface, address } => {
                (find_port(interface).map(Scope::Port), IpAddr::V6(*address).into())
            }
        };
        if let Some(scope) = scope {
            wanted.entry(scope).or_default().insert(peers, key.clone());
        }
    }
    // A port's listener also takes the calls from global addresses that arrive there.
    let global = wanted[&Scope::All(Family::Ipv6)].clone();
    for (_, keys) in wanted.range_mut(Scope::Port(IfIndex(0))..) {
        keys.extend(global.clone());
    }
    wanted
}

async fn accept(listener: Arc<Readable>, scope: Scope, inputs: Sender<Input>, faults: Faults) {
    let flags = libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC;
    // Waiting for room first leaves a flood in the kernel's backlog, where it holds no descriptor.
    while let Ok(mut ready) = listener.readable().await
        && let Ok(room) = inputs.reserve().await
    {
        let accepted = ready.try_io(|listener| {
            descriptors::check_room()?;
            SockRef::from(listener).accept4(flags)
        });
        match accepted {
            Ok(Ok((socket, _))) => room.send(Input::Accepted(socket, scope)),
            Ok(Err(error)) if error.kind() != io::ErrorKind::ConnectionAborted => {
                drop(room);
                no_socket(&faults, &error);
                tokio::time::sleep(ACCEPT_PAUSE).await;
            }
            Ok(Err(_)) | Err(_) => {}
        }
    }
}
