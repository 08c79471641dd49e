//! The socket server and its client, with a stand-in for the daemon's task.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;

use fabric_core::api::{PrefixPage, Request, Response, Route, RoutePage, RouteQuery};
use ipnet::IpNet;

use super::call::PATIENCE;
use super::*;

/// Serves three pages of one route each, in falling order, while `test` runs.
fn with_server(test: impl FnOnce(&Path) + Send + 'static) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("run/control.sock");
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async {
        let (sender, mut calls) = channel();
        let (server, _file) = Server::bind(&path).unwrap();
        tokio::spawn(server.serve(sender));
        tokio::spawn(async move {
            while let Some(Call { request, reply }) = calls.recv().await {
                let _ = reply.send(match request {
                    Request::Routes(_) => Response::Routes(page(prefix(3), Some(1))),
                    Request::Prefixes(query) => {
                        let number = query.cursor.unwrap_or(3);
                        let (prefixes, next) = (vec![prefix(number), prefix(3)], number - 1);
                        Response::Prefixes(PrefixPage {
                            prefixes,
                            next: (next > 0).then_some(next),
                        })
                    }
                    Request::RoutesTo { prefixes, .. } => {
                        Response::Routes(page(prefixes[0], (prefixes.len() > 1).then_some(1)))
                    }
                    Request::Confirm => Response::Done,
                    // More than a socket's buffers hold.
                    _ => Response::Error("x".repeat(1 << 20)),
                });
            }
        });
        let path = path.clone();
        let entered = tokio::task::spawn_blocking(move || test(&path));
        entered.await.unwrap();
    });
    drop(runtime);
    assert!(!path.exists(), "the socket was left behind");
}

fn prefix(number: u64) -> IpNet {
    format!("10.{number}.0.0/16").parse().unwrap()
}

fn page(prefix: IpNet, next: Option<u64>) -> RoutePage {
    RoutePage { routes: vec![Route { prefix, installed: true, paths: vec![] }], next }
}

fn raw(path: &Path, request: &[u8]) -> String {
    let mut stream = UnixStream::connect(path).unwrap();
    stream.write_all(request).unwrap();
    BufReader::new(stream).lines().next().unwrap().unwrap()
}

#[test]
fn pages_are_joined_and_sorted() {
    with_server(|path| {
        let routes = Client::new(path).routes(RouteQuery::default()).unwrap();
        assert_eq!(Vec::from_iter(routes.iter().map(|it| it.prefix)), [1, 2, 3].map(prefix));
    });
}

#[test]
fn the_socket_is_private_and_cannot_be_taken_over() {
    with_server(|path| {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o660);
        let refusal = format!("{:#}", Server::bind(path).err().unwrap());
        assert!(refusal.contains("another daemon is running"), "{refusal}");
        assert_eq!(Client::new(path).call(Request::Confirm).unwrap(), Response::Done);
    });
}

#[tokio::test]
async fn a_dead_socket_is_replaced_and_a_file_is_not() {
    let folder = tempfile::tempdir().unwrap();
    let (socket, file) = (folder.path().join("socket"), folder.path().join("file"));
    drop(UnixListener::bind(&socket).unwrap());
    assert!(matches!(Client::new(&socket).status(), Err(ClientError::NotRunning(_))));
    Server::bind(&socket).unwrap();

    std::fs::write(&file, "precious").unwrap();
    assert!(Server::bind(&file).is_err());
    assert_eq!(std::fs::read_to_string(file).unwrap(), "precious");
}

#[test]
fn bad_requests_are_told_why() {
    with_server(|path| {
        assert!(raw(path, &[b' '; MAX_REQUEST_BYTES + 1]).contains("at most 4096 bytes"));
        assert!(raw(path, b"\"launch\"\n").contains("unknown variant"));
        assert!(raw(path, b"\xff\n").contains("cannot read the request"));
    });
}

#[test]
fn stuck_clients_make_way_for_new_ones() {
    with_server(|path| {
        let mut stuck =
            Vec::from_iter((0..MAX_CLIENTS).map(|_| UnixStream::connect(path).unwrap()));
        stuck[1].write_all(b"\"status\"\n").unwrap();
        assert_eq!(Client::new(path).call(Request::Confirm).unwrap(), Response::Done);
        stuck[0].set_read_timeout(Some(PATIENCE / 2)).unwrap();
        assert_eq!(stuck[0].read(&mut [0]).unwrap(), 0, "the oldest is closed");
    });
}
