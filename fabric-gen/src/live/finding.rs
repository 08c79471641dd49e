//! One way in which the live fabric differs from its intent.

use std::fmt;

use ipnet::IpNet;
use serde::Serialize;

use crate::wording::{count, some_of};

/// Causes come before their effects.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Unreachable,
    WrongCable,
    MissingSession,
    UnexpectedSession,
    ServerLink,
    BadLink,
    Mtu,
    ConfigDrift,
    DrainedByCommand,
    Sysctl,
    DiscardRoute,
    PortSetup,
    BootFile,
    TenantFault,
    TenantLeak,
    TenantRoute,
    MissingPrefix,
    NarrowEcmp,
    UsesDrained,
}

impl Kind {
    pub fn is_about_routes(self) -> bool {
        self >= Kind::MissingPrefix
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Finding {
    pub kind: Kind,
    pub node: String,
    pub port: Option<String>,
    pub message: String,
    pub prefixes: Vec<IpNet>,
}

impl Finding {
    pub fn new(kind: Kind, node: &str, port: Option<&str>, message: impl Into<String>) -> Finding {
        let (node, port) = (node.to_owned(), port.map(str::to_owned));
        Finding { kind, node, port, message: message.into(), prefixes: Vec::new() }
    }

    /// Ends the message with the prefixes.
    pub fn about(self, prefixes: Vec<IpNet>) -> Finding {
        let message = format!(
            "{} {}: {}",
            self.message,
            count(prefixes.len(), "prefix"),
            some_of(&prefixes, 4)
        );
        Finding { message, prefixes, ..self }
    }

    /// `leaf1`, or `leaf1:up1`.
    pub fn place(&self) -> String {
        self.port.as_ref().map_or(self.node.clone(), |port| format!("{}:{port}", self.node))
    }

    /// The single faults that it is made of, which stay the same when its wording changes.
    pub fn parts(&self) -> impl Iterator<Item = (Kind, &str, Option<&str>, Option<IpNet>)> {
        let prefixes =
            self.prefixes.iter().copied().map(Some).chain(self.prefixes.is_empty().then_some(None));
        prefixes.map(|prefix| (self.kind, self.node.as_str(), self.port.as_deref(), prefix))
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = match self.kind {
            Kind::Unreachable => "unreachable",
            Kind::WrongCable => "wrong cable",
            Kind::MissingSession => "missing session",
            Kind::UnexpectedSession => "unexpected session",
            Kind::ServerLink => "server link",
            Kind::BadLink => "bad link",
            Kind::Mtu => "MTU",
            Kind::PortSetup => "port set-up",
            Kind::BootFile => "boot file",
            Kind::ConfigDrift => "config drift",
            Kind::DrainedByCommand => "drained by command",
            Kind::Sysctl => "sysctl",
            Kind::DiscardRoute => "discard route",
            Kind::TenantFault => "VRF",
            Kind::TenantLeak => "leak between tenants",
            Kind::TenantRoute => "missing tenant prefix",
            Kind::MissingPrefix => "missing prefix",
            Kind::NarrowEcmp => "narrow ECMP",
            Kind::UsesDrained => "drain ignored",
        };
        write!(f, "{}: {kind}: {}", self.place(), self.message)
    }
}
