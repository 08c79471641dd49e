//! The health of a neighbor's link, and the words that every program uses for it.

use std::fmt;

use serde::{Deserialize, Serialize};

pub use crate::quarantine::Sign;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Link {
    pub fault: Option<Fault>,
    pub quarantine: Quarantine,
    /// Why it counts as bad, and for how much longer it has to be up and clean.
    pub sign: Option<Sign>,
    pub probation_seconds: Option<u64>,
    /// This and the counts below are since the start.
    pub quarantines: u64,
    /// Failures of the link itself while routes passed. A reset or a restart is none.
    pub flaps: u64,
    /// There and back, within the last two minutes. None without BFD.
    pub loss_percent: Option<f64>,
    /// The BFD Polls that measure it.
    pub polls: u64,
    pub polls_lost: u64,
    /// The port's own counter of receive errors.
    pub errors: Option<u64>,
    pub mtu: Mtus,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Quarantine {
    /// By its config.
    #[default]
    Off,
    /// By command.
    Exempt,
    Watching,
    Quarantined,
    /// It is bad but stays in use, because too few other links are good.
    Spared,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fault {
    Silent,
    OneWay,
    Md5Key,
    WrongAsn,
    UnequalMtus,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Fault::Silent => {
                "silent link: the port has carrier, but nothing arrives from the neighbor; check \
                 its address, filters and our receiver"
            }
            Fault::OneWay => {
                "one-way link: we hear the neighbor, but it does not hear us; check our \
                 transmitter, the fiber and its filters"
            }
            Fault::Md5Key => {
                "wrong MD5 key: the link works both ways, but TCP segments are dropped for their \
                 signature; check that both ends have the same MD5 key"
            }
            Fault::WrongAsn => "wrong ASN",
            Fault::UnequalMtus => "unequal MTUs",
        })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mtus {
    pub local: Option<u32>,
    /// As its SYN showed when the session came up.
    pub neighbor: Option<u32>,
    /// Ours has changed since then, so the neighbor's may have too.
    pub changed_in_session: bool,
}

impl Mtus {
    pub fn differ(&self) -> bool {
        self.difference().is_some()
    }

    pub fn difference(&self) -> Option<String> {
        let (local, neighbor) = self.local.zip(self.neighbor).filter(|(a, b)| a != b)?;
        let name = if self.changed_in_session { "possibly unequal MTUs" } else { "unequal MTUs" };
        Some(format!(
            "{name}: {local} here, and {neighbor} at the neighbor when the session came up; a \
             reset reads it anew"
        ))
    }
}

impl Link {
    /// What a bad link does, such as `loses 20% of its packets`.
    pub fn symptom(&self) -> Option<String> {
        Some(match (self.sign?, self.loss_percent) {
            (Sign::Flaps, _) => "flaps".into(),
            (Sign::Loss, Some(percent)) if percent > 0.0 => {
                format!("loses {percent}% of its packets")
            }
            (Sign::Loss, _) => "has lost packets".into(),
            (Sign::Errors, _) => "counts receive errors".into(),
        })
    }

    /// None for a good link.
    pub fn quarantine_text(&self) -> Option<String> {
        let (Some(symptom), Some(seconds)) = (self.symptom(), self.probation_seconds) else {
            let is_out = self.quarantine == Quarantine::Quarantined;
            return is_out.then(|| "quarantined with another session on the same link".into());
        };
        Some(match self.quarantine {
            Quarantine::Quarantined => {
                format!(
                    "quarantined: the link {symptom}; it returns after {seconds} s up and clean"
                )
            }
            Quarantine::Spared => {
                format!("the link {symptom}, but stays in use: too few other links are good")
            }
            _ => format!("the link {symptom}, but is exempt from quarantine"),
        })
    }
}
