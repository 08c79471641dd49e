//! RFC 7606: what an error in an UPDATE costs, and how it is told to the operator.

use std::fmt;

use ipnet::IpNet;

use super::ErrorCode;
use super::attributes::code;

/// Mildest first. Of several errors in one UPDATE, the harshest counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ErrorHandling {
    /// Drop the attribute, and keep the routes.
    Discard,
    /// Treat the routes as withdrawn.
    Withdraw,
    /// There is no telling which routes were meant, so end the session.
    Reset,
}

impl ErrorHandling {
    /// For a known attribute with a bad length or value (RFC 7606 7, RFC 6793 6, RFC 8092 6).
    pub(super) fn for_bad_value(attribute: u8) -> ErrorHandling {
        match attribute {
            code::ATOMIC_AGGREGATE | code::AGGREGATOR | code::AS4_PATH | code::AS4_AGGREGATOR => {
                ErrorHandling::Discard
            }
            code::MP_REACH_NLRI | code::MP_UNREACH_NLRI => ErrorHandling::Reset,
            _ => ErrorHandling::Withdraw,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UpdateError {
    pub handling: ErrorHandling,
    /// What a NOTIFICATION about it would say.
    pub code: ErrorCode,
    /// The type code of the attribute at fault.
    pub attribute: u8,
}

impl fmt::Display for UpdateError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match code::name(self.attribute) {
            Some(name) => write!(f, "{name}: {}", self.code),
            None => write!(f, "attribute {}: {}", self.attribute, self.code),
        }
    }
}

/// An UPDATE that had errors, but did not cost the session.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Malformed {
    /// The first of the harshest errors.
    pub error: UpdateError,
    /// The prefixes that it meant to announce.
    pub prefixes: Vec<IpNet>,
    /// The whole message, which RFC 7606 6 wants in the log.
    pub message: Vec<u8>,
}

impl Malformed {
    pub fn message_in_hex(&self) -> String {
        self.message.iter().map(|byte| format!("{byte:02x}")).collect()
    }
}

/// One short line.
impl fmt::Display for Malformed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let outcome = match self.error.handling {
            ErrorHandling::Discard => "dropped the attribute of",
            ErrorHandling::Withdraw | ErrorHandling::Reset => "withdrew",
        };
        write!(f, "malformed UPDATE, {}", self.error)?;
        match &self.prefixes[..] {
            [] => Ok(()),
            [only] => write!(f, "; {outcome} {only}"),
            [first, rest @ ..] => write!(f, "; {outcome} {first} and {} more", rest.len()),
        }
    }
}
