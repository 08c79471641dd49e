//! The metrics and the alerts, as Prometheus's own promtool reads them.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::json;
use support::*;

const ALERTS: &str = include_str!("../../packaging/monitoring/alerts.yml");
const EVERYTHING: &str = "fpm: true\nbmp: [{address: '127.0.0.1:1790'}]";
const METRICS: &str = "metrics: {listen: '127.0.0.1:9179'}";

fn get(node: &Node, path: &str) -> support::Result<String> {
    let mut stream = node.enter(|| Ok(TcpStream::connect("127.0.0.1:9179")?))?;
    stream.write_all(format!("GET {path} HTTP/1.1\r\nHost: hub\r\n\r\n").as_bytes())?;
    let mut reply = String::new();
    stream.read_to_string(&mut reply)?;
    Ok(reply)
}

fn metric_names(text: &str) -> BTreeSet<&str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words.filter(|word| word.starts_with("fabricbgpd_")).collect()
}

/// It has BFD up with a neighbor whose name needs escaping, and so serves every metric.
fn node_with_everything() -> (Net, Node) {
    let net = Net::cabled(&["a:e1 b:e1"]);
    let [a, b] = net.nodes(["a", "b"]);
    let common =
        "bfd: {interval: 1s}\nneighbors: [{interface: e1, role: uplink, max_prefixes: 9}]\n";
    a.start_with(&format!("asn: 65001\nrouter_id: 10.0.0.1\n{EVERYTHING}\n{common}"));
    b.start_with(&format!(
        "name: 'b\"\\'\nasn: 65002\nrouter_id: 10.0.0.2\nnetworks: [10.64.0.0/24]\n{common}"
    ));
    a.expect_route("10.64.0.0/24", &["e1"]);
    expect_eq(|| a.neighbor("e1").link.loss_percent, Some(0.0));
    (net, a)
}

fn scrape(node: &Node) -> String {
    must(get(node, "/metrics")).split_once("\r\n\r\n").unwrap().1.to_owned()
}

fn promtool(node: &Node, args: &str) {
    let package = Daemon { kind: Kind::default(), release: Some("prometheus") };
    node.shell(&format!("cd /run; {} {args}", must(package.locate("promtool")).display()));
}

#[test]
fn a_reload_moves_them_to_an_address_that_overlaps_and_leaves_them_if_it_cannot() {
    let hub = Hub::new(1);
    hub.node.start_with(&Hub::config(METRICS, &[]));
    hub.node.reload(&Hub::config("metrics: {listen: '0.0.0.0:9179'}", &[]));
    assert_has(scrape(&hub.node), "fabricbgpd_");
    hub.node.write("fabricbgpd.yaml", &Hub::config("metrics: {listen: '127.0.0.1:179'}", &[]));
    assert_has(hub.node.ctl_fails("reload"), "cannot serve metrics");
    assert_has(scrape(&hub.node), "fabricbgpd_");
}

#[test]
fn metrics_are_served_once_asked_for_and_are_all_that_the_dashboard_and_alerts_use() {
    let (_net, node) = node_with_everything();
    assert!(get(&node, "/metrics").is_err());

    let without = node.config();
    node.reload(&format!("{without}{METRICS}"));
    let page = scrape(&node);
    assert_has(&page, "\nfabricbgpd_neighbor_up{neighbor=\"e1\",role=\"uplink\"} 1\n");
    assert_has(
        &page,
        r#"fabricbgpd_neighbor_quarantined{neighbor="e1",role="uplink",host="b\"\\"} 0"#,
    );
    assert_has(&page, "\nfabricbgpd_routes{family=\"ipv4\"} 1\n");
    assert_has(&page, "\nfabricbgpd_fpm_connected 0\n");
    assert_has(must(get(&node, "/")), "404");
    let as_prometheus =
        "/metrics HTTP/1.1\r\nAccept: application/openmetrics-text;version=1.0.0\r\nX:";
    let open_metrics = must(get(&node, as_prometheus));
    let series = |page: &str| {
        let samples = page.lines().filter(|line| line.starts_with("fabricbgpd_"));
        BTreeSet::from_iter(samples.filter_map(|line| Some(line.rsplit_once(' ')?.0.to_owned())))
    };
    assert!(open_metrics.ends_with("# EOF\n") && series(&open_metrics) == series(&page));
    node.write("page", &page);
    promtool(&node, "check metrics < page");

    let samples =
        String::from_iter(page.split_inclusive('\n').filter(|line| !line.starts_with('#')));
    let served = metric_names(&samples);
    for file in [include_str!("../../packaging/monitoring/grafana-dashboard.json"), ALERTS] {
        let used = metric_names(file);
        assert!(used.len() > 10 && used.is_subset(&served), "{:?}", used.difference(&served));
    }

    node.reload(&without);
    expect_eq(|| get(&node, "/metrics").is_err(), true);
}

/// Each alert, and the metric that goes wrong for it, with its values minute by minute.
const FAULTS: [(&str, &str, &str); 20] = [
    ("DaemonDown", "up", "0+0"),
    ("NodeHasNoUplink", "neighbor_up", "0+0"),
    ("KernelRefusesRoutes", "kernel_refusals_total", "0+1"),
    ("SessionDown", "neighbor_up", "0+0"),
    ("SessionFlaps", "neighbor_flaps_total", "0+1"),
    ("LinkQuarantined", "neighbor_quarantined", "1+0"),
    ("BadLinkInUse", "neighbor_link_bad", "1+0"),
    ("LinkLosesPackets", "neighbor_polls_lost_total", "0+1"),
    ("OneWayLink", "neighbor_one_way", "1+0"),
    ("UnequalMtus", "neighbor_mtu_mismatch", "1+0"),
    ("CollectorDown", "bmp_connected", "0+0"),
    ("BfdDown", "neighbor_bfd_up", "0+0"),
    ("Miscabled", "neighbor_host_mismatch", "1+0"),
    ("PrefixLimitNear", "neighbor_prefixes_received", "8+0"),
    ("MalformedUpdates", "neighbor_updates_malformed_total", "0+1"),
    ("KernelDisturbed", "kernel_repairs_total", "0+1"),
    ("ChipLacksRoutes", "fpm_connected", "0+0"),
    ("NeverConverges", "converged", "0+0"),
    ("StatusWarns", "warnings", "1+0"),
    ("LeftDrained", "drained", "1+0"),
];

#[test]
fn each_alert_fires_on_the_series_of_a_real_page_and_none_while_all_is_well() {
    let (_net, node) = node_with_everything();
    node.reload(&format!("{}{METRICS}", node.config()));
    let page = scrape(&node) + "up{job=\"fabricbgpd\"} 1\n";
    let used = metric_names(ALERTS);
    let case = |firing: &str, metric: &str, wrong: &str, minutes: u32| {
        let samples =
            page.lines().filter_map(|line| line.rsplit_once(' ')).filter_map(|(series, value)| {
                let name =
                    series.split('{').next().filter(|it| used.contains(it) || *it == "up")?;
                let values = match name.trim_start_matches("fabricbgpd_") {
                    name if name == metric => wrong.to_owned(),
                    "neighbor_polls_total" => "0+340".into(),
                    // The node has no fpmsyncd and no collector.
                    "fpm_connected" | "bmp_connected" | "converged" => "1+0".into(),
                    "warnings" => "0+0".into(),
                    _ => format!("{value}+0"),
                };
                Some(json!({"series": series, "values": format!("{values}x{minutes}")}))
            });
        let expected = if metric.is_empty() { json!([]) } else { json!([{"value": 1}]) };
        let query = format!(r#"count(ALERTS{{alertname=~"Fabric{firing}", alertstate="firing"}})"#);
        let test =
            json!({"expr": query, "eval_time": format!("{minutes}m"), "exp_samples": expected});
        json!({"name": firing, "interval": "1m", "input_series": Vec::from_iter(samples), "promql_expr_test": [test]})
    };
    let minutes = |alert| if alert == "LeftDrained" { 1441 } else { 45 };
    let mut cases =
        Vec::from(FAULTS.map(|(alert, metric, wrong)| case(alert, metric, wrong, minutes(alert))));
    cases.push(case(".*", "", "", 45));
    assert_eq!(ALERTS.matches("- alert: ").count(), FAULTS.len());
    node.write("alerts.yml", ALERTS);
    node.write("tests.yml", &json!({"rule_files": ["alerts.yml"], "tests": cases}).to_string());
    promtool(&node, "test rules tests.yml");
}
