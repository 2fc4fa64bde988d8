//! Finding YARN's files, and telling by its content which is which.

use std::fmt;
use std::path::{Path, PathBuf};

use roxmltree::{Node, ParsingOptions};
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::ImportError;
use super::report::{Place, Report};
use crate::config::text::{self, Lines};

/// The files that are read from a folder, in the order in which YARN lets them override.
pub const NAMES: [&str; 6] = [
    "yarn-site.xml",
    "resource-types.xml",
    "node-resources.xml",
    "resource-profiles.json",
    "capacity-scheduler.xml",
    "fair-scheduler.xml",
];

pub struct Source<'r> {
    name: String,
    text: String,
    lines: Lines,
    report: &'r Report,
}

pub enum Document<'a> {
    Properties(roxmltree::Document<'a>),
    Allocations(roxmltree::Document<'a>),
    Profiles(Members<'a>),
}

impl<'r> Source<'r> {
    pub fn gather(paths: &[PathBuf], report: &'r Report) -> Result<Vec<Self>, ImportError> {
        let mut files = Vec::new();
        for path in paths {
            if path.is_dir() {
                files.extend(in_folder(path)?);
            } else {
                files.push(path.clone());
            }
        }
        let read = |path: PathBuf| {
            let name = path.display().to_string();
            let text = text::read(&path).map_err(|cause| ImportError::Read { path, cause })?;
            let text = text.trim_start_matches('\u{feff}').to_owned();
            Ok(Self { name, lines: Lines::of(&text), text, report })
        };
        files.into_iter().map(read).collect()
    }

    pub fn parse(&self) -> Option<Document<'_>> {
        let whole = self.whole();
        let start = self.text.trim_start();
        if self.name.ends_with(".json") || start.starts_with('{') {
            let members = serde_json::from_str(&self.text);
            let members = members.map_err(|error| format!("this is not JSON of profiles: {error}"));
            return whole.accept(members).map(Document::Profiles);
        }
        // A small file can expand to gigabytes through them.
        if let Some(offset) = self.text.find("<!ENTITY") {
            self.at(offset).refuse("entities are not expanded. Write their values out");
            return None;
        }
        let options = ParsingOptions { allow_dtd: true, ..ParsingOptions::default() };
        let xml = roxmltree::Document::parse_with_options(&self.text, options);
        let xml = whole.accept(xml.map_err(|error| format!("this is not XML: {error}")))?;
        whole.accept(match xml.root_element().tag_name().name() {
            "configuration" => Ok(Document::Properties(xml)),
            "allocations" => Ok(Document::Allocations(xml)),
            other => {
                Err(format!("it holds <{other}>, not YARN's <configuration> or <allocations>"))
            }
        })
    }

    pub fn whole(&self) -> Place<'_> {
        self.report.at(&self.name, None)
    }

    pub fn root<'a>(&'a self, xml: &'a roxmltree::Document<'a>) -> Element<'a> {
        Element { node: xml.root_element(), source: self }
    }

    /// The place of a JSON value, which is a slice of this file's text.
    pub fn place_of(&self, value: &RawValue) -> Place<'_> {
        self.at(value.get().as_ptr().addr().saturating_sub(self.text.as_ptr().addr()))
    }

    fn at(&self, offset: usize) -> Place<'_> {
        self.report.at(&self.name, Some(self.lines.number_at(offset)))
    }
}

fn in_folder(folder: &Path) -> Result<Vec<PathBuf>, ImportError> {
    let files = NAMES.iter().map(|name| folder.join(name));
    // One that cannot be looked at is kept, so that reading it says why.
    let files: Vec<_> = files.filter(|file| file.try_exists().unwrap_or(true)).collect();
    if files.is_empty() { Err(ImportError::EmptyFolder(folder.to_owned())) } else { Ok(files) }
}

/// An XML element that knows its file.
#[derive(Clone, Copy)]
pub struct Element<'a> {
    node: Node<'a, 'a>,
    source: &'a Source<'a>,
}

impl<'a> Element<'a> {
    pub fn tag(self) -> &'a str {
        self.node.tag_name().name()
    }

    pub fn place(self) -> Place<'a> {
        self.source.at(self.node.range().start)
    }

    pub fn attribute(self, name: &str) -> Option<&'a str> {
        self.node.attribute(name).map(str::trim)
    }

    pub fn children(self) -> impl Iterator<Item = Self> {
        self.node.children().filter(Node::is_element).map(move |node| Self { node, ..self })
    }

    /// Its text, without comments or the space around it.
    pub fn text(self) -> String {
        let pieces = self.node.children().filter(Node::is_text).filter_map(|node| node.text());
        pieces.collect::<String>().trim().to_owned()
    }
}

/// The members of a JSON object as they were written, repeated names included.
pub struct Members<'a>(pub Vec<(String, &'a RawValue)>);

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Members<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(member) = map.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}
