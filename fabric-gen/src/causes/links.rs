//! What is wrong with each link, from the accounts of both its ends.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use fabric_core::api::{Fault, Quarantine, Sign};

use super::{Cause, Effect, Kind, Unclaimed};
use crate::live::{self, Finding, Session, Survey};
use crate::model::{self, End, Fabric, Far, NodeId, session_name};
use crate::wording::some_of;

/// So many links of one node with the same fault are one cause.
const MANY: usize = 3;
/// A link that flaps and has been down for longer has failed.
const FLAPPING_SECONDS: u64 = 10;

/// What each end's daemon says of the link's sessions.
pub(super) struct Sessions<'a>(HashMap<End, Vec<&'a Session>>);

impl<'a> Sessions<'a> {
    pub fn new(fabric: &Fabric, survey: &'a Survey) -> Self {
        let mut by_end: HashMap<End, Vec<&Session>> = HashMap::new();
        for (id, node) in fabric.nodes.iter().enumerate() {
            let Some(speaker) = survey.speaker(id) else { continue };
            let ports: HashMap<&String, usize> =
                node.ports.iter().map(|it| &it.name).zip(0..).collect();
            for planned in fabric.sessions(id) {
                let found = speaker.sessions.get(&session_name(node.daemon, &planned));
                by_end
                    .entry(End { node: id, port: ports[&planned.port.name] })
                    .or_default()
                    .extend(found);
            }
        }
        Sessions(by_end)
    }

    pub fn are_up(&self, link: &model::Link) -> bool {
        let mut sessions = self.at(link.a).chain(self.at(link.b)).peekable();
        sessions.peek().is_some() && sessions.all(|session| session.down.is_none())
    }

    pub fn at(&self, end: End) -> impl Iterator<Item = &'a Session> + Clone {
        self.0.get(&end).into_iter().flatten().copied()
    }
}

/// One link's fault, in words that follow the link's name, and in some that fit many links.
struct Trouble {
    kind: Kind,
    effect: Effect,
    text: String,
    of_many: &'static str,
    cost: Option<String>,
}

fn trouble(kind: Kind, effect: Effect, text: impl Into<String>, of_many: &'static str) -> Trouble {
    Trouble { kind, effect, text: text.into(), of_many, cost: None }
}

struct Link<'a> {
    fabric: &'a Fabric,
    survey: &'a Survey,
    /// Just one, to an external router.
    ends: Vec<End>,
    sessions: Vec<(End, &'a Session)>,
    findings: Vec<Finding>,
}

pub(super) fn find(
    fabric: &Fabric,
    survey: &Survey,
    sessions: &Sessions,
    dead: &BTreeSet<NodeId>,
    unclaimed: &mut Unclaimed,
) -> Vec<Cause> {
    use live::Kind::{BadLink, DrainedByCommand, MissingSession, Mtu, WrongCable};
    let external = fabric.ends().filter(|&end| matches!(fabric.port(end).far, Far::External(_)));
    let all =
        fabric.links.iter().map(|link| vec![link.a, link.b]).chain(external.map(|end| vec![end]));
    let mut found = Vec::new();
    for ends in all.filter(|ends| ends.iter().all(|end| !dead.contains(&end.node))) {
        let sessions =
            ends.iter().flat_map(|&end| sessions.at(end).map(move |it| (end, it))).collect();
        let mut link = Link { fabric, survey, ends, sessions, findings: Vec::new() };
        link.claim(unclaimed, &[WrongCable, MissingSession]);
        let troubles = [link.down().or_else(|| link.bad()), link.drained(), link.unequal_mtus()];
        for (trouble, shown_by) in troubles.into_iter().zip([BadLink, DrainedByCommand, Mtu]) {
            let Some(trouble) = trouble else { continue };
            link.claim(unclaimed, &[shown_by]);
            let text = format!("{} {}", link.name(), trouble.text);
            let cause = Cause {
                cost: trouble.cost,
                findings: std::mem::take(&mut link.findings),
                ends: vec![link.ends[0]],
                ..Cause::new(trouble.kind, text, trouble.effect)
            };
            found.push((cause, trouble.of_many, link.ends.clone()));
        }
    }
    merge(fabric, found)
}

/// Takes the node with the most links that have the same fault, again and again.
fn merge(fabric: &Fabric, found: Vec<(Cause, &'static str, Vec<End>)>) -> Vec<Cause> {
    let mut groups: BTreeMap<(Kind, &str, NodeId), Vec<usize>> = BTreeMap::new();
    for (index, (cause, of_many, ends)) in found.iter().enumerate() {
        ends.iter()
            .for_each(|end| groups.entry((cause.kind, of_many, end.node)).or_default().push(index));
    }
    let mut groups = Vec::from_iter(groups);
    groups.sort_by_key(|(_, members)| std::cmp::Reverse(members.len()));
    let (mut left, mut merged) = (Vec::from_iter(found.into_iter().map(Some)), Vec::new());
    for ((kind, of_many, node), mut members) in groups {
        members.retain(|&index| left[index].is_some());
        let is_whole_node = members.len()
            == fabric.nodes[node]
                .ports
                .iter()
                .filter(|it| !matches!(it.far, Far::Server(_)))
                .count();
        if members.len() < if is_whole_node { 2 } else { MANY } {
            continue;
        }
        let members = Vec::from_iter(members.into_iter().filter_map(|index| left[index].take()));
        let own_ends = members.iter().flat_map(|it| &it.2).filter(|end| end.node == node);
        let ports = Vec::from_iter(own_ends.map(|&end| &fabric.port(end).name));
        let links = match (is_whole_node, ports.len()) {
            (true, 2) => "both links".into(),
            (true, all) => format!("all {all} links"),
            (false, some) => format!("{some} links"),
        };
        let text =
            format!("{links} of {} {of_many} ({})", fabric.nodes[node].name, some_of(&ports, 4));
        let mut cause = Cause {
            cost: members[0].0.cost.clone(),
            ..Cause::new(kind, text, members[0].0.effect)
        };
        for (member, ..) in members {
            cause.ends.extend(member.ends);
            cause.findings.extend(member.findings);
        }
        merged.push(cause);
    }
    merged.into_iter().chain(left.into_iter().flatten().map(|it| it.0)).collect()
}

impl Link<'_> {
    fn claim(&mut self, unclaimed: &mut Unclaimed, kinds: &[live::Kind]) {
        for &end in &self.ends {
            let port = Some(&self.fabric.port(end).name);
            let is_meant = |it: &Finding| it.port.as_ref() == port && kinds.contains(&it.kind);
            self.findings.extend(unclaimed.take(&self.fabric.nodes[end.node].name, is_meant));
        }
    }

    fn name(&self) -> String {
        let far = match self.fabric.port(self.ends[0]).far {
            Far::External(index) => self.fabric.externals[index].name.clone(),
            _ => self.fabric.label(self.ends[1]),
        };
        format!("{} to {far}", self.fabric.label(self.ends[0]))
    }

    fn node(&self, end: End) -> &str {
        &self.fabric.nodes[end.node].name
    }

    fn end_where(&self, is_so: impl Fn(&Session) -> bool) -> Option<(End, &Session)> {
        self.sessions.iter().copied().find(|(_, session)| is_so(session))
    }

    fn down(&self) -> Option<Trouble> {
        let first = self.findings.first()?;
        let cut = |kind, text: String, of_many| Some(trouble(kind, Effect::Cut, text, of_many));
        let with_fault = |fault| self.end_where(|it| it.link.fault == Some(fault));
        let port_fault =
            |end: End| self.survey.port(end.node, &self.fabric.port(end).name).map(|it| (end, it));
        let ports = Vec::from_iter(self.ends.iter().copied().filter_map(port_fault));
        let is_flapping =
            |it: &Session| it.link.sign == Some(Sign::Flaps) && it.seconds < FLAPPING_SECONDS;
        // FRR and BIRD name the NOTIFICATION.
        let is_wrong_asn = |it: &Session| {
            it.link.fault == Some(Fault::WrongAsn)
                || it.down.as_ref().is_some_and(|why| why.to_lowercase().contains("bad peer as"))
        };
        if let Some(wrong) = self.findings.iter().find(|it| it.kind == live::Kind::WrongCable) {
            let text = format!("is a wrong cable ({} {})", wrong.place(), wrong.message);
            Some(trouble(Kind::WrongCable, Effect::Cut, text, "are wrong cables"))
        } else if self.end_where(is_flapping).is_some()
            && self.end_where(|it| it.is_shut_down).is_none()
        {
            self.bad()
        } else if let Some((end, _)) = ports.iter().find(|(_, port)| !port.is_up()) {
            cut(
                Kind::LinkDown,
                format!("is down (the port is set down on {})", self.node(*end)),
                "are set down",
            )
        } else if ports.iter().any(|(_, port)| port.fault().is_some()) {
            cut(Kind::LinkDown, "is down (no carrier)".into(), "have no carrier")
        } else if let Some((end, _)) = self.end_where(|it| it.is_shut_down) {
            cut(Kind::ShutDown, format!("is shut down on {}", self.node(end)), "are shut down")
        } else if let Some((end, _)) = with_fault(Fault::OneWay) {
            let text = format!("is a one-way link (what {} sends does not arrive)", self.node(end));
            cut(Kind::OneWayLink, text, "are one-way links")
        } else if with_fault(Fault::Md5Key).is_some() {
            cut(Kind::WrongKey, "has a wrong MD5 key".into(), "have a wrong MD5 key")
        } else if let Some((end, session)) = self
            .end_where(|it| it.down.as_ref().is_some_and(|why| why.contains("the neighbor is AS")))
            .or(self.end_where(is_wrong_asn))
        {
            let why = session.down.as_deref().unwrap_or_default().trim_start_matches("wrong ASN: ");
            cut(
                Kind::WrongAsn,
                format!("has a wrong ASN ({}: {why})", self.node(end)),
                "have a wrong ASN",
            )
        } else if let Some((end, _)) = with_fault(Fault::Silent) {
            let text = format!(
                "is a silent link (there is carrier, but nothing arrives at {})",
                self.node(end)
            );
            cut(Kind::SilentLink, text, "are silent")
        } else {
            cut(
                Kind::SessionDown,
                format!("has no session ({} {})", first.node, first.message),
                "have no session",
            )
        }
    }

    fn bad(&self) -> Option<Trouble> {
        let is_out = |it: &Session| it.link.quarantine == Quarantine::Quarantined;
        let out = self.end_where(|it| is_out(it) && it.link.sign.is_some());
        let (_, session) = out.or(self.end_where(|it| it.link.sign.is_some()))?;
        let symptom = session.link.symptom()?;
        if out.is_some() {
            let holders = self
                .ends
                .iter()
                .filter(|&&end| self.sessions.iter().any(|&(at, it)| at == end && is_out(it)));
            let by = Vec::from_iter(holders.map(|&end| self.node(end))).join(" and ");
            let of_many = match session.link.sign? {
                Sign::Flaps => "flap, and are quarantined",
                Sign::Loss => "lose packets, and are quarantined",
                Sign::Errors => "count receive errors, and are quarantined",
            };
            return Some(trouble(
                Kind::Quarantined,
                Effect::Avoided,
                format!("{symptom}, and is quarantined by {by}"),
                of_many,
            ));
        }
        let why = match session.link.quarantine {
            Quarantine::Exempt => "it is exempt from quarantine",
            _ => "too few other links are good",
        };
        let bad = trouble(Kind::BadLink, Effect::None, symptom, "are bad");
        Some(Trouble { cost: Some(format!("it stays in use, since {why}")), ..bad })
    }

    fn drained(&self) -> Option<Trouble> {
        if self.fabric.port(self.ends[0]).is_drained {
            let text = "is drained by the intent";
            return Some(trouble(
                Kind::PlannedDrain,
                Effect::Avoided,
                text,
                "are drained by the intent",
            ));
        }
        let (end, _) = self.end_where(|it| it.is_drained)?;
        Some(trouble(
            Kind::Drained,
            Effect::Avoided,
            format!("is drained on {}", self.node(end)),
            "are drained",
        ))
    }

    fn unequal_mtus(&self) -> Option<Trouble> {
        let mtu = |&end: &End| self.survey.port(end.node, &self.fabric.port(end).name)?.mtu;
        let (near, far) = (mtu(self.ends.first()?)?, mtu(self.ends.get(1)?)?);
        let text = format!("has unequal MTUs ({near} and {far})");
        let cost = Some(format!("packets of over {} bytes can be lost", near.min(far)));
        (near != far).then(|| Trouble {
            cost,
            ..trouble(Kind::UnequalMtus, Effect::None, text, "have unequal MTUs")
        })
    }
}
