//! Public captures from the tcpdump project, decoded by us and by tshark.
#![expect(clippy::disallowed_types, reason = "this test runs tshark")]

use std::path::Path;
use std::process::Command;
use std::str::FromStr;

use serde_json::Value;

use super::attributes::sorted_set;
use super::*;

#[test]
#[ignore = "needs ../shared/captures; `make test` runs it where that exists"]
fn every_captured_message_decodes_as_tshark_decodes_it() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/captures/tcpdump");
    let entries = folder.read_dir().unwrap_or_else(|error| panic!("{}: {error}", folder.display()));
    let mut count = 0;
    for file in entries.map(|entry| entry.unwrap().path()).filter(|it| it.extension().is_some()) {
        for frame in tshark(&file) {
            let layers = &frame["_source"]["layers"];
            let raw = texts(layers, "bgp_raw").into_iter().map(hex);
            for (bytes, tree) in raw.zip(nodes(layers, "bgp")) {
                let (codec, expected) = expectation(tree);
                let decoded = decode_all(codec, &bytes).unwrap().remove(0);
                assert_eq!(sorted(decoded), sorted(expected), "{}", file.display());
                count += 1;
            }
        }
    }
    assert!(count >= 74, "only {count} messages were compared");
}

/// JSON objects do not keep the order of the prefixes.
fn sorted(mut message: Message) -> Message {
    if let Message::Update(update) = &mut message {
        update.withdrawn.sort();
        update.announced.iter_mut().for_each(|(_, prefixes)| prefixes.sort());
    }
    message
}

fn tshark(file: &Path) -> Vec<Value> {
    let arguments = ["-Y", "bgp", "-T", "json", "-x", "--no-duplicate-keys", "-r"];
    let output = Command::new("tshark").args(arguments).arg(file).output().expect("install tshark");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

/// The values of every field named `key`, at any depth.
fn nodes<'a>(tree: &'a Value, key: &str) -> Vec<&'a Value> {
    fn flatten(value: &Value) -> Vec<&Value> {
        value.as_array().map_or(vec![value], |items| items.iter().flat_map(flatten).collect())
    }
    let fields = flatten(tree).into_iter().filter_map(Value::as_object).flatten();
    fields
        .flat_map(|(name, value)| if name == key { flatten(value) } else { nodes(value, key) })
        .collect()
}

fn texts<'a>(tree: &'a Value, key: &str) -> Vec<&'a str> {
    nodes(tree, key).into_iter().filter_map(Value::as_str).collect()
}

fn all<T: FromStr>(tree: &Value, key: &str) -> Vec<T> {
    let parse = |text: &str| text.parse().unwrap_or_else(|_| panic!("{key} is {text}"));
    texts(tree, key).into_iter().map(parse).collect()
}

fn one<T: FromStr>(tree: &Value, key: &str) -> Option<T> {
    all(tree, key).pop()
}

fn is_set(tree: &Value, key: &str) -> bool {
    one(tree, key) == Some(1)
}

/// The unicast families among the fields `stem.afi` and `stem.safi`.
fn families(tree: &Value, stem: &str) -> PerFamily<bool> {
    let pairs =
        all(tree, &format!("{stem}.afi")).into_iter().zip(all(tree, &format!("{stem}.safi")));
    let pairs: Vec<(u16, u8)> = pairs.collect();
    PerFamily([1, 2].map(|afi| pairs.contains(&(afi, 1))))
}

/// The message that tshark saw, and a codec for the session that it seems to be from.
fn expectation(tree: &Value) -> (Codec, Message) {
    let codec = Codec {
        four_byte_asn: nodes(tree, "bgp.update.path_attribute.as_path_segment.as2").is_empty(),
        internal: !nodes(tree, "bgp.update.path_attribute.local_pref").is_empty(),
        ..Codec::default()
    };
    let message = match one(tree, "bgp.type").unwrap() {
        1 if all(tree, "bgp.open.opt.param.type").contains(&255) => Message::Open(extended_open()),
        1 => Message::Open(open(tree)),
        2 => Message::Update(update(tree)),
        3 => Message::Notification(notification(tree)),
        4 => Message::Keepalive,
        _ => {
            Message::RouteRefresh(families(tree, "bgp.route_refresh").iter().next().map(|family| {
                let subtype: usize = one(tree, "bgp.route_refresh.subtype").unwrap();
                let kind = [RefreshKind::Request, RefreshKind::Begin, RefreshKind::End][subtype];
                RouteRefresh { family, kind }
            }))
        }
    };
    (codec, message)
}

fn open(tree: &Value) -> Open {
    let has = |code: u8| all(tree, "bgp.cap.type").contains(&code);
    let restart = |restart_time| {
        let families = families(tree, "bgp.cap.gr");
        let kept = is_set(tree, "bgp.cap.gr.flag.pfs");
        GracefulRestart {
            restarting: is_set(tree, "bgp.cap.gr.timers.restart_flag"),
            notification: is_set(tree, "bgp.cap.gr.timers.notification_flag"),
            restart_time,
            families,
            forwarding: PerFamily::from_fn(|family| families[family] && kept),
            evpn: all::<u16>(tree, "bgp.cap.gr.afi").contains(&25).then_some(kept),
        }
    };
    Open {
        asn: Asn(one(tree, "bgp.cap.4as").or(one(tree, "bgp.open.myas")).unwrap()),
        hold_time: one(tree, "bgp.open.holdtime").unwrap(),
        router_id: RouterId(one(tree, "bgp.open.identifier").unwrap()),
        capabilities: Capabilities {
            families: if has(1) { families(tree, "bgp.cap.mp") } else { PerFamily([true, false]) },
            four_byte_asn: has(65),
            extended_next_hop: has(5),
            extended_message: has(6),
            route_refresh: has(2),
            enhanced_route_refresh: has(70),
            graceful_restart: one(tree, "bgp.cap.gr.timers.restart_time").map(restart),
            add_path: add_path(tree),
            evpn: all::<u16>(tree, "bgp.cap.mp.afi").contains(&25),
            link_state: all::<u16>(tree, "bgp.cap.mp.safi").contains(&80),
            hostname: one(tree, "bgp.cap.orf.fqdn.hostname"),
        },
    }
}

fn add_path(tree: &Value) -> AddPath {
    let (named, modes) = (families(tree, "bgp.cap.ap"), all::<u8>(tree, "bgp.cap.ap.sendreceive"));
    let with = |bit| PerFamily::from_fn(|family| named[family] && modes[0] & bit != 0);
    AddPath { receives: with(1), sends: with(2) }
}

/// tshark 4.0 does not know RFC 9072 and calls this message malformed, so it was read by hand.
fn extended_open() -> Open {
    let capabilities = Capabilities {
        families: PerFamily([true; 2]),
        four_byte_asn: true,
        extended_next_hop: false,
        extended_message: true,
        route_refresh: true,
        enhanced_route_refresh: true,
        graceful_restart: Some(GracefulRestart { restart_time: 120, ..GracefulRestart::default() }),
        add_path: AddPath { receives: PerFamily([true; 2]), ..AddPath::NONE },
        hostname: Some("exit1-debian-11".into()),
        evpn: false,
        link_state: false,
    };
    Open { asn: Asn(174), hold_time: 180, router_id: RouterId([6; 4].into()), capabilities }
}

fn notification(tree: &Value) -> Notification {
    let [code, subcode] = ["major_error", "minor_error_cease"]
        .map(|key| one(tree, &format!("bgp.notify.{key}")).unwrap());
    let data = match one::<String>(tree, "bgp.notify.communication") {
        Some(text) => [&[text.len() as u8], text.as_bytes()].concat(),
        None => hex(&texts(tree, "bgp.notify.minor_data").concat()),
    };
    Notification::with_data(ErrorCode(code, subcode), data)
}

fn prefixes(tree: &Value, field: &str, address: &str) -> Vec<IpNet> {
    let prefixes = |field| all(field, address).into_iter().zip(all(field, "bgp.prefix_length"));
    let prefixes = nodes(tree, field).into_iter().flat_map(prefixes);
    prefixes.map(|(address, length)| IpNet::new(address, length).unwrap()).collect()
}

fn update(tree: &Value) -> Update {
    let key = |name| format!("bgp.update.path_attribute.{name}");
    let mut update = Update {
        withdrawn: prefixes(tree, "bgp.update.withdrawn_routes", "bgp.withdrawn_prefix"),
        end_of_rib: (one(tree, "bgp.length") == Some(23)).then_some(Family::Ipv4),
        ..Update::default()
    };
    for attribute in nodes(tree, "bgp.update.path_attribute") {
        let attributes = &mut update.attributes;
        let asns = || {
            ["as_path_segment.as2", "as_path_segment.as4"]
                .map(|it| all(attribute, &key(it)))
                .concat()
        };
        match one(attribute, &key("type_code")).unwrap() {
            1 => {
                let origin: usize = one(attribute, &key("origin")).unwrap();
                attributes.origin = [Origin::Igp, Origin::Egp, Origin::Incomplete][origin];
            }
            2 => attributes.as_path = path(&asns()),
            3 => {
                let next_hop =
                    NextHopField { global: one(attribute, &key("next_hop")), link_local: None };
                update
                    .announced
                    .push((next_hop, prefixes(tree, "bgp.update.nlri", "bgp.nlri_prefix")));
            }
            4 => attributes.med = one(attribute, &key("multi_exit_disc")),
            5 => attributes.local_pref = one(attribute, &key("local_pref")),
            14 => {
                let next_hop = NextHopField {
                    global: one(attribute, &key("mp_reach_nlri.next_hop.ipv6")),
                    link_local: one(attribute, &key("mp_reach_nlri.next_hop.ipv6.link_local")),
                };
                let field = key("mp_reach_nlri");
                update
                    .announced
                    .push((next_hop, prefixes(attribute, &field, "bgp.mp_reach_nlri_ipv6_prefix")));
            }
            16 => {
                let values = texts(attribute, "bgp.ext_community_raw").into_iter();
                let values =
                    values.map(|it| ExtendedCommunity(u64::from_str_radix(it, 16).unwrap()));
                attributes.extended_communities = sorted_set(values.collect());
            }
            17 => {
                let lead = attributes.as_path.asns().take(attributes.as_path.len() - asns().len());
                attributes.as_path = AsPath::from_sequence(lead.chain(asns().into_iter().map(Asn)));
            }
            32 => {
                let [global, first, second] = ["ga", "ldp1", "ldp2"]
                    .map(|it| all(attribute, &format!("bgp.large_communities.{it}")));
                let values =
                    (0..global.len()).map(|n| LargeCommunity([global[n], first[n], second[n]]));
                attributes.large_communities = sorted_set(values.collect());
            }
            code => {
                let value =
                    hex(texts(attribute, "bgp.update.path_attributes.unknown_raw")[0]).into();
                attributes.edit_rare(|rare| rare.unknown.push(UnknownAttribute { code, value }));
            }
        }
    }
    // One message has a NEXT_HOP that serves no prefix.
    update.announced.retain(|(_, prefixes)| !prefixes.is_empty());
    update
}
