use std::collections::BTreeMap;
use std::time::Duration;

use fabric_core::types::{Asn, Family};
use serde::Deserialize;

use super::*;

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Sample {
    asns: List<AsNumber>,
    family: Option<Word<Family>>,
    hold: Option<At<Span>>,
    networks: List<Prefix>,
    nested: Option<ShortOr<bool, BTreeMap<String, At<AsNumber>>>>,
    count: u8,
    on: bool,
}

fn sample(text: &str) -> Result<Sample, String> {
    parse(text, Path::new("a.yaml")).map_err(|error| error.to_string())
}

#[test]
fn a_file_saved_on_windows_reads_like_a_clean_one() {
    let read = sample("\u{feff}family: ' IPv6'  \r\non: TRUE\r\nhold: 9S\r\n").unwrap();
    assert_eq!(read.family, Some(Word(Family::Ipv6)));
    assert!(read.on);
    let hold = read.hold.unwrap();
    assert_eq!((hold.value, hold.line), (Span(Duration::from_secs(9)), Some(3)));
}

#[test]
fn asdot_keeps_its_trailing_zeros_inside_lists_and_long_forms() {
    let read = sample("asns: [65000.1, 65000.10, '65000.100']\nnested:\n  a: 65000.10").unwrap();
    assert_eq!(read.asns.0, [4259840001, 4259840010, 4259840100].map(|n| AsNumber(Asn(n))));
    let Some(ShortOr::Full(nested)) = read.nested else { panic!("not read as a map") };
    assert_eq!((nested["a"].value, nested["a"].line), (AsNumber(Asn(4259840010)), Some(3)));
    assert_eq!(sample("asns: 65001").unwrap().asns.0, [AsNumber(Asn(65001))]);
    assert!(sample("asns: 65000.10").unwrap_err().contains("expected a list"));
}

#[test]
fn errors_give_the_line_and_the_cause() {
    for (text, expected) in [
        ("on: true\non: false", "a.yaml:2: the key `on` appears twice"),
        ("on: true\nnetwork: []", "a.yaml:2: unknown key `network`: did you mean `networks`?"),
        ("on: true\nfamily: x", "a.yaml:2: unknown value `x`: expected one of ipv4, ipv6"),
        ("on: true\ncount: 256", "a.yaml:2: expected a whole number from 0 to 255"),
        ("count: 1\non: yes", "a.yaml:2: expected true or false"),
        ("on: true\nhold: 9", "a.yaml:2: \"9\" is not a length of time"),
        ("networks:\n- 10.0.0.0/8\n- 10.0.0.1/8", "a.yaml:3: 10.0.0.1/8 has host bits set"),
        ("nested:\n  a: 1\n  a: 2", "a.yaml:3: the key `a` appears twice"),
        ("on: true\n\"\\e[2J\": 1", "a.yaml:2: unknown key `\\u{1b}[2J`"),
    ] {
        let error = sample(text).unwrap_err();
        assert!(error.starts_with(expected), "{text:?} gave {error:?}");
    }
}

#[test]
fn a_space_pasted_from_a_web_page_is_named() {
    assert!(sample("on: true\ncount:\u{a0}1\n").unwrap_err().contains("no-break space"));
}

#[test]
fn bombs_are_refused() {
    let refusal =
        |text: &str| parse::<serde_json::Value>(text, Path::new("a.yaml")).unwrap_err().to_string();
    let mut bomb = String::from("a0: &a0 [x, x, x, x, x, x, x, x, x]\n");
    for level in 1..12 {
        let items = vec![format!("*a{}", level - 1); 9].join(", ");
        bomb += &format!("a{level}: &a{level} [{items}]\n");
    }
    assert!(refusal(&bomb).contains("aliases expand to more than"));
    let deep = "[".repeat(40) + &"]".repeat(40);
    assert!(refusal(&deep).contains("nested more than 32"));
    assert!(read(Path::new("/dev/zero")).unwrap_err().cause.contains("larger than 64 MiB"));
}
