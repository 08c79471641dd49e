//! `simulate --traffic`, against figures that can be worked out by hand.

use serde_json::Value;

use crate::{Desk, SMALL, assert_has};

const FOUR_BY_FOUR: &str = "{name: a, families: ipv4, speed: 400G, spines: 4, leaves: 4, hosts: 4}";

fn desk_with(intent: &str) -> Desk {
    let desk = Desk::new();
    desk.write("intent.yaml", intent);
    desk
}

#[test]
fn a_listed_fabric_gives_the_same_figures_in_any_order() {
    let figures = |switches: &str, [a, b]: [&str; 2]| {
        let cables = [("h", "x"), ("h", "y"), ("x", "s"), ("y", "s")]
            .map(|(low, high)| format!("{{{a}: '{low}:{high}', {b}: '{high}:{low}'}}"));
        let intent =
            format!("{{name: a, switches: [{switches}], cables: [{}]}}", cables.join(", "));
        desk_with(&intent).run("simulate intent.yaml --traffic ring").unwrap()
    };
    let (host, spine) = ("{name: h, tier: host}", "{name: s, tier: spine}");
    assert_eq!(
        figures(&format!("{host}, x, y, {spine}"), ["b", "a"]),
        figures(&format!("x, y, {spine}, {host}"), ["a", "b"])
    );
}

struct Analysis(Value);

impl Desk {
    #[track_caller]
    fn analyse(&self, arguments: &str) -> Analysis {
        let json = self.run(&format!("simulate intent.yaml --json --traffic {arguments}")).unwrap();
        Analysis(serde_json::from_str(&json).unwrap())
    }
}

impl Analysis {
    #[track_caller]
    fn choice(&self, name: &str) -> &Value {
        self.0["choices"].as_array().unwrap().iter().find(|it| it["name"] == name).expect(name)
    }

    fn slowest(&self, choice: &str) -> f64 {
        (self.choice(choice)["slowest"]["gbps"].as_f64().unwrap() * 100.0).round() / 100.0
    }

    /// In percent.
    fn load(&self, choice: &str, from: &str) -> Option<f64> {
        let link = self.0["links"].as_array().unwrap().iter().position(|it| it["from"] == from);
        self.choice(choice)["loads"][link.unwrap()].as_f64().map(|load| (load * 100.0).round())
    }
}

#[test]
fn the_worst_cases_found_in_the_simulated_kernels_are_those_of_the_plans() {
    for (shape, by_destination, by_both) in [
        ("hosts: 3, spines: 9, leaves: 7", 3.0, 1.0),
        ("hosts: 4, spines: 4, leaves: 8", 4.0, 2.0),
        ("hosts: 16, spines: 16, leaves: 32", 16.0, 4.0),
        ("hosts: 2, spines: 4, leaves: 2, pods: 5, superspines: 4", 2.0, 1.0),
    ] {
        let found =
            desk_with(&format!("{{name: a, families: ipv4, {shape}}}")).analyse("worst-case");
        let loads =
            ["pin-dst", "pin-src-dst"].map(|choice| found.choice(choice)["highest_load"].clone());
        assert_eq!(loads, [by_destination, by_both], "{shape}");
    }
}

#[test]
fn elephants_from_one_leaf_collide_unless_they_are_pinned_or_adapted_to() {
    let desk = desk_with(FOUR_BY_FOUR);
    desk.write("flows.csv", &"leaf1,leaf2\n".repeat(4));
    let found = desk.analyse("flows.csv");
    assert_eq!(["even", "pin-dst", "adaptive"].map(|it| found.slowest(it)), [200.0, 400.0, 400.0]);
    assert_eq!(found.choice("adaptive")["weights_at_rest"], true);
    assert_eq!(
        ["leaf1:up3", "leaf2:up3"].map(|it| found.load("pin-dst", it)),
        [Some(100.0), Some(0.0)]
    );
}

#[test]
fn a_ring_and_an_incast_are_not_held_back_by_the_fabric() {
    let desk = desk_with(FOUR_BY_FOUR);
    for (pattern, flows, rate) in [("ring", 16, 400.0), ("Incast", 15, 26.67)] {
        for choice in desk.analyse(pattern).0["choices"].as_array().unwrap() {
            assert_eq!((&choice["flows"], &choice["moved_flows"]), (&flows.into(), &0.into()));
            assert!((choice["slowest"]["gbps"].as_f64().unwrap() - rate).abs() < 0.01, "{choice}");
        }
    }
}

#[test]
fn weights_and_a_floor_spare_a_spine_that_has_lost_one_of_two_cables() {
    let desk = desk_with(
        "{name: a, speed: 100G, spines: 2, leaves: {count: 2, links: 2}, capacity_floor: {next_hops: 2}}",
    );
    // They would fill three cables exactly.
    desk.write("flows.csv", &"leaf1,leaf2,100M\n".repeat(3000));
    let found = desk.analyse("flows.csv --fail leaf2:up1");
    let remaining = |choice| found.load(choice, "spine1:down4").unwrap();
    assert_eq!(found.load("even", "spine1:down3"), None);
    assert!((140.0..160.0).contains(&remaining("even")));
    assert!((90.0..110.0).contains(&remaining("weighted")));
    assert_eq!((remaining("floor"), &found.choice("floor")["chosen"]), (0.0, &true.into()));
}

#[test]
fn a_failure_moves_other_flows_unless_hashing_is_resilient_and_strands_a_dead_leaf() {
    let desk = desk_with(FOUR_BY_FOUR);
    let found = desk.analyse("all-to-all --fail spine1 --fail leaf4");
    assert_eq!(found.choice("resilient")["moved_flows"], 0);
    assert!(found.choice("even")["moved_flows"].as_u64() > Some(0));
    for choice in ["even", "resilient", "pin-dst", "pin-src-dst"] {
        assert_eq!(found.choice(choice)["lost_flows"], 16 * 15 - 12 * 11, "{choice}");
    }
}

#[test]
fn only_the_choices_that_are_named_are_tried() {
    let desk = desk_with(SMALL);
    let found = desk.analyse("ring --choices Weighted,even");
    let names: Vec<_> =
        found.0["choices"].as_array().unwrap().iter().map(|it| &it["name"]).collect();
    assert_eq!(names, ["even", "weighted"]);
    let refusal = desk.run("simulate intent.yaml --traffic ring --choices pin-dst").unwrap_err();
    assert_has(refusal, "no choice \"pin-dst\", only even, resilient");
}

#[test]
fn the_report_has_a_heat_map_for_each_choice() {
    let desk = desk_with(FOUR_BY_FOUR);
    desk.write("<b>.csv", &"leaf1,leaf2\n".repeat(4));
    let arguments = "--traffic <b>.csv --fail leaf3:up1 --report traffic.html";
    assert_has(desk.run(&format!("simulate intent.yaml {arguments}")).unwrap(), "BUSIEST LINKS");
    let page = std::fs::read_to_string(desk.path("traffic.html")).unwrap();
    let place = |part| page.find(part).expect(part);
    assert!(
        place("does best: its slowest flow") < place("class=\"bars\"")
            && place("to 50%") < place("<i class=")
    );
    assert_eq!(page.matches("<i class=").count(), 8 * 16 * 2);
    assert_has(&page, r#"<i class="failed" title="leaf3:up1 to spine1:down3: failed">"#);
    assert_has(&page, r#"<i class="shade2" title="leaf1:up1 to spine1:down1: 100%">"#);
    assert_has(&page, "&lt;b&gt;.csv");

    let mut onto_the_intent =
        desk.command("simulate intent.yaml --traffic ring --report intent.yaml");
    assert_has(
        String::from_utf8(onto_the_intent.output().unwrap().stderr).unwrap(),
        "end in .html",
    );
}

#[test]
fn a_file_as_a_spreadsheet_saves_it_gives_the_clean_files_result() {
    let desk = desk_with(FOUR_BY_FOUR);
    let mut results = [
        "rack1-host1,rack2-host2,10G\nrack1-host2,rack3-host1\n",
        "\u{feff}Rate, Dst ,SRC\r\n# note\r\n10g,\"10.64.1.3\", Leaf1:down1\r\n,,\r\n\r\n,leaf3,rack1-host2:up1",
    ]
    .map(|text| {
        desk.write("flows.csv", text);
        desk.analyse("flows.csv").0
    });
    assert_eq!(results[0].take(), results[1]);
}

#[test]
fn other_separators_titles_and_further_columns_give_the_clean_files_result() {
    let desk = desk_with(FOUR_BY_FOUR);
    let result = |text: &str| {
        desk.write("flows.csv", text);
        let arguments = "simulate intent.yaml --json --choices even --traffic flows.csv";
        let output = desk.command(arguments).output().unwrap();
        let warnings = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.success(), "{text:?}: {warnings}");
        (serde_json::from_slice::<Value>(&output.stdout).unwrap(), warnings)
    };
    let (clean, warnings) = result("leaf1,leaf2,2.5G\nleaf3,leaf4\n");
    assert_eq!(
        (Analysis(clean.clone()).choice("even")["flows"].as_u64(), &*warnings),
        (Some(2), "")
    );
    assert_ne!(result("leaf1,leaf2\nleaf3,leaf4\n").0, clean);
    for (text, warning) in [
        ("leaf1;leaf2;2,5G\nleaf3;leaf4;\n", ""),
        ("from\tto\trate\nleaf1\tleaf2\t2.5G\nleaf3\tleaf4\n", ""),
        ("sep=;\nFrom;To;Rate (Gbps)\nleaf1;leaf2;2,5\nleaf3;leaf4\n", ""),
        ("Flows, week 3\nOwner;leaf1\n;;\nfrom;to;rate\nleaf1;leaf2;2.5G\nleaf3;leaf4\n", ""),
        ("# note\rsrc_host,dst_host,mbps\rleaf1,leaf2,2500\r# note\rleaf3,leaf4\r", ""),
        ("from,to,rate\nleaf1,leaf2,2.5G\nfrom,to,rate\nleaf3,leaf4\n", ""),
        (",leaf1, \"leaf2\",2.5G\n,leaf3,leaf4\n", ""),
        ("Flows of job 7,,\nleaf1,leaf2,2.5G\nleaf3,leaf4\n", "flows.csv:1: this line is taken"),
        (
            "leaf1,leaf2,2.5G,a; b; c\nleaf3,leaf4,backup\n",
            "columns left unread: number 3, number 4",
        ),
        (
            "id,from,to,size,rate,date\n1,leaf1,leaf2,1G,2.5G,\"May,\n3\"\n2,leaf3,leaf4,5G,,\n",
            "columns left unread: \"id\", \"size\", \"date\"",
        ),
    ] {
        let (found, warnings) = result(text);
        assert_eq!(found, clean, "{text:?}");
        assert_eq!(warnings.is_empty(), warning.is_empty(), "{text:?}: {warnings}");
        assert_has(warnings, warning);
    }
}

#[test]
fn a_name_takes_a_port_that_can_reach_the_other_end() {
    let desk = desk_with(FOUR_BY_FOUR);
    let [by_name, by_port] = ["leaf1", "leaf1:down2"].map(|from| {
        desk.write("flows.csv", &format!("{from},leaf1:down1"));
        desk.analyse("flows.csv --choices even").0
    });
    assert_eq!(by_name, by_port);
}

#[test]
fn a_bad_file_is_refused_with_its_line() {
    let desk = desk_with(SMALL);
    for (text, complaint) in [
        (
            "leaf1,leaf2\r\n\r\n# note\r\nlaef1,leaf2\r\n",
            "flows.csv:4: there is no host or leaf \"laef1\": did you mean leaf1?",
        ),
        (
            "leaf1,leaf2\nleaf1;leaf2\n",
            "flows.csv:2: a flow needs both its ends: write `from,to` or `from,to,rate`, with commas",
        ),
        ("leaf1 leaf2\nleaf1,leaf2\n", "flows.csv:1: a flow needs both its ends: write `from,to`"),
        ("laef1;laef2\nleaf1;leaf2\n", "flows.csv:1: there is no host or leaf \"laef1\""),
        ("leaf1,leaf2\r# note\rleaf1,laef2\r", "flows.csv:3: there is no host or leaf"),
        (
            "from,too\nleaf1,leaf2\n",
            "flows.csv:1: a header needs a column `from` and a column `to`",
        ),
        ("src,from,to\n", "flows.csv:1: the columns \"src\" and \"from\" both mean `from`"),
        (
            "from,to,rtae\nleaf1,leaf2,5G\n",
            "flows.csv:2: \"5g\" in column \"rtae\" looks like a rate",
        ),
        ("leaf1;leaf2;1,500M\n", "flows.csv:1: the comma in \"1,500m\" may mark decimals or"),
        ("leaf1;leaf2;1.500M\n", "flows.csv:1: the point in \"1.500m\" may mark decimals or"),
        ("leaf1,leaf2,25GB/s\n", "flows.csv:1: a capital B means bytes"),
        ("from,to,Rate (GBps)\nleaf1,leaf2,25\n", "flows.csv:2: a capital B means bytes"),
        ("leaf1,leaf2,2,5G\n", "flows.csv:1: \"2\" is not a rate"),
        ("leaf1,leaf2,5G,\"big\nleaf3,leaf4\n", "flows.csv:1: a quote in column number 4 takes in"),
        ("leaf1,leaf2,5\n", "flows.csv:1: \"5\" is not a rate"),
        ("leaf1:down1,leaf1:down1\n", "flows.csv:1: a flow needs two ports"),
        ("from,to\n", "flows.csv has no flows"),
    ] {
        desk.write("flows.csv", text);
        assert_has(desk.run("simulate intent.yaml --traffic flows.csv").unwrap_err(), complaint);
    }
}

/// The flows of a pattern on 2 pods of 4 hosts with 2 rails, and how many of them cross a spine.
fn training(desk: &Desk, arguments: &str) -> Result<(u64, f64), String> {
    desk.write("intent.yaml", "name: a\npods: 2\nrails: 2\ndetours: false\nspines: 4\nhosts: {count: 4, routed: true, name: 'gpu{number:02}', capacity: 4}");
    let printed =
        desk.run(&format!("simulate intent.yaml --json --choices even --traffic {arguments}"))?;
    let choice = serde_json::from_str::<serde_json::Value>(&printed).unwrap()["choices"][0].take();
    let load: f64 =
        choice["loads"].as_array().unwrap().iter().map(|load| load.as_f64().unwrap()).sum();
    Ok((choice["flows"].as_u64().unwrap(), (load / 2.0 * 100.0).round() / 100.0))
}

#[test]
fn the_patterns_of_training_keep_to_their_rails_and_jobs() {
    let desk = Desk::new();
    assert_eq!(training(&desk, "rail-ring"), Ok((16, 4.0)));
    assert_eq!(training(&desk, "rail-ring --job-size 4"), Ok((16, 0.0)));
    // No order crosses between the pods less often than the intent's, and most do more often.
    let shuffled = (1..=5)
        .map(|seed| training(&desk, &format!("rail-ring --shuffle --seed {seed}")).unwrap().1);
    assert!(shuffled.sum::<f64>() > 5.0 * 4.0);
    assert_eq!(training(&desk, "rail-all-to-all --job-size 4"), Ok((2 * 2 * 4 * 3, 0.0)));
    assert_eq!(training(&desk, "job-all-to-all --job-size 4"), Ok((2 * 8 * 6, 8.0)));
    assert_has(training(&desk, "incast --shuffle").unwrap_err(), "are for rail-ring");
}

#[test]
fn a_job_file_gives_the_hosts_in_any_order() {
    let desk = Desk::new();
    let read = |text: &str| {
        desk.write("jobs.txt", text);
        training(&desk, "rail-ring --job-file jobs.txt")
    };
    assert_eq!(read("gpu01 gpu05 gpu02 gpu06\n# idle: gpu03\ngpu07,gpu08"), Ok((12, 8.0)));
    assert_eq!(read("\u{feff}GPU[01-02,05-06]\r\n"), Ok((8, 4.0)));
    assert_eq!(read("gpu01\ngpu05\ngpu02\n"), Ok((6, 4.0)));
    for (text, complaint) in [
        ("gpu01 gpu02\ngpu1 gpu03", "jobs.txt:2: there is no host \"gpu1\": did you mean"),
        ("gpu01 gpu02\ngpu02 gpu03", "jobs.txt:2: \"gpu02\" is in a job already"),
        ("gpu01 gpu02\ngpu03", "jobs.txt:2: a job needs two hosts"),
        ("gpu[1-999999999]", "more hosts than the fabric has"),
        ("", "has no jobs"),
    ] {
        assert_has(read(text).unwrap_err(), complaint);
    }
}
