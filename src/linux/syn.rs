//! What the SYN of an accepted connection shows of the caller. Pure.

use fabric_core::types::Family;

const TCP: u8 = 6;
const TCP_HEADER: usize = 20;
const IPV6_HEADER: usize = 40;

// The kinds of TCP option (RFC 9293 3.2, RFC 2385 3.0).
const END: u8 = 0;
const NO_OPERATION: u8 = 1;
const MD5_SIGNATURE: u8 = 19;
const MD5_SIGNATURE_LENGTH: u8 = 18;

/// The default is that of a caller who meets no rule.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Syn {
    pub ttl: u8,
    /// The kernel takes a signed SYN only if it has a key that fits.
    pub is_signed: bool,
}

impl Syn {
    /// From its IP and TCP headers. Behind an IPv6 extension header no signature is looked for.
    pub fn parse(headers: &[u8], family: Family) -> Option<Syn> {
        let (ttl, protocol, ip_length) = match family {
            Family::Ipv4 => {
                (*headers.get(8)?, *headers.get(9)?, usize::from(headers[0] & 0x0f) * 4)
            }
            Family::Ipv6 => (*headers.get(7)?, *headers.get(6)?, IPV6_HEADER),
        };
        let options = headers.get(ip_length + TCP_HEADER..)?;
        Some(Syn { ttl, is_signed: protocol == TCP && has_signature(options) })
    }
}

fn has_signature(mut options: &[u8]) -> bool {
    loop {
        let length = match *options {
            [NO_OPERATION, ..] => 1,
            [kind, length, ..] if kind != END && length >= 2 => usize::from(length),
            _ => return false,
        };
        let Some((option, rest)) = options.split_at_checked(length) else { return false };
        if option.starts_with(&[MD5_SIGNATURE, MD5_SIGNATURE_LENGTH]) {
            return true;
        }
        options = rest;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_signed(options: &[&[u8]]) -> bool {
        let mut headers = vec![0; 20 + TCP_HEADER];
        (headers[0], headers[8], headers[9]) = (0x45, 255, TCP);
        headers.extend(options.concat());
        Syn::parse(&headers, Family::Ipv4).unwrap().is_signed
    }

    #[test]
    fn only_a_whole_option_is_a_signature() {
        let (segment_size, digest) = ([2, 4, 5, 180], [7; 16]);
        assert!(is_signed(&[&segment_size, &[1, 1, 19, 18], &digest]));
        assert!(!is_signed(&[&segment_size]));
        assert!(!is_signed(&[&[2, 4, 19, 18], &digest]), "it is inside another option");
        assert!(!is_signed(&[&[0, 2, 19, 18], &digest]), "it is past the end");
        assert!(!is_signed(&[&[19, 18], &digest[1..]]), "it is cut short");
        assert!(!is_signed(&[&[2, 0, 19, 18], &digest]), "it follows a bad length");
    }

    #[test]
    fn a_syn_cookie_leaves_nothing_to_read() {
        assert_eq!(Family::ALL.map(|family| Syn::parse(&[], family)), [None, None]);
    }
}
