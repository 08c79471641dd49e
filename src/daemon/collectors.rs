//! The connections to BMP collectors. Each has a task that dials it and writes what it is given.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::time::{Duration, Instant, SystemTime};

use bytes::Bytes;
use fabric_core::settings::{Collector, Config};
use fabric_core::speaker::event::{BmpEvent, Event};
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};
use tokio::sync::mpsc::{self, Sender};

use super::input::{Input, Task};
use crate::linux::{descriptors, tcp};

const FIRST_REDIAL: Duration = Duration::from_millis(500);
const LONGEST_REDIAL: Duration = Duration::from_secs(30);
const DIAL_TIMEOUT: Duration = Duration::from_secs(10);
/// BMP has no keepalive of its own.
const KEEPALIVE: Duration = Duration::from_secs(30);
/// What a collector has not read should wait in the speaker, where it takes less room.
const SEND_BUFFER: u32 = 256 << 10;

struct Dialer {
    settings: Collector,
    vrf: Option<String>,
    /// That of its latest connection.
    writer: Option<Sender<Bytes>>,
    _task: Task,
}

pub struct Collectors {
    dialers: BTreeMap<SocketAddr, Dialer>,
    inputs: Sender<Input>,
}

impl Collectors {
    pub fn new(inputs: Sender<Input>) -> Collectors {
        Collectors { dialers: BTreeMap::new(), inputs }
    }

    pub fn configure(&mut self, config: &Config) {
        self.dialers.retain(|_, dialer| {
            config.bmp.contains(&dialer.settings) && dialer.vrf == config.management_vrf
        });
        for &settings in &config.bmp {
            self.dialers.entry(settings.address).or_insert_with(|| Dialer {
                settings,
                vrf: config.management_vrf.clone(),
                writer: None,
                _task: Task::spawn(keep_connected(
                    settings,
                    config.management_vrf.clone(),
                    self.inputs.clone(),
                )),
            });
        }
    }

    /// Returns what to tell the speaker.
    pub fn connected(&mut self, address: SocketAddr, writer: Sender<Bytes>) -> Event {
        if let Some(dialer) = self.dialers.get_mut(&address) {
            dialer.writer = Some(writer);
        }
        let unix_time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Event::Bmp(address, BmpEvent::Connected { unix_time })
    }

    /// The speaker has one write outstanding, so this fails only if the connection has ended.
    pub fn write(&self, address: SocketAddr, bytes: Bytes) {
        if let Some(writer) = self.dialers.get(&address).and_then(|it| it.writer.as_ref()) {
            _ = writer.try_send(bytes);
        }
    }
}

async fn keep_connected(settings: Collector, vrf: Option<String>, to: Sender<Input>) {
    let mut pause = FIRST_REDIAL;
    loop {
        let began = Instant::now();
        let reason = match dial(settings, vrf.as_deref()).await {
            Ok(stream) => serve(stream, settings.address, &to).await,
            Err(error) => error,
        };
        let failed = Event::Bmp(settings.address, BmpEvent::Failed(reason.to_string()));
        _ = to.send(Input::Event(failed)).await;
        if began.elapsed() > LONGEST_REDIAL {
            pause = FIRST_REDIAL;
        }
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(LONGEST_REDIAL);
    }
}

async fn dial(
    Collector { address, local_address, .. }: Collector,
    vrf: Option<&str>,
) -> io::Result<TcpStream> {
    descriptors::check_room()?;
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    tcp::enter_vrf(&SockRef::from(&socket), vrf)?;
    socket.set_send_buffer_size(SEND_BUFFER)?;
    SockRef::from(&socket)
        .set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE).with_interval(KEEPALIVE))?;
    if let Some(local) = local_address {
        socket.bind((local, 0).into())?;
    }
    tokio::time::timeout(DIAL_TIMEOUT, socket.connect(address)).await?
}

/// Returns why the connection has ended.
async fn serve(mut stream: TcpStream, address: SocketAddr, to: &Sender<Input>) -> io::Error {
    let (writer, mut queue) = mpsc::channel::<Bytes>(1);
    _ = to.send(Input::CollectorConnected(address, writer)).await;
    let (mut reading, mut writing) = stream.split();
    let write = async {
        while let Some(bytes) = queue.recv().await {
            writing.write_all(&bytes).await?;
            _ = to.send(Input::Event(Event::Bmp(address, BmpEvent::Written))).await;
        }
        Ok(())
    };
    // A collector has nothing to say (RFC 7854 3.2), so this only finds the end. It is paced, since
    // this task shares its thread with the speaker.
    let read = async {
        while reading.read(&mut [0; 512]).await? > 0 {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        Ok(())
    };
    let outcome: io::Result<()> = tokio::select! { it = write => it, it = read => it };
    outcome.err().unwrap_or_else(|| io::Error::other("it has closed the connection"))
}
