//! Link speeds, as people write them: `400G`, `2.5G`, `1.6T`.

use std::fmt;
use std::str::FromStr;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Speed {
    pub megabits: u64,
}

impl Speed {
    /// In a second.
    pub fn bits(self) -> u64 {
        self.megabits * 1_000_000
    }
}

const UNITS: [(char, f64); 3] = [('T', 1e6), ('G', 1e3), ('M', 1.0)];

impl FromStr for Speed {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let upper = text.trim().to_ascii_uppercase();
        let megabits = UNITS.iter().find_map(|&(unit, scale)| {
            let (number, rest) = upper.split_once(unit)?;
            let known = matches!(rest, "" | "B" | "BE" | "BPS" | "B/S" | "BIT/S");
            Some(number.trim().parse::<f64>().ok().filter(|_| known)? * scale)
        });
        match megabits {
            Some(megabits @ 1.0..=1e8) => Ok(Speed { megabits: megabits.round() as u64 }),
            _ => Err(format!("{text:?} is not a link speed: write 1M to 100T, such as 400G")),
        }
    }
}

impl fmt::Display for Speed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let megabits = self.megabits as f64;
        let (unit, scale) =
            UNITS.into_iter().find(|&(_, scale)| megabits >= scale).unwrap_or(('M', 1.0));
        write!(f, "{}{unit}", megabits / scale)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn speeds_read_as_typed_and_print_one_way() {
        for (typed, printed) in [("400g", "400G"), ("2.5 Gbps", "2.5G"), ("1600GbE", "1.6T")] {
            assert_eq!(typed.parse::<Speed>().unwrap().to_string(), printed);
        }
        for typed in ["400", "0G", "-1G", "nanG", "infT", "1Gx"] {
            assert!(typed.parse::<Speed>().is_err(), "{typed}");
        }
    }
}
