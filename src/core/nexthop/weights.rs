//! Turns shares of any size into the weights of a kernel nexthop group.

/// Every kernel with nexthop objects takes weights up to this. Before Linux 6.12, 256 fits in the
/// message but is refused.
pub const MAX_WEIGHT: u16 = 255;
/// Bandwidths travel as 32-bit floats, so shares that are meant to be 1:3 arrive only nearly so.
const TOLERANCE: f64 = 0.001;

fn gcd(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { gcd(b, a % b) }
}

/// The smallest weights in the ratio of `shares`, or the nearest that the kernel can hold. A share
/// of zero gets the least weight, so that its path stays in use. Empty means equal.
pub fn from_shares(shares: &[u64]) -> Box<[u16]> {
    let largest = shares.iter().copied().max().unwrap_or(0);
    if shares.iter().all(|&share| share == largest) {
        return Box::default();
    }
    let scaled =
        |top: u16| shares.iter().map(move |&it| it as f64 / largest as f64 * f64::from(top));
    let fits = |&top: &u16| {
        scaled(top).all(|it| it.round() >= 1.0 && (it - it.round()).abs() <= it * TOLERANCE)
    };
    let exact = u16::try_from(largest / shares.iter().copied().fold(0, gcd)).ok();
    let exact = exact.filter(|&top| top <= MAX_WEIGHT && !shares.contains(&0));
    let top = exact.or_else(|| (1..MAX_WEIGHT).find(fits)).unwrap_or(MAX_WEIGHT);
    unless_equal(scaled(top).map(|weight| weight.round().max(1.0) as u16).collect())
}

/// The weights that a group has once the kernel has taken the member at `index` out.
pub fn without(weights: &[u16], index: usize) -> Box<[u16]> {
    let others = weights.iter().enumerate().filter(|&(at, _)| at != index);
    unless_equal(others.map(|(_, &weight)| weight).collect())
}

pub fn unless_equal(weights: Vec<u16>) -> Box<[u16]> {
    match weights.windows(2).all(|pair| pair[0] == pair[1]) {
        true => Box::default(),
        false => weights.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const G: u64 = 1_000_000_000;

    #[test]
    fn weights_keep_the_ratio_and_never_wrap() {
        assert_eq!(*from_shares(&[100 * G, 400 * G]), [1, 4]);
        assert_eq!(*from_shares(&[100 * G - 2048, 300 * G + 8192]), [1, 3]);
        assert_eq!(*from_shares(&[G, 800 * G]), [1, 255]);
        assert_eq!(*from_shares(&[0, u64::MAX]), [1, 255]);
        assert_eq!(*from_shares(&[127, 128, 1]), [127, 128, 1]);
    }

    #[test]
    fn equal_shares_need_no_weights() {
        for shares in [&[][..], &[0, 0], &[G, G, G], &[G, G + 1]] {
            assert!(from_shares(shares).is_empty());
        }
    }
}
