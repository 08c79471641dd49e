//! What a plan has to say beforehand: where packets may be lost, and what it leaves to others.

use crate::wording::some_of;

/// Each text once, with all whom it concerns.
#[derive(Default)]
pub struct Notes {
    losses: Vec<(String, Vec<String>)>,
    left: Vec<(String, Vec<String>)>,
}

/// Takes notes on one machine or link.
pub struct About<'a> {
    notes: &'a mut Notes,
    subject: &'a str,
}

impl Notes {
    pub fn about<'a>(&'a mut self, subject: &'a str) -> About<'a> {
        About { notes: self, subject }
    }

    pub fn losses(&self) -> Vec<String> {
        lines(&self.losses)
    }

    pub fn left(&self) -> Vec<String> {
        lines(&self.left)
    }
}

impl About<'_> {
    pub fn may_lose(&mut self, which: impl Into<String>) {
        add(&mut self.notes.losses, self.subject, which.into());
    }

    pub fn leaves(&mut self, task: impl Into<String>) {
        add(&mut self.notes.left, self.subject, task.into());
    }
}

fn add(list: &mut Vec<(String, Vec<String>)>, subject: &str, text: String) {
    match list.iter_mut().find(|(known, _)| *known == text) {
        Some((_, subjects)) if subjects.last().is_some_and(|last| last == subject) => {}
        Some((_, subjects)) => subjects.push(subject.to_owned()),
        None => list.push((text, vec![subject.to_owned()])),
    }
}

fn lines(list: &[(String, Vec<String>)]) -> Vec<String> {
    list.iter().map(|(text, subjects)| format!("{}: {text}", some_of(subjects, 6))).collect()
}
