//! Patterns for a site's own hostnames, such as `dc1-su{pod}-leaf{index:02}`.

use std::str::FromStr;

use super::values::Name;

/// What can stand between braces.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Field {
    Fabric,
    Plane,
    Pod,
    Group,
    Rack,
    Rail,
    Index,
    Number,
}

const FIELDS: [(&str, Field); 8] = [
    ("fabric", Field::Fabric),
    ("plane", Field::Plane),
    ("pod", Field::Pod),
    ("group", Field::Group),
    ("rack", Field::Rack),
    ("rail", Field::Rail),
    ("index", Field::Index),
    ("number", Field::Number),
];

#[derive(Clone, Debug)]
enum Piece {
    Text(String),
    /// Padded with zeros to a width.
    Field(&'static str, Field, usize),
}

#[derive(Clone, Debug)]
pub struct NamePattern(Vec<Piece>);

impl FromStr for NamePattern {
    type Err = String;

    fn from_str(pattern: &str) -> Result<Self, String> {
        let (mut pieces, mut rest) = (Vec::new(), pattern);
        while let Some((text, after)) = rest.split_once('{') {
            let (inside, after) = after.split_once('}').ok_or("a brace is not closed")?;
            let (word, width) = inside.split_once(':').unwrap_or((inside, "0"));
            let known = FIELDS.into_iter().find(|it| it.0.eq_ignore_ascii_case(word.trim()));
            let Some((word, field)) = known else {
                let words = FIELDS.map(|(word, _)| format!("{{{word}}}")).join(", ");
                return Err(format!("there is no {{{word}}}, only {words}"));
            };
            let Ok(width @ ..10) = width.trim().parse() else {
                return Err(format!("write the digits of {{{word}}} as in {{{word}:03}}"));
            };
            pieces.extend([Piece::Text(text.to_owned()), Piece::Field(word, field, width)]);
            rest = after;
        }
        pieces.push(Piece::Text(rest.to_owned()));
        Ok(NamePattern(pieces))
    }
}

impl NamePattern {
    pub fn has(&self, wanted: Field) -> bool {
        self.0.iter().any(|piece| matches!(piece, Piece::Field(_, field, _) if *field == wanted))
    }

    /// `value` gives None for what the node does not have, such as a pod.
    pub fn fill(&self, value: impl Fn(Field) -> Option<String>) -> Result<String, String> {
        let mut name = String::new();
        for piece in &self.0 {
            match *piece {
                Piece::Text(ref text) => name += text,
                Piece::Field(word, field, width) => match value(field) {
                    Some(value) => name += &format!("{value:0>width$}"),
                    None => return Err(format!("in this fabric, what it names has no {{{word}}}")),
                },
            }
        }
        name.parse().map(|Name(name)| name)
    }
}
