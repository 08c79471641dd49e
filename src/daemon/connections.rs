//! Moves bytes between the TCP connections and the speaker.
//!
//! There is no task for a connection. Each has wakers that put it on a list, so a turn costs what
//! its ready connections cost, however many are idle. Bytes are written straight from the
//! speaker's buffers.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use bytes::Bytes;
use fabric_core::speaker::Speaker;
use fabric_core::speaker::event::{ConnectionId, Event};
use fabric_core::types::Time;
use hashbrown::HashMap;
use socket2::Socket;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::net::TcpStream;
use tokio::sync::Semaphore;

use super::fair::{FairQueue, Load};
use crate::linux::tcp;

/// A first read is short, since many may be waiting for theirs. It holds any ordinary message.
const FRESH_READ: usize = 4 << 10;
const BUSY_READ: usize = 16 << 10;

/// How long, and how many, closed connections may take to deliver their NOTIFICATION.
const FAREWELL_TIME: Duration = Duration::from_secs(1);
const FAREWELLS: u32 = 4096;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Read,
    Write,
}

pub struct Connections {
    open: HashMap<ConnectionId, Connection>,
    woken: Arc<Mutex<Woken>>,
    queues: [FairQueue<ConnectionId>; 2],
    buffer: Box<[u8]>,
    farewells: Arc<Semaphore>,
}

struct Connection {
    stream: TcpStream,
    dialing: bool,
    wakers: [Waker; 2],
    /// Whether it is in each queue, which it must not join twice.
    queued: [bool; 2],
}

#[derive(Default)]
struct Woken {
    ready: Vec<(ConnectionId, Direction)>,
    daemon: Option<Waker>,
}

struct ConnectionWaker {
    woken: Arc<Mutex<Woken>>,
    entry: (ConnectionId, Direction),
}

impl Wake for ConnectionWaker {
    fn wake(self: Arc<Self>) {
        let mut woken = lock(&self.woken);
        woken.ready.push(self.entry);
        woken.daemon.take().into_iter().for_each(Waker::wake);
    }
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Connections {
    pub fn new() -> Connections {
        Connections {
            open: HashMap::new(),
            woken: Arc::default(),
            queues: Default::default(),
            buffer: vec![0; BUSY_READ].into(),
            farewells: Arc::new(Semaphore::new(FAREWELLS as usize)),
        }
    }

    /// Takes over a socket that is connected, or else is still `dialing`.
    pub fn insert(&mut self, id: ConnectionId, socket: Socket, dialing: bool) -> io::Result<()> {
        let stream = TcpStream::from_std(socket.into())?;
        let wakers = [Direction::Read, Direction::Write].map(|direction| {
            Arc::new(ConnectionWaker { woken: self.woken.clone(), entry: (id, direction) }).into()
        });
        self.open.insert(id, Connection { stream, dialing, wakers, queued: [false; 2] });
        self.enqueue(id, if dialing { Direction::Write } else { Direction::Read }, Load::Fresh);
        Ok(())
    }

    /// Closes a connection once `last` has been delivered, or has had its time.
    pub fn close(&mut self, id: ConnectionId, last: Bytes) {
        if let Some(Connection { mut stream, .. }) = self.open.remove(&id)
            && !last.is_empty()
            && let Ok(permit) = self.farewells.clone().try_acquire_owned()
        {
            tokio::spawn(tokio::time::timeout(FAREWELL_TIME, async move {
                let _permit = permit;
                stream.write_all(&last).await?;
                stream.shutdown().await?;
                // A close with unread input is a reset, which throws away unsent output.
                tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
            }));
        }
    }

    /// Waits for the connections that are closing.
    pub async fn finish(&self) {
        let _ = self.farewells.acquire_many(FAREWELLS).await;
    }

    /// Queues the connections that have become ready. The next one to do so wakes `daemon`.
    pub fn collect(&mut self, daemon: &Waker) {
        let woken = self.woken.clone();
        let mut woken = lock(&woken);
        woken.daemon.get_or_insert_with(|| daemon.clone());
        for (id, direction) in woken.ready.drain(..) {
            self.enqueue(id, direction, Load::Fresh);
        }
    }

    pub fn enqueue(&mut self, id: ConnectionId, direction: Direction, load: Load) {
        if let Some(connection) = self.open.get_mut(&id)
            && !std::mem::replace(&mut connection.queued[direction as usize], true)
        {
            self.queues[direction as usize].push(id, load);
        }
    }

    pub fn is_idle(&self) -> bool {
        self.queues.iter().all(FairQueue::is_empty)
    }

    /// Does one read or write for the connection whose turn it is. False ends the round.
    pub fn serve(
        &mut self,
        now: Time,
        speaker: &mut Speaker,
        direction: Direction,
        time_left: bool,
    ) -> bool {
        let Some((id, load)) = self.queues[direction as usize].pop(time_left) else { return false };
        let Some(connection) = self.open.get_mut(&id) else { return true };
        connection.queued[direction as usize] = false;
        let outcome = match (direction, load) {
            (Direction::Read, Load::Fresh) => {
                connection.read(now, speaker, id, &mut self.buffer[..FRESH_READ])
            }
            (Direction::Read, Load::Busy) => connection.read(now, speaker, id, &mut self.buffer),
            (Direction::Write, _) if connection.dialing => connection.finish_dial(now, speaker, id),
            (Direction::Write, _) => connection.write(now, speaker, id),
        };
        match outcome {
            Poll::Pending => {}
            Poll::Ready(Ok(next)) if next == direction => self.enqueue(id, next, Load::Busy),
            Poll::Ready(Ok(next)) => self.enqueue(id, next, Load::Fresh),
            Poll::Ready(Err(error)) => {
                self.open.remove(&id);
                speaker.handle(now, Event::Closed { connection: id, reason: error.to_string() });
            }
        }
        true
    }
}

/// `Pending` when a waker or the speaker will say when to go on, or else the queue to join.
type Readiness = Poll<io::Result<Direction>>;

impl Connection {
    fn read(
        &mut self,
        now: Time,
        speaker: &mut Speaker,
        id: ConnectionId,
        buffer: &mut [u8],
    ) -> Readiness {
        let context = &mut Context::from_waker(&self.wakers[Direction::Read as usize]);
        let mut buffer = ReadBuf::new(buffer);
        std::task::ready!(Pin::new(&mut self.stream).poll_read(context, &mut buffer))?;
        if buffer.filled().is_empty() {
            return Poll::Ready(Err(io::Error::other("the neighbor closed the connection")));
        }
        speaker.receive(now, id, buffer.filled());
        // After a short read tokio knows that the socket is empty, so this makes no system call.
        self.stream.poll_read_ready(context).map_ok(|()| Direction::Read)
    }

    fn write(&mut self, now: Time, speaker: &mut Speaker, id: ConnectionId) -> Readiness {
        let context = &mut Context::from_waker(&self.wakers[Direction::Write as usize]);
        let bytes = speaker.transmit(now, id);
        if bytes.is_empty() {
            return Poll::Pending;
        }
        let written = std::task::ready!(Pin::new(&mut self.stream).poll_write(context, bytes))?;
        speaker.sent(now, id, written);
        match speaker.transmit(now, id) {
            [] => Poll::Pending,
            _ => self.stream.poll_write_ready(context).map_ok(|()| Direction::Write),
        }
    }

    fn finish_dial(&mut self, now: Time, speaker: &mut Speaker, id: ConnectionId) -> Readiness {
        let context = &mut Context::from_waker(&self.wakers[Direction::Write as usize]);
        std::task::ready!(self.stream.poll_write_ready(context))?;
        self.stream.take_error()?.map_or(Ok(()), Err)?;
        self.dialing = false;
        speaker.handle(now, Event::Transport(id, tcp::transport(&self.stream)?));
        speaker.handle(now, Event::Connected(id));
        Poll::Ready(Ok(Direction::Read))
    }
}
