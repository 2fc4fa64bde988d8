//! Walking a TOML document in a way that notes each mistake and goes on.

use std::cell::RefCell;

use cgwarden_common::model::{Amount, Resource};
use toml::Spanned;
use toml::de::DeValue;

use crate::policy::Suggestion;

/// What has been found so far, each at an offset into the file.
#[derive(Default)]
pub struct Findings {
    pub mistakes: RefCell<Vec<(usize, String)>>,
    pub slips: RefCell<Vec<(usize, String)>>,
}

/// A key and its value. One that is left out reads as nothing, and is placed at its table.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    pub key: &'a str,
    value: Option<&'a DeValue<'a>>,
    offset: usize,
    findings: &'a Findings,
}

impl<'a> Entry<'a> {
    pub fn document(value: &'a DeValue<'a>, findings: &'a Findings) -> Self {
        Self { key: "", value: Some(value), offset: 0, findings }
    }

    pub fn is_present(self) -> bool {
        self.value.is_some()
    }

    pub fn is_table(self) -> bool {
        self.value.is_some_and(DeValue::is_table)
    }

    pub fn report(self, mistake: impl ToString) {
        self.findings.mistakes.borrow_mut().push((self.offset, mistake.to_string()));
    }

    /// An amount of `resource`, with a warning if it looks like a slip.
    pub fn amount<A: Amount>(self, resource: &Resource) -> Option<A> {
        self.read(|text| {
            let slip = super::slip(resource, text).map(|it| (self.offset, it));
            self.findings.slips.borrow_mut().extend(slip);
            A::parse(resource, text)
        })
    }

    /// What `result` holds, unless that is a mistake, which is then reported here.
    pub fn accept<T>(self, result: Result<T, impl ToString>) -> Option<T> {
        result.map_err(|mistake| self.report(mistake)).ok()
    }

    pub fn report_unknown(self, known: &[&str]) {
        self.report(format!("unknown key `{}`. {}", self.key, Suggestion::new(self.key, known)));
    }

    /// The entries of a table, in the order of the file.
    pub fn entries(self) -> Vec<Self> {
        let table = self.shaped("a table, as in [name] or { key = value }", DeValue::as_table);
        let mut entries: Vec<_> = (table.into_iter().flatten())
            .map(|(key, value)| self.child(key.get_ref(), key.span().start, value))
            .collect();
        entries.sort_by_key(|entry| entry.offset);
        entries
    }

    /// The entries of a table that have these keys, and then the others.
    pub fn split<const N: usize>(self, keys: [&'a str; N]) -> ([Self; N], Vec<Self>) {
        let mut others = self.entries();
        let named = keys.map(|key| match others.iter().position(|entry| entry.key == key) {
            Some(index) => others.remove(index),
            None => Self { key, value: None, ..self },
        });
        (named, others)
    }

    /// The entries of a table that may have these keys and no others.
    pub fn fields<const N: usize>(self, keys: [&'a str; N]) -> [Self; N] {
        let (named, others) = self.split(keys);
        others.into_iter().for_each(|other| other.report_unknown(&keys));
        named
    }

    /// The items of a list, which is written as in `example`.
    pub fn items(self, example: &str) -> Vec<Self> {
        let items = self.shaped(&format!("a list, as in {example}"), DeValue::as_array);
        let item = |value: &'a Spanned<_>| self.child(self.key, value.span().start, value);
        items.into_iter().flatten().map(item).collect()
    }

    /// A single value, with or without quotes, as `parse` reads it.
    pub fn read<T, E: ToString>(self, parse: impl FnOnce(&str) -> Result<T, E>) -> Option<T> {
        let text = self.shaped("a number, or text in quotes", |value| match value {
            DeValue::String(text) => Some(text.to_string()),
            DeValue::Float(number) => Some(number.as_str().to_owned()),
            DeValue::Integer(number) => {
                let exact = i128::from_str_radix(number.as_str(), number.radix());
                Some(exact.map_or_else(|_| number.to_string(), |exact| exact.to_string()))
            }
            _ => None,
        })?;
        self.accept(parse(text.trim()))
    }

    pub fn flag(self) -> Option<bool> {
        self.shaped("true or false, without quotes", DeValue::as_bool)
    }

    fn child(self, key: &'a str, offset: usize, value: &'a Spanned<DeValue<'a>>) -> Self {
        Self { key, offset, value: Some(value.get_ref()), ..self }
    }

    fn shaped<T>(self, shape: &str, view: impl FnOnce(&'a DeValue<'a>) -> Option<T>) -> Option<T> {
        self.accept(view(self.value?).ok_or_else(|| format!("`{}` must be {shape}", self.key)))
    }
}
