//! The configuration file.

mod accounting;
mod amounts;
mod scalars;

use std::path::{Path, PathBuf};
use std::{fs, io};

use cgwarden_common::model::{Limit, Printable, Size};
use serde::Deserialize;
use toml::Spanned;

use self::accounting::AccountingTable;
use self::amounts::Table;
pub use self::scalars::parse_duration;
use crate::policy::accounting::Accounting;
use crate::policy::{Rule, check_size};

/// Where the file is unless another is named. It need not exist.
pub const DEFAULT_PATH: &str = "/etc/cgwarden/config.toml";

/// A configuration that has passed every check.
#[derive(Clone, Debug, Default)]
pub struct Config {
    pub accounting: Accounting,
    /// The rules, of which the first that matches wins.
    pub rules: Vec<Rule>,
}

#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("cannot read the configuration {}: {cause}", path.display())]
    Read { path: PathBuf, cause: io::Error },
    #[error("{}:{line}: {}", path.display(), Printable::from(&**message))]
    Invalid { path: PathBuf, line: usize, message: String },
}

/// A mistake, at an offset into the file.
#[derive(Debug)]
struct Mistake {
    offset: usize,
    message: String,
}

impl Mistake {
    fn at<T>(place: &Spanned<T>, message: impl ToString) -> Self {
        Self { offset: place.span().start, message: message.to_string() }
    }

    fn line_in(&self, text: &str) -> usize {
        1 + text.bytes().take(self.offset).filter(|byte| *byte == b'\n').count()
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(default)]
    accounting: AccountingTable,
    #[serde(default)]
    rule: Vec<RuleTable>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RuleTable {
    r#match: Spanned<String>,
    #[serde(default)]
    requests: Table,
    #[serde(default)]
    limits: Table,
}

impl Config {
    /// Reads the file at `named`, or else the default one if there is any.
    pub fn load(named: Option<&Path>) -> Result<Self, ConfigError> {
        let path = named.unwrap_or(Path::new(DEFAULT_PATH)).to_owned();
        match fs::read_to_string(&path) {
            Ok(text) => Self::parse(&text).map_err(|mistake| ConfigError::Invalid {
                path,
                line: mistake.line_in(&text),
                message: mistake.message,
            }),
            Err(cause) if named.is_none() && cause.kind() == io::ErrorKind::NotFound => {
                Ok(Self::default())
            }
            Err(cause) => Err(ConfigError::Read { path, cause }),
        }
    }

    fn parse(text: &str) -> Result<Self, Mistake> {
        let file: File = toml::from_str(text).map_err(|error| Mistake {
            offset: error.span().unwrap_or_default().start,
            message: error.message().to_owned(),
        })?;
        Ok(Self {
            accounting: file.accounting.check()?,
            rules: file.rule.iter().map(RuleTable::check).collect::<Result<_, _>>()?,
        })
    }
}

impl RuleTable {
    fn check(&self) -> Result<Rule, Mistake> {
        let place = &self.r#match;
        let pattern = place.get_ref().parse().map_err(|error| Mistake::at(place, error))?;
        let size = Size {
            requests: self.requests.read(|requests| Size { requests, ..Size::default() })?,
            limits: self.limits.read::<Limit<u64>>(|limits| Size { limits, ..Size::default() })?,
        };
        check_size(&size).map_err(|refusal| Mistake::at(place, refusal))?;
        Ok(Rule { pattern, size })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_saved_on_windows_reads_like_any_other() {
        let text = "\u{feff}[[rule]]\r\nmatch = '/batch/*'\r\n\
                    limits = { cpu = 1.5, memory = '64Mi', pids = 10 }\r\nrequests.cpu = '1'\r\n";
        let rules = Config::parse(text).unwrap().rules;
        assert_eq!(
            rules[0].size.to_string(),
            "cpu=1500m,memory=64Mi,pids=10 (requests cpu=1,memory=64Mi,pids=10)"
        );
    }

    #[test]
    fn a_mistake_is_reported_with_its_line() {
        for (rest, line, words) in [
            ("match = '/a'\nlimit = {}", 3, "unknown field `limit`"),
            ("match = 'a'", 2, "starts with `/`"),
            ("match = '/a**'", 2, "whole segment"),
            ("match = '/a'\n[rule.limits]\ncpu = 1\nmemory = '500m'", 5, "512Mi"),
            ("match = '/a'\n\nlimits.memroy = 1", 4, "cannot enforce `memroy`"),
            ("match = '/a'\nlimits.cpu = 1\nrequests.cpu = 2", 2, "above the limit"),
        ] {
            let text = format!("[[rule]]\n{rest}");
            let mistake = Config::parse(&text).unwrap_err();
            assert!(mistake.message.contains(words), "{mistake:?}");
            assert_eq!(mistake.line_in(&text), line, "{mistake:?}");
        }
    }
}
