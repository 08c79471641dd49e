//! Prometheus metrics. They are made at each scrape from the replies that `fabricctl` gets, so the
//! two cannot disagree, and a removed neighbor leaves no series behind.

use std::{fmt, io};

use fabric_core::api::{
    AdaptiveState, Bfd, Collector as BmpCollector, Drain, Fault, Neighbor, Quarantine, Request,
    Response, State, Status,
};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{
    DescriptorEncoder, MetricEncoder, NoLabelSet, prometheus_text, text,
};
use prometheus_client::metrics::MetricType::{self, Counter, Gauge};
use prometheus_client::registry::Registry;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;

use super::call::{Call, ask, serve_clients};

const PREFIX: &str = "fabricbgpd";
const MAX_HEAD_BYTES: u64 = 8192;

/// A client gets the first only if it asks for it, as Prometheus does.
#[derive(Clone, Copy)]
enum Format {
    OpenMetrics,
    Text,
}

impl Format {
    fn media_type(self) -> &'static str {
        match self {
            Format::OpenMetrics => "application/openmetrics-text; version=1.0.0; charset=utf-8",
            Format::Text => "text/plain; version=0.0.4; charset=utf-8",
        }
    }
}

/// The name (a counter's gains `_total`), type, help text, and how to read it. None leaves it out.
type Metric<T> = (&'static str, MetricType, &'static str, fn(&T) -> Option<u64>);

#[rustfmt::skip]
const OF_NODE: &[Metric<Status>] = &[
    ("uptime_seconds", Gauge, "Time since the daemon started", |s| Some(s.uptime_seconds)),
    ("converged", Gauge, "1 while nothing is waiting to be sent or installed", |s| flag(s.converged)),
    ("restarting", Gauge, "1 during a graceful restart", |s| flag(s.restarting)),
    ("drained", Gauge, "1 while the node is drained", |s| flag(s.drain != Drain::Off)),
    ("warnings", Gauge, "Warnings in fabricctl status", |s| count(s.warnings.len())),
    ("offers_held", Counter, "Advertisements that waited for the settle time", |s| Some(s.offers.held)),
    ("offers_suppressed", Counter, "Advertisements that were of no use, and never sent", |s| Some(s.offers.suppressed)),
    ("kernel_routes", Gauge, "Our routes in the kernel", |s| count(s.kernel.routes)),
    ("kernel_groups", Gauge, "Our nexthop groups", |s| count(s.kernel.groups)),
    ("kernel_nexthops", Gauge, "Our nexthops", |s| count(s.kernel.nexthops)),
    ("kernel_operations", Counter, "Netlink requests", |s| Some(s.kernel.operations)),
    ("kernel_repairs", Counter, "Entries put back after a change by another program", |s| Some(s.kernel.repairs)),
    ("kernel_refusals", Counter, "Requests that the kernel refused", |s| Some(s.kernel.refusals)),
    ("chip_routes", Gauge, "Routes sent to the chip", |s| count(s.chip.as_ref()?.routes)),
    ("chip_groups", Gauge, "ECMP groups in the chip", |s| count(s.chip.as_ref()?.groups)),
    ("chip_groups_limit", Gauge, "The budget for them", |s| count(s.chip.as_ref()?.max_groups)),
    ("chip_members", Gauge, "The members of those groups", |s| count(s.chip.as_ref()?.members)),
    ("chip_members_limit", Gauge, "The budget for them", |s| count(s.chip.as_ref()?.max_members)),
    ("chip_routes_narrowed", Gauge, "Routes that the budget leaves only some next hops", |s| count(s.chip.as_ref()?.narrowed_routes)),
    ("chip_routes_pending", Gauge, "Routes that the chip has yet to acknowledge", |s| count(s.chip.as_ref()?.pending_routes)),
    ("chip_routes_missing", Gauge, "Those of them that it has refused, or is late with", |s| count(s.chip.as_ref()?.missing_routes)),
    ("fpm_connected", Gauge, "1 while fpmsyncd is connected", |s| flag(s.chip.as_ref()?.fpm.as_ref()?.connected)),
    ("fpm_connections", Counter, "Connections to fpmsyncd", |s| Some(s.chip.as_ref()?.fpm.as_ref()?.connections)),
    ("fpm_messages", Counter, "Netlink messages sent to fpmsyncd", |s| Some(s.chip.as_ref()?.fpm.as_ref()?.messages)),
    ("pinned_routes", Gauge, "Pinned destinations whose path is in use", |s| count(s.pinned_routes)),
    ("minimal_routes", Gauge, "Routes for packets from global links", |s| count(s.dragonfly.as_ref()?.minimal_routes)),
    ("global_links_spread", Gauge, "Global links whose traffic also takes non-minimal paths", |s| count(s.dragonfly.as_ref()?.links.iter().filter(|it| it.direct_weight.is_some()).count())),
    ("global_weight_changes", Counter, "Moves of adaptive routing", |s| Some(s.dragonfly.as_ref()?.weight_changes)),
    ("relay_sessions", Gauge, "Sessions that carry notices of dead links", |s| count(s.relay.as_ref()?.sessions)),
    ("relay_lost_links", Gauge, "Links that notices say are down", |s| count(s.relay.as_ref()?.lost_links.len())),
    ("relay_notices_heard", Counter, "Notices of other leaves' links", |s| Some(s.relay.as_ref()?.notices_heard)),
    ("relay_notices_followed", Counter, "Those of them that came ahead of BGP", |s| Some(s.relay.as_ref()?.notices_followed)),
    ("routes_below_floor", Gauge, "Prefixes below the capacity floor", |s| count(s.routes_below_floor)),
    ("adaptive_weight_changes", Counter, "Changes of the uplinks' weights", |s| Some(s.adaptive?.weight_changes)),
    ("adaptive_holding", Gauge, "1 while moving weight does not relieve congestion", |s| flag(s.adaptive?.state == AdaptiveState::Holding)),
    ("connections_refused", Counter, "TCP connections turned away", |s| Some(s.connections_refused)),
];

#[rustfmt::skip]
const OF_NEIGHBOR: &[Metric<Neighbor>] = &[
    ("neighbor_up", Gauge, "1 while established", |n| flag(n.state == State::Established)),
    ("neighbor_state_seconds", Gauge, "Time since it came up or went down", |n| Some(n.state_seconds)),
    ("neighbor_bfd_up", Gauge, "1 while BFD is up; absent without BFD", |n| flag(n.bfd == Bfd::Up).filter(|_| n.bfd != Bfd::Off)),
    ("neighbor_drained", Gauge, "1 while drained", |n| flag(n.drain != Drain::Off)),
    ("neighbor_shut_down", Gauge, "1 while it is to have no session", |n| flag(n.shut_down)),
    ("neighbor_host_mismatch", Gauge, "1 if it is not the expected host", |n| flag(n.host_mismatch().is_some())),
    ("neighbor_prefixes_received", Gauge, "Prefixes before the import policy", |n| count(n.prefixes.received)),
    ("neighbor_prefixes_accepted", Gauge, "Prefixes after the import policy", |n| count(n.prefixes.accepted)),
    ("neighbor_prefixes_advertised", Gauge, "Prefixes sent", |n| count(n.prefixes.advertised)),
    ("neighbor_prefixes_limit", Gauge, "Its max_prefixes; absent without one", |n| count(n.prefixes.limit?)),
    ("neighbor_adaptive_weight", Gauge, "An uplink's adaptive weight", |n| Some(n.adaptive?.weight.into())),
    ("neighbor_load_percent", Gauge, "An adaptive uplink's load", |n| Some(n.adaptive?.load_percent)),
    ("neighbor_flaps", Counter, "Established sessions that ended", |n| Some(n.counters.flaps)),
    ("neighbor_updates_received", Counter, "UPDATEs received", |n| Some(n.counters.updates_received)),
    ("neighbor_updates_sent", Counter, "UPDATEs sent", |n| Some(n.counters.updates_sent)),
    ("neighbor_updates_malformed", Counter, "Faulty UPDATEs that did not end the session", |n| Some(n.counters.updates_malformed)),
];

/// These have the label `host` as well. To add it to the others would change their series.
#[rustfmt::skip]
const OF_LINK: &[Metric<Neighbor>] = &[
    ("neighbor_info", Gauge, "Always 1, to join the host to other metrics", |_| Some(1)),
    ("neighbor_quarantined", Gauge, "1 while its link is drained for being bad", |n| flag(n.link.quarantine == Quarantine::Quarantined)),
    ("neighbor_link_bad", Gauge, "1 while its link flaps, loses packets or counts errors, quarantined or not", |n| flag(n.link.sign.is_some())),
    ("neighbor_quarantines", Counter, "Times that its link was quarantined", |n| Some(n.link.quarantines)),
    ("neighbor_link_flaps", Counter, "Failures of the link itself, and no resets or restarts", |n| Some(n.link.flaps)),
    ("neighbor_polls", Counter, "BFD Polls sent to measure loss; absent without BFD", |n| n.link.loss_percent.and(Some(n.link.polls))),
    ("neighbor_polls_lost", Counter, "Those of them that had no answer", |n| n.link.loss_percent.and(Some(n.link.polls_lost))),
    ("neighbor_receive_errors", Counter, "The receive errors of its port", |n| n.link.errors),
    ("neighbor_local_mtu_bytes", Gauge, "The MTU of its port", |n| Some(n.link.mtu.local?.into())),
    ("neighbor_remote_mtu_bytes", Gauge, "Its own MTU when the session came up", |n| Some(n.link.mtu.neighbor?.into())),
    ("neighbor_mtu_mismatch", Gauge, "1 if the session came up with unequal MTUs", |n| flag(n.link.fault == Some(Fault::UnequalMtus))),
    ("neighbor_one_way", Gauge, "1 while we hear it and it does not hear us", |n| flag(n.link.fault == Some(Fault::OneWay))),
    ("neighbor_wrong_key", Gauge, "1 while the MD5 keys differ", |n| flag(n.link.fault == Some(Fault::Md5Key))),
    ("neighbor_wrong_asn", Gauge, "1 while either end has another ASN than the other expects", |n| flag(n.link.fault == Some(Fault::WrongAsn))),
];

#[rustfmt::skip]
const OF_COLLECTOR: &[Metric<BmpCollector>] = &[
    ("bmp_connected", Gauge, "1 while the collector is connected", |c| flag(c.connected)),
    ("bmp_behind", Gauge, "1 while changes wait for the collector", |c| flag(c.behind)),
    ("bmp_sent_bytes", Counter, "Bytes sent to the collector", |c| Some(c.bytes)),
];

fn flag(on: bool) -> Option<u64> {
    Some(on.into())
}

fn count(items: usize) -> Option<u64> {
    Some(items as u64)
}

fn render(status: Status, neighbors: Vec<Neighbor>, format: Format) -> Result<String, fmt::Error> {
    let mut registry = Registry::with_prefix(PREFIX);
    registry.register_collector(Box::new(Scrape { status, neighbors }));
    let mut page = String::new();
    match format {
        Format::OpenMetrics => text::encode(&mut page, &registry)?,
        Format::Text => prometheus_text::encode(&mut page, &registry)?,
    }
    Ok(page)
}

#[derive(Debug)]
struct Scrape {
    status: Status,
    neighbors: Vec<Neighbor>,
}

impl Collector for Scrape {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let status = &self.status;
        let identity = [
            ("name", status.name.clone()),
            ("asn", status.asn.to_string()),
            ("router_id", status.router_id.to_string()),
            ("version", status.version.clone()),
            ("config_digest", status.config_digest.clone()),
        ];
        // A gauge, since scrapers of the older text format refuse the info type.
        let mut info = encoder.encode_descriptor("info", "Always 1", None, Gauge)?;
        sample(info.encode_family(&identity)?, Gauge, 1)?;

        let mut routes =
            encoder.encode_descriptor("routes", "Prefixes with a path", None, Gauge)?;
        for (family, count) in [("ipv4", status.ipv4_routes), ("ipv6", status.ipv6_routes)] {
            sample(routes.encode_family(&[("family", family)])?, Gauge, count as u64)?;
        }
        for &(name, kind, help, read) in OF_NODE {
            if let Some(value) = read(status) {
                sample(encoder.encode_descriptor(name, help, None, kind)?, kind, value)?;
            }
        }
        let named =
            |it: &Neighbor| vec![("neighbor", it.name.clone()), ("role", it.role.to_string())];
        family(&mut encoder, OF_NEIGHBOR, &self.neighbors, named)?;
        family(&mut encoder, OF_LINK, &self.neighbors, |it| {
            let host = it.expect_host.as_ref().or(it.last_hostname.as_ref());
            [named(it), vec![("host", host.cloned().unwrap_or_default())]].concat()
        })?;
        family(&mut encoder, OF_COLLECTOR, &status.bmp, |it| {
            vec![("collector", it.address.to_string())]
        })
    }
}

fn family<T>(
    encoder: &mut DescriptorEncoder,
    metrics: &[Metric<T>],
    items: &[T],
    labels: impl Fn(&T) -> Vec<(&'static str, String)>,
) -> fmt::Result {
    let labels = Vec::from_iter(items.iter().map(labels));
    for &(name, kind, help, read) in metrics.iter().filter(|_| !items.is_empty()) {
        let mut metric = encoder.encode_descriptor(name, help, None, kind)?;
        for (item, labels) in items.iter().zip(&labels) {
            if let Some(value) = read(item) {
                sample(metric.encode_family(labels)?, kind, value)?;
            }
        }
    }
    Ok(())
}

fn sample(mut encoder: MetricEncoder, kind: MetricType, value: u64) -> fmt::Result {
    match kind {
        Counter => encoder.encode_counter::<NoLabelSet, _, u64>(&value, None),
        _ => encoder.encode_gauge(&value),
    }
}

/// Answers `GET /metrics`, one request a connection.
pub async fn serve(listener: TcpListener, daemon: mpsc::Sender<Call>) {
    serve_clients(|| async { Ok(answer(listener.accept().await?.0, daemon.clone())) }).await
}

async fn answer(mut stream: TcpStream, daemon: mpsc::Sender<Call>) -> io::Result<()> {
    let mut lines = BufReader::new((&mut stream).take(MAX_HEAD_BYTES)).lines();
    let request = lines.next_line().await?.unwrap_or_default();
    // Closing with headers unread would reset the connection under the reply.
    let mut format = Format::Text;
    while let header = lines.next_line().await?.ok_or(io::ErrorKind::UnexpectedEof)?.to_lowercase()
        && !header.is_empty()
    {
        if header.starts_with("accept:") && header.contains("application/openmetrics-text") {
            format = Format::OpenMetrics;
        }
    }

    let plain = |status, text: &str| (status, "text/plain", format!("{text}\n"));
    let (status, kind, body) = match request.split([' ', '?']).take(2).collect::<Vec<_>>()[..] {
        ["GET", "/metrics"] => {
            match (ask(&daemon, Request::Status).await, ask(&daemon, Request::Neighbors).await) {
                (Response::Status(status), Response::Neighbors(neighbors)) => (
                    "200 OK",
                    format.media_type(),
                    render(*status, neighbors, format).map_err(io::Error::other)?,
                ),
                _ => plain("503 Service Unavailable", "The daemon is exiting."),
            }
        }
        _ => plain("404 Not Found", "There is only GET /metrics."),
    };
    let length = body.len();
    let reply = format!(
        "HTTP/1.1 {status}\r\nContent-Type: {kind}\r\nContent-Length: {length}\r\n\
         Connection: close\r\n\r\n{body}"
    );
    stream.write_all(reply.as_bytes()).await
}
