//! Compares what the product offers with a list of what a release offered.
//!
//! A line of a list is a subject, a colon, and the words that are true of it.

use std::collections::{BTreeMap, BTreeSet};

/// Words by their subject.
#[derive(Default)]
pub struct List(BTreeMap<String, BTreeSet<String>>);

impl List {
    pub fn parse(text: &str) -> Self {
        let mut list = Self::default();
        for line in text.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
            let (subject, words) = line.split_once(':').expect("a line has a colon");
            list.add(subject, words.split_whitespace());
        }
        list
    }

    pub fn add(&mut self, subject: &str, words: impl IntoIterator<Item = impl Into<String>>) {
        self.0.entry(subject.to_owned()).or_default().extend(words.into_iter().map(Into::into));
    }

    /// What this has and `other` lacks, as the text of a list.
    pub fn without(&self, other: &Self) -> String {
        let mut text = String::new();
        for (subject, words) in &self.0 {
            let known = other.0.get(subject);
            let rest = words.iter().filter(|&word| known.is_none_or(|it| !it.contains(word)));
            let rest: String = rest.map(|word| format!(" {word}")).collect();
            if known.is_none() || !rest.is_empty() {
                text += &format!("{subject}:{rest}\n");
            }
        }
        text
    }

    /// Fails if anything that was `released` is gone. What is new is printed, for the next release.
    #[track_caller]
    pub fn assert_keeps(&self, released: &Self) {
        println!("--- not in the list\n{}---", self.without(released));
        assert!(!released.0.is_empty(), "the list is empty");
        let gone = released.without(self);
        assert!(gone.is_empty(), "these were released, and are gone:\n{gone}");
    }
}
