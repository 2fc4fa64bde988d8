//! The configuration file.

mod access;
mod accounting;
mod amounts;
mod catalog;
mod doubts;
mod engines;
mod entry;
mod history;
mod kubernetes;
mod metrics;
mod node;
pub mod placement;
mod queues;
mod recording;
mod rules;
mod scalars;
pub mod series;
mod slips;
#[cfg(test)]
mod tests;
mod text;
pub mod yarn;

use std::io;
use std::path::{Path, PathBuf};

use cgwarden_common::model::Printable;
use toml::de::{DeTable, DeValue};

use self::access::Access;
use self::engines::Engines;
use self::entry::{Entry, Findings};
pub use self::metrics::{Listen, Metrics};
pub use self::node::Node;
use self::placement::Placement;
pub use self::queues::weight_as_number;
pub use self::scalars::{parse_duration, parse_interval, parse_span};
pub use self::slips::slip;
pub use self::text::read as read_text;
use crate::policy::accounting::Accounting;
use crate::policy::pod::PodPolicy;
use crate::policy::queue::Queues;
use crate::policy::{Catalog, Rule};
use crate::store::Retention;

/// Where the file is unless another is named. It need not exist.
pub const DEFAULT_PATH: &str = "/etc/cgwarden/config.toml";

/// How many mistakes an error spells out.
const SHOWN: usize = 3;

/// A configuration that has passed every check.
#[derive(Clone, Debug, Default)]
pub struct Config {
    pub accounting: Accounting,
    pub recording: crate::recording::Settings,
    pub retention: Retention,
    pub metrics: Metrics,
    pub node: Node,
    pub catalog: Catalog,
    pub queues: Queues,
    pub access: Access,
    pub pods: PodPolicy,
    pub engines: Engines,
    pub placement: Placement,
    /// The rules, of which the first that matches wins.
    pub rules: Vec<Rule>,
    /// The amounts that are probably not what was meant.
    slips: Vec<Mistake>,
}

#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("cannot read the configuration {}: {cause}", path.display())]
    Read { path: PathBuf, cause: io::Error },
    #[error("{}", first_of(mistakes, path))]
    Invalid { path: PathBuf, mistakes: Vec<Mistake> },
}

/// What is wrong on a line, and how to mend it.
#[derive(Clone, Debug, serde::Serialize)]
pub struct Mistake {
    pub line: usize,
    pub message: String,
}

impl Mistake {
    pub fn in_file(&self, path: &Path) -> String {
        format!("{}:{}: {}", path.display(), self.line, Printable::from(&*self.message))
    }
}

fn first_of(mistakes: &[Mistake], path: &Path) -> String {
    let mut lines: Vec<_> = mistakes.iter().take(SHOWN).map(|it| it.in_file(path)).collect();
    if mistakes.len() > SHOWN {
        lines.push(format!("`cgwarden config check` lists all {} mistakes", mistakes.len()));
    }
    lines.join("\n")
}

impl Config {
    /// Reads the file at `named`, or else the default one if there is any.
    pub fn load(named: Option<&Path>) -> Result<Self, ConfigError> {
        let path = named.unwrap_or(Path::new(DEFAULT_PATH)).to_owned();
        match text::read(&path) {
            Ok(text) => {
                Self::parse(&text).map_err(|mistakes| ConfigError::Invalid { path, mistakes })
            }
            Err(cause) if named.is_none() && cause.kind() == io::ErrorKind::NotFound => {
                Ok(Self::default())
            }
            Err(cause) => Err(ConfigError::Read { path, cause }),
        }
    }

    /// Reads a file's text, or gives its mistakes in the order of their lines.
    pub fn parse(text: &str) -> Result<Self, Vec<Mistake>> {
        let (document, errors) = DeTable::parse_recoverable(text);
        if !errors.is_empty() {
            // What was recovered may not be what was meant, so it is not judged.
            let findings = errors.iter().map(|error| {
                let offset = error.span().unwrap_or_default().start;
                (offset, format!("this is not TOML: {}", error.message()))
            });
            let mut mistakes = locate(findings.collect(), text);
            mistakes.dedup_by_key(|mistake| mistake.line);
            return Err(mistakes);
        }
        let (document, findings) = (DeValue::Table(document.into_inner()), Findings::default());
        let config = Self::read(Entry::document(&document, &findings));
        let [mistakes, slips] =
            [findings.mistakes, findings.slips].map(|it| locate(it.take(), text));
        if mistakes.is_empty() { Ok(Self { slips, ..config }) } else { Err(mistakes) }
    }

    fn read(document: Entry) -> Self {
        let [
            accounting,
            metrics,
            node,
            resources,
            profiles,
            queues,
            pods,
            rules,
            placement,
            members,
            docker,
            podman,
            recording,
            access,
            history,
        ] = document.fields([
            "accounting",
            "metrics",
            "node",
            "resource",
            "profile",
            "queue",
            "kubernetes",
            "rule",
            "placement",
            "sub_cluster",
            "docker",
            "podman",
            "recording",
            "access",
            "history",
        ]);
        let mut catalog = Catalog::default();
        let (node, root_policy) = node::read(node, &mut catalog);
        catalog::read_bounds(resources, &mut catalog);
        catalog::read_profiles(profiles, &mut catalog);
        let queues = queues::read(queues, root_policy, &catalog);
        let (accounting, metrics) = (accounting::read(accounting), metrics::read(metrics));
        let placement = placement::read(placement, members);
        let engines = engines::read([docker, podman]);
        let config = Self {
            accounting,
            recording: recording::read(recording),
            retention: history::read(history),
            metrics,
            node,
            catalog,
            access: access::read(access, &queues),
            queues,
            engines,
            placement,
            ..Self::default()
        };
        Self { pods: kubernetes::read(pods, &config), rules: rules::read(rules, &config), ..config }
    }
}

fn locate(mut findings: Vec<(usize, String)>, text: &str) -> Vec<Mistake> {
    findings.sort_by_key(|(offset, _)| *offset);
    let lines = text::Lines::of(text);
    findings
        .into_iter()
        .map(|(at, message)| Mistake { line: lines.number_at(at), message })
        .collect()
}
