//! Runs several commands on a node in one round trip, and keeps their outputs apart.

use std::collections::HashMap;

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;

use super::via::{Output, Via};

const MARK: &str = "===== fabric-gen ";

/// What several commands printed, by the name that each was given.
pub struct Answers {
    sections: HashMap<String, String>,
    output: Output,
}

impl Answers {
    pub fn ask(via: &Via, node: &str, questions: &[(&str, String)]) -> Result<Answers> {
        let ask = |(name, command): &(&str, String)| format!("echo '{MARK}{name}'; {command}\n");
        let commands: String = questions.iter().map(ask).collect();
        // Programs start sooner with no locale to load, and complain in the same words everywhere.
        let mut output = via.run(node, &format!("export LC_ALL=C\n{commands}true"))?;
        let stdout = std::mem::take(&mut output.stdout);
        let sections = stdout.split(MARK).skip(1).filter_map(|section| section.split_once('\n'));
        let sections = sections.map(|(name, text)| (name.trim().to_owned(), text.to_owned()));
        Ok(Answers { sections: sections.collect(), output })
    }

    pub fn text(&self, name: &str) -> Result<&str> {
        let text = self.sections.get(name).filter(|text| !text.trim().is_empty());
        text.map(String::as_str).with_context(|| {
            self.output
                .stderr
                .lines()
                .rfind(|line| !line.trim().is_empty())
                .unwrap_or("no answer")
                .to_owned()
        })
    }

    /// For a question to which nothing is an answer too.
    pub fn lines(&self, name: &str) -> impl Iterator<Item = &str> {
        self.sections.get(name).into_iter().flat_map(|text| text.lines())
    }

    pub fn json<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        serde_json::from_str(self.text(name)?).with_context(|| format!("cannot read its {name}"))
    }
}
