//! The NOTIFICATION message: its codes, their names, and the text that a shutdown may carry.

use std::fmt;

use crate::types::printable;

/// An error code and its subcode.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ErrorCode(pub u8, pub u8);

macro_rules! error_codes {
    ($($name:ident = $code:literal / $subcode:literal $text:literal,)*) => {
        impl ErrorCode {
            $(pub const $name: Self = Self($code, $subcode);)*

            fn name(self) -> Option<&'static str> {
                match self {
                    $(Self::$name => Some($text),)*
                    _ => None,
                }
            }
        }
    };
}

error_codes! {
    BAD_HEADER = 1/0 "bad message header",
    NOT_SYNCHRONIZED = 1/1 "connection not synchronized",
    BAD_MESSAGE_LENGTH = 1/2 "bad message length",
    BAD_MESSAGE_TYPE = 1/3 "bad message type",
    BAD_OPEN = 2/0 "bad OPEN",
    UNSUPPORTED_VERSION = 2/1 "unsupported BGP version",
    BAD_PEER_AS = 2/2 "bad peer AS",
    BAD_IDENTIFIER = 2/3 "bad BGP identifier",
    UNSUPPORTED_PARAMETER = 2/4 "unsupported optional parameter",
    UNACCEPTABLE_HOLD_TIME = 2/6 "unacceptable hold time",
    UNSUPPORTED_CAPABILITY = 2/7 "unsupported capability",
    ROLE_MISMATCH = 2/11 "role mismatch",
    BAD_UPDATE = 3/0 "bad UPDATE",
    MALFORMED_ATTRIBUTE_LIST = 3/1 "malformed attribute list",
    UNRECOGNIZED_WELL_KNOWN = 3/2 "unrecognized well-known attribute",
    MISSING_WELL_KNOWN = 3/3 "missing well-known attribute",
    ATTRIBUTE_FLAGS = 3/4 "bad attribute flags",
    ATTRIBUTE_LENGTH = 3/5 "bad attribute length",
    INVALID_ORIGIN = 3/6 "invalid ORIGIN",
    INVALID_NEXT_HOP = 3/8 "invalid next hop",
    OPTIONAL_ATTRIBUTE = 3/9 "bad optional attribute",
    INVALID_NETWORK = 3/10 "invalid network field",
    MALFORMED_AS_PATH = 3/11 "malformed AS path",
    HOLD_TIMER_EXPIRED = 4/0 "hold timer expired",
    STATE_MACHINE = 5/0 "state machine error",
    UNEXPECTED_IN_OPEN_SENT = 5/1 "unexpected message in OpenSent",
    UNEXPECTED_IN_OPEN_CONFIRM = 5/2 "unexpected message in OpenConfirm",
    UNEXPECTED_IN_ESTABLISHED = 5/3 "unexpected message in Established",
    CEASE = 6/0 "cease",
    MAX_PREFIXES = 6/1 "maximum number of prefixes reached",
    ADMINISTRATIVE_SHUTDOWN = 6/2 "administrative shutdown",
    PEER_DECONFIGURED = 6/3 "peer de-configured",
    ADMINISTRATIVE_RESET = 6/4 "administrative reset",
    CONNECTION_REJECTED = 6/5 "connection rejected",
    CONFIGURATION_CHANGE = 6/6 "configuration change",
    CONNECTION_COLLISION = 6/7 "connection collision resolution",
    OUT_OF_RESOURCES = 6/8 "out of resources",
    HARD_RESET = 6/9 "hard reset",
    BFD_DOWN = 6/10 "BFD down",
    BAD_REFRESH = 7/0 "bad ROUTE-REFRESH",
    BAD_REFRESH_LENGTH = 7/1 "bad ROUTE-REFRESH length",
    SEND_HOLD_TIMER_EXPIRED = 8/0 "send hold timer expired",
}

impl fmt::Display for ErrorCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(code, subcode) = *self;
        let name = self.name().or(Self(code, 0).name()).unwrap_or("unknown error");
        write!(f, "{name} ({code}/{subcode})")
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Notification {
    pub code: ErrorCode,
    pub data: Vec<u8>,
}

impl From<ErrorCode> for Notification {
    fn from(code: ErrorCode) -> Self {
        Notification { code, data: Vec::new() }
    }
}

impl Notification {
    pub fn with_data(code: ErrorCode, data: impl Into<Vec<u8>>) -> Self {
        Notification { code, data: data.into() }
    }

    /// An administrative shutdown or reset with a reason for people to read (RFC 9003).
    ///
    /// The text is cut to 128 bytes, the most that a speaker of the older RFC 8203 takes.
    pub fn with_text(code: ErrorCode, text: &str) -> Self {
        let text = &text[..text.floor_char_boundary(128)];
        Self::with_data(code, [&[text.len() as u8], text.as_bytes()].concat())
    }

    /// Wraps this so that the neighbor keeps none of our routes (RFC 8538). A session sends only
    /// the inner one to a neighbor that did not set the N bit.
    pub fn hard_reset(self) -> Self {
        let ErrorCode(code, subcode) = self.code;
        Self::with_data(ErrorCode::HARD_RESET, [&[code, subcode], &self.data[..]].concat())
    }

    /// What a hard reset wraps, or else this one itself.
    pub fn inner(&self) -> Notification {
        match (self.code, &self.data[..]) {
            (ErrorCode::HARD_RESET, [code, subcode, data @ ..]) => {
                Self::with_data(ErrorCode(*code, *subcode), data)
            }
            _ => self.clone(),
        }
    }

    /// The reason given for a shutdown or reset, if it is well formed, with control characters
    /// escaped.
    pub fn text(&self) -> Option<String> {
        let Notification { code, data } = self.inner();
        let (&length, text) = data.split_first()?;
        let text = str::from_utf8(text.get(..length.into())?).ok()?;
        let has_text =
            matches!(code, ErrorCode::ADMINISTRATIVE_SHUTDOWN | ErrorCode::ADMINISTRATIVE_RESET);
        (has_text && !text.is_empty()).then(|| printable(text))
    }
}

impl fmt::Display for Notification {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let inner = self.inner().code;
        if inner != self.code {
            f.write_str("hard reset for ")?;
        }
        inner.fmt(f)?;
        self.text().map_or(Ok(()), |text| write!(f, ": \"{text}\""))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shutdown_text_survives_a_hard_reset_and_stays_text() {
        let sent = Notification::with_text(ErrorCode::ADMINISTRATIVE_SHUTDOWN, "a\n\x1b[2J");
        assert_eq!(
            sent.hard_reset().to_string(),
            r#"hard reset for administrative shutdown (6/2): "a\n\u{1b}[2J""#
        );
    }

    #[test]
    fn long_shutdown_text_is_cut_between_characters() {
        let sent = Notification::with_text(ErrorCode::ADMINISTRATIVE_RESET, &"€".repeat(100));
        assert_eq!(sent.text(), Some("€".repeat(42)));
    }

    #[test]
    fn malformed_shutdown_text_is_not_shown() {
        for data in [&[5, b'a'][..], &[1, 0xff]] {
            let received = Notification::with_data(ErrorCode::ADMINISTRATIVE_SHUTDOWN, data);
            assert_eq!(received.text(), None);
        }
    }
}
