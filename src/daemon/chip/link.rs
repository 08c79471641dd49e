//! The thread that dials fpmsyncd, writes to it and reads its answers.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::thread::JoinHandle;
use std::time::Duration;

use fabric_core::fpm::message::Message;
use fabric_core::fpm::{Connection, Event, Found};
use redis::RedisResult;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpSocket, TcpStream};
use tokio::sync::mpsc::{self, Sender, UnboundedReceiver, UnboundedSender};
use tokio::sync::watch;

use super::recorder::RecordFile;
use crate::daemon::faults::{Faults, Part, RETRY};
use crate::daemon::input::{Input, spawn_async_thread};
use crate::dataplane::fpm;
use crate::dataplane::sonic::{self, Database};
use crate::linux::descriptors;

const REDIAL: Duration = Duration::from_millis(200);
const DIAL_PATIENCE: Duration = Duration::from_secs(2);
/// What fpmsyncd has not read should wait in the speaker, where a repair can overtake it.
const SEND_BUFFER: u32 = 32 << 10;

enum Job {
    Send(Vec<Message>),
    TableSent,
}

pub struct Link {
    /// Each with the number of the connection that it is for. The speaker has only a few outstanding.
    jobs: UnboundedSender<(u64, Job)>,
    connections: u64,
    database: watch::Sender<Option<PathBuf>>,
    thread: JoinHandle<()>,
}

impl Link {
    pub fn start(
        address: SocketAddr,
        database: Option<PathBuf>,
        record: RecordFile,
        urgent: Sender<Input>,
        faults: Faults,
    ) -> anyhow::Result<Link> {
        let (jobs, queue) = mpsc::unbounded_channel();
        let (database, path) = watch::channel(database);
        let thread = spawn_async_thread("fpm", urgent, async move |to: &Sender<Input>| {
            let redis = Redis { path, faults };
            Worker { address, redis, to, connections: 0 }.run(record, queue).await;
            Ok(())
        })?;
        Ok(Link { jobs, connections: 0, database, thread })
    }

    pub fn set_database(&self, database: Option<PathBuf>) {
        self.database.send_replace(database);
    }

    /// The speaker is being told of a new connection.
    pub fn connected(&mut self) {
        self.connections += 1;
    }

    pub fn send(&self, messages: Vec<Message>) {
        _ = self.jobs.send((self.connections, Job::Send(messages)));
    }

    pub fn table_sent(&self) {
        _ = self.jobs.send((self.connections, Job::TableSent));
    }

    /// The thread ends once fpmsyncd has read all that it was sent.
    pub fn into_thread(self) -> JoinHandle<()> {
        self.thread
    }
}

/// SONiC's database, if there is one. Routes go on without it.
struct Redis {
    path: watch::Receiver<Option<PathBuf>>,
    faults: Faults,
}

impl Redis {
    /// `None` if that has failed.
    fn with<T: Default>(
        &self,
        database: Database,
        work: impl FnOnce(&mut redis::Connection) -> RedisResult<T>,
    ) -> Option<T> {
        let Some(path) = self.path.borrow().clone() else { return Some(T::default()) };
        let outcome = descriptors::with_loan(|| work(&mut sonic::open(&path, database)?));
        let outcome = outcome.map_err(|error| format!("{}: {error}", path.display()));
        self.faults.report(Part::Database, &outcome);
        outcome.ok()
    }

    /// Returns whether the connection that follows will be a warm restart.
    fn prepare(&self) -> bool {
        let prepare = |state: &mut _| {
            sonic::set_table_sent(state, false).and_then(|()| sonic::is_warm(state))
        };
        self.with(Database::State, prepare).unwrap_or(false)
    }

    fn waits_for_chip(&self) -> bool {
        self.with(Database::Config, sonic::suppresses_pending_routes).unwrap_or(false)
    }

    fn routes(&self) -> Option<Vec<Found>> {
        self.with(Database::Application, sonic::routes)
    }

    /// Returns whether that has succeeded.
    fn set_table_sent(&self) -> bool {
        self.with(Database::State, |state| sonic::set_table_sent(state, true)).is_some()
    }
}

struct Worker<'a> {
    address: SocketAddr,
    redis: Redis,
    to: &'a Sender<Input>,
    connections: u64,
}

impl Worker<'_> {
    async fn run(mut self, file: RecordFile, mut jobs: UnboundedReceiver<(u64, Job)>) {
        let (mut record, mut found, mut told) = (file.load(), None, String::new());
        while !jobs.is_closed() {
            found = found.or_else(|| self.redis.routes());
            let is_warm = self.redis.prepare();
            let outcome = match self.dial().await {
                Ok(stream) => {
                    let found = found.as_mut().map(std::mem::take).unwrap_or_default();
                    let (record, waits_for_chip) =
                        (std::mem::take(&mut record), self.redis.waits_for_chip());
                    let connection = Connection { record, found, is_warm, waits_for_chip };
                    self.connections += 1;
                    told.clear();
                    self.tell(Event::Connected(Box::new(connection))).await;
                    self.serve(stream, &mut jobs).await
                }
                Err(error) => Err(error),
            };
            let Err(error) = outcome else { return };
            let reason = format!("{}: {error}", self.address);
            if std::mem::replace(&mut told, reason.clone()) != reason {
                self.tell(Event::Disconnected(reason)).await;
            }
            tokio::time::sleep(REDIAL).await;
        }
    }

    async fn tell(&self, event: Event) {
        _ = self.to.send(Input::Fpm(event)).await;
    }

    async fn dial(&self) -> io::Result<TcpStream> {
        descriptors::check_room()?;
        let socket =
            if self.address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_send_buffer_size(SEND_BUFFER)?;
        let stream = tokio::time::timeout(DIAL_PATIENCE, socket.connect(self.address)).await??;
        stream.set_nodelay(true)?;
        Ok(stream)
    }

    /// fpmsyncd stalls unless its answers are read, and a close with some unread can kill it. So at
    /// the end only our side is shut, and it closes first.
    async fn serve(
        &self,
        mut stream: TcpStream,
        jobs: &mut UnboundedReceiver<(u64, Job)>,
    ) -> io::Result<()> {
        let (reader, writer) = stream.split();
        let mut reading = std::pin::pin!(self.read(reader));
        tokio::select! {
            error = &mut reading => Err(error),
            outcome = self.write(writer, jobs) => {
                outcome?;
                _ = tokio::time::timeout(DIAL_PATIENCE, reading).await;
                Ok(())
            }
        }
    }

    async fn read(&self, mut reader: ReadHalf<'_>) -> io::Error {
        let mut received = Vec::with_capacity(16 << 10);
        loop {
            let answers = match reader.read_buf(&mut received).await {
                Ok(0) => Err(io::Error::other("it has closed the connection")),
                Ok(_) => fpm::take_answers(&mut received),
                Err(error) => Err(error),
            };
            match answers {
                Ok(keys) => self.tell(Event::Answered(keys)).await,
                Err(error) => return error,
            }
        }
    }

    async fn write(
        &self,
        mut writer: WriteHalf<'_>,
        jobs: &mut UnboundedReceiver<(u64, Job)>,
    ) -> io::Result<()> {
        let mut owes_table_sent = false;
        loop {
            let job = tokio::select! {
                job = jobs.recv() => job,
                () = tokio::time::sleep(RETRY), if owes_table_sent => Some((self.connections, Job::TableSent)),
            };
            match job {
                None => return writer.shutdown().await,
                Some((connection, _)) if connection != self.connections => {}
                Some((_, Job::Send(messages))) => {
                    writer.write_all(&fpm::encode(&messages)).await?;
                    self.tell(Event::Written).await;
                }
                Some((_, Job::TableSent)) => owes_table_sent = !self.redis.set_table_sent(),
            }
        }
    }
}
