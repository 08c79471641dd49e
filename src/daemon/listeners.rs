//! The sockets that listen for neighbors, and the MD5 keys on them.
//!
//! The kernel picks a key by the caller's address alone, and link-local addresses repeat from port
//! to port. So a port whose link-local neighbor has a key gets a listener of its own. So does each VRF
//! that has neighbors, since a socket outside it gets none of its calls.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use fabric_core::settings::{Config, Listen, Peer, Secret};
use fabric_core::types::{Family, IfIndex, PerFamily};
use ipnet::{IpNet, Ipv6Net};
use socket2::{SockRef, Socket};
use tokio::sync::mpsc::Sender;

use super::faults::{Faults, no_socket};
use super::input::{Input, Scope, Task};
use crate::linux::datagram::anywhere;
use crate::linux::readiness::{self, Readable};
use crate::linux::{descriptors, tcp};

const LINK_LOCAL: IpNet =
    IpNet::V6(Ipv6Net::new_assert(Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, 0), 10));

/// The pause after a failed accept, which mostly means that descriptors have run out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

type Keys = BTreeMap<IpNet, Secret>;

pub struct Listeners {
    open: BTreeMap<Scope, Listener>,
    settings: Listen,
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
    pub fn open(settings: &Listen, inputs: Sender<Input>, faults: Faults) -> io::Result<Listeners> {
        let settings = settings.clone();
        let mut listeners = Listeners { open: BTreeMap::new(), settings, inputs, faults };
        listeners.listen_on_addresses()?;
        Ok(listeners)
    }

    /// Sessions go on. After an error it listens as before.
    pub fn reconfigure(&mut self, settings: &Listen) -> io::Result<()> {
        if self.settings == *settings {
            return Ok(());
        }
        let old = std::mem::replace(&mut self.settings, settings.clone());
        self.listen_on_addresses().inspect_err(|_| {
            self.settings = old;
            _ = self.listen_on_addresses();
        })
    }

    fn listen_on_addresses(&mut self) -> io::Result<()> {
        // Its task holds a socket open for a moment longer, and would be in the way of the next.
        for listener in std::mem::take(&mut self.open).into_values() {
            _ = SockRef::from(&listener.socket).shutdown(std::net::Shutdown::Both);
        }
        for address in addresses(&self.settings) {
            match self.listen(Scope::Address(address)) {
                Err(error) if error.raw_os_error() == Some(libc::EAFNOSUPPORT) => {}
                result => result?,
            }
        }
        Ok(())
    }

    /// Brings the keys, and the listeners of ports and VRFs, in line with the config, as far as the kernel allows.
    pub fn set_keys(
        &mut self,
        config: &Config,
        find_port: impl Fn(&str) -> Option<IfIndex>,
    ) -> io::Result<()> {
        let wanted = wanted_keys(config, find_port);
        self.open.retain(|scope, _| wanted.contains_key(scope));
        let mut outcome = Ok(());
        for (&scope, keys) in &wanted {
            if !matches!(scope, Scope::Address(_)) && !self.open.contains_key(&scope) {
                outcome = outcome.and(self.listen(scope));
            }
            if let Some(listener) = self.open.get_mut(&scope) {
                outcome = outcome.and(listener.set_keys(keys));
            }
        }
        outcome
    }

    /// Whether `key` is the one that the kernel asks of a caller. It is not at the listener for all
    /// ports, if the caller's port has its own, nor if the key could not be set.
    pub fn demands(&self, scope: Scope, caller: IpAddr, key: &Secret) -> bool {
        // Of the prefixes that hold an address, the longest sorts last.
        let mut keys = self.open.get(&scope).into_iter().flat_map(|listener| &listener.keys);
        keys.rfind(|(peers, _)| peers.contains(&caller)).is_some_and(|(_, held)| held == key)
    }

    fn listen_on_device(&self, device: IfIndex, family: Family) -> io::Result<Socket> {
        descriptors::check_room()?;
        for (_, listener) in self.open.iter().take_while(|it| matches!(it.0, Scope::Address(_))) {
            tcp::share(&SockRef::from(&listener.socket))?;
        }
        tcp::listen(SocketAddr::new(anywhere(family), self.settings.port), Some(device))
    }

    fn listen(&mut self, scope: Scope) -> io::Result<()> {
        let socket = match scope {
            Scope::Address(address) => {
                tcp::listen(SocketAddr::new(address, self.settings.port), None)?
            }
            Scope::Port(port) => self.listen_on_device(port, Family::Ipv6)?,
            Scope::Vrf(device, family) => self.listen_on_device(device, family)?,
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

fn addresses(settings: &Listen) -> Vec<IpAddr> {
    let any = || Family::ALL.map(anywhere).to_vec();
    settings.addresses.as_ref().map_or_else(any, |addresses| addresses.iter().copied().collect())
}

fn wanted_keys(
    config: &Config,
    find_port: impl Fn(&str) -> Option<IfIndex>,
) -> BTreeMap<Scope, Keys> {
    let (mut global, mut on_ports) = (PerFamily::<Keys>::default(), BTreeMap::<_, Keys>::new());
    for neighbor in config.neighbors.iter().filter(|it| it.vrf.is_none()) {
        let Some(key) = &neighbor.md5_key else { continue };
        let peers = match neighbor.peer {
            Peer::Address(address) | Peer::InVrf { address, .. } => address.into(),
            Peer::Range { prefix, .. } => prefix,
            Peer::Interface(_) => LINK_LOCAL,
            Peer::LinkLocal { address, .. } => IpAddr::V6(address).into(),
        };
        let keys = match neighbor.peer.port_name().map(&find_port) {
            None => &mut global[Family::of(&peers)],
            Some(Some(port)) if config.listen.addresses.is_none() => {
                on_ports.entry(Scope::Port(port)).or_default()
            }
            Some(_) => continue,
        };
        keys.insert(peers, key.clone());
    }
    // A port's listener also takes the calls from global addresses that arrive there.
    on_ports.values_mut().for_each(|keys| keys.extend(global[Family::Ipv6].clone()));
    let of_address =
        |address| (Scope::Address(address), global[Family::of_address(address)].clone());
    addresses(&config.listen)
        .into_iter()
        .map(of_address)
        .chain(on_ports)
        .chain(keys_of_vrfs(config, find_port))
        .collect()
}

/// Every listener that a VRF needs is in it, with keys or without.
fn keys_of_vrfs(
    config: &Config,
    find_port: impl Fn(&str) -> Option<IfIndex>,
) -> BTreeMap<Scope, Keys> {
    let mut scopes = BTreeMap::<_, Keys>::new();
    let listens = !addresses(&config.listen).is_empty();
    for neighbor in config.neighbors.iter().filter(|_| listens) {
        let Some(device) = neighbor.vrf.as_deref().and_then(&find_port) else { continue };
        let address = neighbor.peer.routable_address();
        let keys =
            scopes.entry(Scope::Vrf(device, address.map_or(Family::Ipv6, Family::of_address)));
        keys.or_default().extend(address.map(IpNet::from).zip(neighbor.md5_key.clone()));
    }
    scopes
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
