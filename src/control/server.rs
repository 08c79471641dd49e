//! The Unix socket that `fabricctl` connects to.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use fabric_core::api::Response;
use socket2::{Domain, SockAddr, SockRef, Socket, Type};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::sync::{Notify, mpsc};

use super::call::{Call, ask, serve_clients};
use super::standby;
use crate::linux::descriptors::Loan;
use crate::linux::readiness::{self, Readable};

pub const MAX_REQUEST_BYTES: usize = 4096;
const OWNER_AND_GROUP: u32 = 0o660;
const BACKLOG: i32 = 128;
/// When not even the reserve has a descriptor left, clients older than this make way for new ones.
const PATIENCE_IN_SHORTAGE: Duration = Duration::from_secs(2);

pub struct Server {
    listener: Readable,
    is_standby: bool,
}

impl Server {
    /// Replaces a socket that a dead daemon left, and nothing else. Needs a tokio runtime.
    pub fn bind(path: &Path) -> anyhow::Result<(Server, SocketFile)> {
        let (listener, file) = listen(path).with_context(|| {
            format!("cannot open the control socket {} (see --socket)", path.display())
        })?;
        Ok((Server { listener, is_standby: false }, file))
    }

    /// Opens the socket that clients try when there is none at `path`.
    pub fn standby(path: &Path) -> io::Result<Server> {
        let socket = new_socket()?;
        socket.bind(&standby::address(path)?)?;
        socket.listen(BACKLOG)?;
        Ok(Server { listener: readiness::watch(socket.into())?, is_standby: true })
    }

    pub async fn serve(self, daemon: mpsc::Sender<Call>) {
        let make_way = Arc::new(Notify::new());
        serve_clients(|| async {
            let client = self.accept().await.inspect_err(|_| make_way.notify_waiters())?;
            Ok(client.serve(daemon.clone(), make_way.clone()))
        })
        .await
    }

    async fn accept(&self) -> io::Result<Connection> {
        let flags = libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC;
        loop {
            let mut ready = self.listener.readable().await?;
            let _loan = Loan::take();
            let Ok(accepted) = ready.try_io(|listener| SockRef::from(listener).accept4(flags))
            else {
                continue;
            };
            let stream = UnixStream::from_std(accepted?.0.into())?;
            if !self.is_standby || standby::check_client(&stream).is_ok() {
                return Ok(Connection { stream, _loan, is_standby: self.is_standby });
            }
            drop((stream, _loan));
            // A flood of strangers must not keep the thread from routing.
            tokio::task::yield_now().await;
        }
    }
}

/// The stream comes first, so that it is closed by the time that the loan is returned.
struct Connection {
    stream: UnixStream,
    _loan: Loan,
    is_standby: bool,
}

impl Connection {
    async fn serve(mut self, daemon: mpsc::Sender<Call>, make_way: Arc<Notify>) -> io::Result<()> {
        let displaced = async {
            tokio::time::sleep(PATIENCE_IN_SHORTAGE).await;
            make_way.notified().await;
        };
        tokio::select! {
            outcome = answer(&mut self.stream, daemon, self.is_standby) => outcome,
            () = displaced => Ok(()),
        }
    }
}

/// The file of a socket that we made. It is removed when this is dropped.
pub struct SocketFile {
    path: PathBuf,
    /// The device and inode, which tell it from a later file of the same name.
    identity: (u64, u64),
}

impl SocketFile {
    pub fn is_gone(&self) -> bool {
        match identity(&self.path) {
            Ok(found) => found != self.identity,
            Err(error) => matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory),
        }
    }
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        if !self.is_gone() {
            // If this fails, the next start finds a dead socket and replaces it.
            let _ = fs::remove_file(&self.path);
        }
    }
}

fn identity(path: &Path) -> io::Result<(u64, u64)> {
    fs::symlink_metadata(path).map(|file| (file.dev(), file.ino()))
}

fn listen(path: &Path) -> anyhow::Result<(Readable, SocketFile)> {
    let address = SockAddr::unix(path).context("its path may have at most 107 bytes")?;
    if let Some(folder) = path.parent() {
        fs::create_dir_all(folder)?;
    }
    if let Ok(existing) = fs::symlink_metadata(path) {
        ensure!(existing.file_type().is_socket(), "a file that is not a socket is in the way");
        match new_socket()?.connect(&address).map_err(|error| (error.kind(), error)) {
            Ok(()) | Err((ErrorKind::WouldBlock, _)) => bail!("another daemon is running on it"),
            Err((ErrorKind::ConnectionRefused, _)) => fs::remove_file(path)?,
            Err((_, error)) => return Err(error.into()),
        }
    }
    let socket = new_socket()?;
    socket.bind(&address)?;
    let file = SocketFile { path: path.to_owned(), identity: identity(path)? };
    // Nobody can connect before `listen`, so the umask's mode is never in force.
    fs::set_permissions(path, Permissions::from_mode(OWNER_AND_GROUP))?;
    socket.listen(BACKLOG)?;
    Ok((readiness::watch(socket.into())?, file))
}

fn new_socket() -> io::Result<Socket> {
    Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None)
}

async fn answer(
    stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
    daemon: mpsc::Sender<Call>,
    is_standby: bool,
) -> io::Result<()> {
    let mut line = Vec::new();
    let mut reader = BufReader::new((&mut *stream).take(MAX_REQUEST_BYTES as u64 + 1));
    let response = match reader.read_until(b'\n', &mut line).await? {
        0 => return Ok(()),
        1..=MAX_REQUEST_BYTES => match serde_json::from_slice(&line) {
            Ok(request) if is_standby && !standby::allows(&request) => {
                Response::Error(standby::REFUSAL.into())
            }
            Ok(request) => ask(&daemon, request).await,
            Err(error) => Response::Error(format!("the daemon cannot read the request: {error}")),
        },
        _ => Response::Error(format!("a request may have at most {MAX_REQUEST_BYTES} bytes")),
    };
    let mut reply = serde_json::to_vec(&response)?;
    reply.push(b'\n');
    stream.write_all(&reply).await
}

#[cfg(test)]
mod tests {
    use fabric_core::api::Request;
    use tokio_test::io::Builder;
    use tokio_test::{assert_pending, assert_ready_ok, task};

    use super::*;
    use crate::control::channel;

    #[test]
    fn a_request_in_pieces_is_answered_once_the_daemon_has_replied() {
        let (daemon, mut calls) = channel();
        let mut client =
            Builder::new().read(b"\"conf").read(b"irm\"\n").write(b"\"done\"\n").build();
        let mut exchange = task::spawn(answer(&mut client, daemon, false));
        assert_pending!(exchange.poll());

        let call = calls.try_recv().unwrap();
        assert_eq!(call.request, Request::Confirm);
        call.reply.send(Response::Done).unwrap();
        assert!(exchange.is_woken());
        assert_ready_ok!(exchange.poll());
    }

    #[test]
    fn a_client_that_says_nothing_costs_the_daemon_nothing() {
        let (daemon, mut calls) = channel();
        assert_ready_ok!(task::spawn(answer(&mut Builder::new().build(), daemon, false)).poll());
        assert!(calls.try_recv().is_err());
    }
}
