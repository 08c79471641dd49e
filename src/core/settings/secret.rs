//! TCP MD5 keys, which no output may show.

use std::fmt;
use std::sync::Arc;

/// Linux's `TCP_MD5SIG_MAXKEYLEN`.
const MAX_KEY: usize = 80;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Secret(Arc<str>);

impl Secret {
    /// Leaves out what an editor puts around the key: a byte order mark, spaces, the line's end.
    pub fn new(text: &str) -> Result<Secret, String> {
        let key = text.trim_start_matches('\u{feff}').trim();
        if key.is_empty() || key.len() > MAX_KEY || key.contains(char::is_control) {
            return Err(format!("an MD5 key is one line of 1 to {MAX_KEY} bytes"));
        }
        Ok(Secret(key.into()))
    }

    pub fn expose(&self) -> &[u8] {
        self.0.as_bytes()
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(secret)")
    }
}
