//! How a user refers to a container.

use std::fmt;
use std::str::FromStr;

use cgwarden_common::model::{CgroupPath, PathError};
use serde::{Deserialize, Serialize};

/// The name of a container that `run` makes, which is the last segment of its path.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Name(String);

/// A container of a pod, as in `namespace/pod/container`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct PodName(String);

/// A container's name, or any cgroup's path.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum ContainerRef {
    Path(CgroupPath),
    Name(Name),
    Pod(PodName),
}

#[derive(Debug, thiserror::Error)]
pub enum NameError {
    #[error(
        "a name has up to 128 letters, digits, `-`, `_` and `.`, and starts with a letter or digit"
    )]
    Malformed,
    #[error("a cgroup's own files have names like that. Choose another")]
    Reserved,
    #[error("give a cgroup's path, which starts with `/`, or namespace/pod/container")]
    NoPod,
    #[error(transparent)]
    Path(#[from] PathError),
}

impl Name {
    /// Where the container is: below `top` if the agent is confined to that, or else in `/cgwarden`.
    pub fn cgroup(&self, top: &CgroupPath) -> CgroupPath {
        if top.is_root() { top.child("cgwarden").child(&self.0) } else { top.child(&self.0) }
    }
}

impl FromStr for Name {
    type Err = NameError;

    fn from_str(text: &str) -> Result<Self, NameError> {
        let well_formed = text.len() <= 128
            && text.starts_with(char::is_alphanumeric)
            && text.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c));
        let prefixes = ["cgroup.", "cpu.", "cpuacct.", "freezer.", "io.", "memory.", "pids."];
        if !well_formed {
            Err(NameError::Malformed)
        } else if ["tasks", "notify_on_release"].contains(&text)
            || prefixes.iter().any(|prefix| text.starts_with(prefix))
        {
            Err(NameError::Reserved)
        } else {
            Ok(Self(text.to_owned()))
        }
    }
}

impl TryFrom<String> for Name {
    type Error = NameError;

    fn try_from(text: String) -> Result<Self, NameError> {
        text.parse()
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl TryFrom<String> for PodName {
    type Error = NameError;

    fn try_from(text: String) -> Result<Self, NameError> {
        let is_name = |part: &str| {
            !part.is_empty() && part.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c))
        };
        let is_whole = text.split('/').map(is_name).eq([true; 3]);
        is_whole.then(|| Self(text.to_ascii_lowercase())).ok_or(NameError::NoPod)
    }
}

impl fmt::Display for PodName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl ContainerRef {
    /// Its cgroup, unless only the daemon knows that.
    pub fn cgroup(&self, top: &CgroupPath) -> Option<CgroupPath> {
        match self {
            Self::Path(cgroup) => Some(cgroup.clone()),
            Self::Name(name) => Some(name.cgroup(top)),
            Self::Pod(_) => None,
        }
    }
}

impl FromStr for ContainerRef {
    type Err = NameError;

    fn from_str(text: &str) -> Result<Self, NameError> {
        Ok(match text.find('/') {
            Some(0) => Self::Path(text.parse()?),
            Some(_) => Self::Pod(text.trim().to_owned().try_into()?),
            None => Self::Name(text.parse()?),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_one_new_segment() {
        assert!("etl-2.nightly".parse::<Name>().is_ok());
        for name in ["", ".", "..", "a/b", "a\nb", "tasks", "memory.max"] {
            assert!(name.parse::<Name>().is_err(), "{name:?}");
        }
    }
}
