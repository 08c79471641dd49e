//! A blocking client of the control socket.

use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use fabric_core::api::{
    Event, EvpnRoute, Explanation, Lookup, Neighbor, Reload, Request, Response, Route, RoutePage,
    RouteQuery, Status, Traffic,
};
use ipnet::IpNet;
use socket2::{Domain, SockAddr, Socket, Type};

use super::call::PATIENCE;
use super::standby;

/// As many as surely fit the longest request that the daemon takes.
const PREFIXES_PER_REQUEST: usize = 64;

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error("no daemon is running on {0}: start fabricbgpd, or name its socket with --socket")]
    NotRunning(PathBuf),
    #[error("only the owner and the group of {0} may use it: join that group, or use sudo")]
    Forbidden(PathBuf),
    #[error("the daemon on {0} did not answer in time")]
    Silent(PathBuf),
    #[error("the daemon on {0} hung up without an answer")]
    HungUp(PathBuf),
    #[error("cannot talk to {0}: {1}")]
    Io(PathBuf, io::Error),
    #[error("cannot read the daemon's answer; is it another version? ({0})")]
    Garbled(String),
    /// The daemon's own words.
    #[error("{0}")]
    Refused(String),
}

/// Connects anew for each request, so it outlives a restart of the daemon.
#[derive(Clone, Debug)]
pub struct Client {
    socket: PathBuf,
    patience: Duration,
    /// Whose routes it asks about. `None` for the fabric's.
    vrf: Option<String>,
}

/// Asks, and unwraps the one kind of response that answers the request.
macro_rules! expect {
    ($client:expr, $request:expr, $kind:ident) => {
        match $client.call($request)? {
            Response::$kind(answer) => Ok(answer),
            _ => Err(ClientError::Garbled("it answers another request".into())),
        }
    };
}

impl Client {
    pub fn new(socket: impl AsRef<Path>) -> Client {
        Client { socket: socket.as_ref().to_owned(), patience: PATIENCE, vrf: None }
    }

    /// Gives up sooner than usual on a daemon that does not answer.
    pub fn hurried(&self, patience: Duration) -> Client {
        Client { patience: patience.min(PATIENCE), ..self.clone() }
    }

    /// Asks about the routes of a VRF, if one is named.
    pub fn in_vrf(&self, vrf: Option<&str>) -> Client {
        Client { vrf: vrf.map(String::from), ..self.clone() }
    }

    fn about_routes(&self, request: Request) -> Request {
        match self.vrf.clone() {
            Some(vrf) => Request::InVrf { vrf, request: Box::new(request) },
            None => request,
        }
    }

    /// [`Response::Error`] comes back as [`ClientError::Refused`].
    pub fn call(&self, request: Request) -> Result<Response, ClientError> {
        let line = self.exchange(&request).map_err(|error| self.describe(error))?;
        match serde_json::from_slice(&line) {
            Ok(Response::Error(words)) => Err(ClientError::Refused(words)),
            Ok(response) => Ok(response),
            Err(error) if error.is_eof() => Err(ClientError::HungUp(self.socket.clone())),
            Err(error) => Err(ClientError::Garbled(error.to_string())),
        }
    }

    pub fn status(&self) -> Result<Status, ClientError> {
        expect!(self, Request::Status, Status).map(|status| *status)
    }

    pub fn neighbors(&self) -> Result<Vec<Neighbor>, ClientError> {
        expect!(self, Request::Neighbors, Neighbors)
    }

    /// Sorted by prefix.
    pub fn routes(&self, query: RouteQuery) -> Result<Vec<Route>, ClientError> {
        let mut routes = Vec::new();
        self.for_each_route(query, |route| {
            routes.push(route);
            Ok::<_, ClientError>(())
        })?;
        Ok(routes)
    }

    /// Takes the routes in order of prefix, and holds only a page of them at a time.
    pub fn for_each_route<E: From<ClientError>>(
        &self,
        query: RouteQuery,
        mut take: impl FnMut(Route) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut first = self.route_page(Request::Routes(query.clone()))?;
        if first.next.is_none() {
            first.routes.sort_by_key(|route| route.prefix);
            return first.routes.into_iter().try_for_each(take);
        }
        let (view, prefixes) = (query.view.clone(), self.prefixes(query)?);
        let mut rest = &prefixes[..];
        while !rest.is_empty() {
            let prefixes = rest[..rest.len().min(PREFIXES_PER_REQUEST)].to_vec();
            let asked = prefixes.len();
            let page = self.route_page(Request::RoutesTo { view: view.clone(), prefixes })?;
            rest = &rest[page.next.map_or(asked, |next| (next as usize).clamp(1, asked))..];
            page.routes.into_iter().try_for_each(&mut take)?;
        }
        Ok(())
    }

    fn route_page(&self, request: Request) -> Result<RoutePage, ClientError> {
        expect!(self, self.about_routes(request), Routes)
    }

    /// Sorted.
    fn prefixes(&self, mut query: RouteQuery) -> Result<Vec<IpNet>, ClientError> {
        let mut prefixes = Vec::new();
        loop {
            let page =
                expect!(self, self.about_routes(Request::Prefixes(query.clone())), Prefixes)?;
            prefixes.extend(page.prefixes);
            query.cursor = page.next;
            if query.cursor.is_none() {
                prefixes.sort_unstable();
                // One that goes and comes back during the walk may be met twice.
                prefixes.dedup();
                return Ok(prefixes);
            }
        }
    }

    pub fn explain(&self, lookup: Lookup) -> Result<Explanation, ClientError> {
        expect!(self, self.about_routes(Request::Explain(lookup)), Explain)
            .map(|explanation| *explanation)
    }

    /// Sorted by type, route distinguisher and prefix.
    pub fn evpn_routes(&self) -> Result<Vec<EvpnRoute>, ClientError> {
        let (mut routes, mut next) = (Vec::new(), Some(0));
        while let Some(cursor) = next {
            let page = expect!(self, Request::Evpn { cursor }, Evpn)?;
            routes.extend(page.routes);
            next = page.next;
        }
        routes.sort_by_cached_key(|it| (it.route_type, it.route_distinguisher.clone(), it.prefix));
        Ok(routes)
    }

    pub fn events(&self, after: u64) -> Result<Vec<Event>, ClientError> {
        expect!(self, Request::Events { after }, Events)
    }

    pub fn traffic(&self, port: Option<&str>) -> Result<Traffic, ClientError> {
        expect!(self, Request::Traffic { port: port.map(String::from) }, Traffic)
    }

    pub fn config(&self) -> Result<String, ClientError> {
        expect!(self, Request::Config, Config)
    }

    /// Takes a request that reloads or rolls back.
    pub fn reload(&self, request: Request) -> Result<Reload, ClientError> {
        expect!(self, request, Reload)
    }

    fn open(&self) -> io::Result<UnixStream> {
        match self.connect(&SockAddr::unix(&self.socket)?) {
            Err(error) if is_absent(&error) => self.open_standby().or(Err(error)),
            outcome => outcome,
        }
    }

    fn open_standby(&self) -> io::Result<UnixStream> {
        let stream = self.connect(&standby::address(&self.socket)?)?;
        standby::check_daemon(&stream, &self.socket)?;
        Ok(stream)
    }

    fn connect(&self, address: &SockAddr) -> io::Result<UnixStream> {
        let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
        // The write timeout also bounds `connect`, which blocks while the backlog is full.
        socket.set_write_timeout(Some(self.patience))?;
        socket.set_read_timeout(Some(self.patience))?;
        socket.connect(address)?;
        Ok(socket.into())
    }

    fn exchange(&self, request: &Request) -> io::Result<Vec<u8>> {
        let mut stream = self.open()?;
        stream.write_all((serde_json::to_string(request)? + "\n").as_bytes())?;
        let mut line = Vec::new();
        BufReader::new(stream).read_until(b'\n', &mut line)?;
        Ok(line)
    }

    fn describe(&self, error: io::Error) -> ClientError {
        let socket = self.socket.clone();
        match error.kind() {
            _ if is_absent(&error) => ClientError::NotRunning(socket),
            ErrorKind::PermissionDenied => ClientError::Forbidden(socket),
            ErrorKind::WouldBlock | ErrorKind::TimedOut => ClientError::Silent(socket),
            ErrorKind::ConnectionReset | ErrorKind::BrokenPipe => ClientError::HungUp(socket),
            _ => ClientError::Io(socket, error),
        }
    }
}

fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused)
}
