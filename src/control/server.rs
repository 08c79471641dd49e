//! The Unix socket that `fabricctl` connects to.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use socket2::{Domain, SockAddr, Socket, Type};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::mpsc;

use super::api::Response;
use super::{Call, ask, serve_clients};

pub const MAX_REQUEST_BYTES: usize = 4096;
const OWNER_AND_GROUP: u32 = 0o660;
const BACKLOG: i32 = 128;

/// Removes its socket file when dropped.
pub struct Server {
    listener: UnixListener,
    path: PathBuf,
}

impl Server {
    /// Replaces a socket that a dead daemon left, and nothing else. Needs a tokio runtime.
    pub fn bind(path: &Path) -> anyhow::Result<Server> {
        let listener = listen(path).with_context(|| {
            format!("cannot open the control socket {} (see --socket)", path.display())
        })?;
        Ok(Server { listener, path: path.to_owned() })
    }

    pub async fn serve(self, daemon: mpsc::Sender<Call>) {
        serve_clients(|| async { Ok(answer(self.listener.accept().await?.0, daemon.clone())) })
            .await
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // If this fails, the next start finds a dead socket and replaces it.
        let _ = fs::remove_file(&self.path);
    }
}

fn listen(path: &Path) -> anyhow::Result<UnixListener> {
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
    // Nobody can connect before `listen`, so the umask's mode is never in force.
    fs::set_permissions(path, Permissions::from_mode(OWNER_AND_GROUP))?;
    socket.listen(BACKLOG)?;
    Ok(UnixListener::from_std(socket.into())?)
}

fn new_socket() -> io::Result<Socket> {
    Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None)
}

async fn answer(mut stream: UnixStream, daemon: mpsc::Sender<Call>) -> io::Result<()> {
    let mut line = Vec::new();
    let mut reader = BufReader::new((&mut stream).take(MAX_REQUEST_BYTES as u64 + 1));
    let response = match reader.read_until(b'\n', &mut line).await? {
        0 => return Ok(()),
        1..=MAX_REQUEST_BYTES => match serde_json::from_slice(&line) {
            Ok(request) => ask(&daemon, request).await,
            Err(error) => Response::Error(format!("the daemon cannot read the request: {error}")),
        },
        _ => Response::Error(format!("a request may have at most {MAX_REQUEST_BYTES} bytes")),
    };
    let mut reply = serde_json::to_vec(&response)?;
    reply.push(b'\n');
    stream.write_all(&reply).await
}
