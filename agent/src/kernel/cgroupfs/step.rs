//! One write to a cgroup file, which knows what it replaces and so can be undone.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{Dir, FileError};

/// A change to one file. Both values are spelled as the kernel reads them back.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Step {
    #[serde(with = "os_path")]
    dir: PathBuf,
    pub file: String,
    pub from: String,
    pub to: String,
}

impl Step {
    /// The step that makes `file` read `to`, unless it already does. Rewriting a value is not
    /// harmless: each write of a CPU quota refills the budget.
    pub fn towards(dir: &Dir, file: &str, to: impl ToString) -> Result<Option<Self>, FileError> {
        let (from, to) = (dir.parse::<String>(file)?, to.to_string());
        Ok((from != to).then(|| Self { dir: dir.0.clone(), file: file.to_owned(), from, to }))
    }

    pub fn path(&self) -> PathBuf {
        self.dir.join(&self.file)
    }

    pub fn apply(&self) -> Result<(), FileError> {
        Dir(self.dir.clone()).write(&self.file, &self.to)
    }

    /// Whether the file holds the new value.
    pub fn holds(&self) -> Result<bool, FileError> {
        Ok(Dir(self.dir.clone()).parse::<String>(&self.file)? == self.to)
    }

    /// Applies it late, unless the file holds someone else's value or has gone.
    pub fn resume(&self) -> Result<(), FileError> {
        self.replace(&self.from, &self.to)
    }

    /// Puts the old value back, unless the file holds someone else's or has gone.
    pub fn undo(&self) -> Result<(), FileError> {
        self.replace(&self.to, &self.from)
    }

    fn replace(&self, old: &str, new: &str) -> Result<(), FileError> {
        let dir = Dir(self.dir.clone());
        let replaced = match dir.parse::<String>(&self.file) {
            Ok(found) if found == old => dir.write(&self.file, new),
            other => other.map(drop),
        };
        replaced.or_else(|error| if error.is_gone() { Ok(()) } else { Err(error) })
    }
}

/// What a file is to read, whoever writes it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Setting {
    #[serde(with = "os_path")]
    pub(super) dir: PathBuf,
    pub(super) file: String,
    pub value: String,
    /// Whether a cgroup without the controller behaves the same.
    pub(super) is_default: bool,
}

impl Setting {
    pub fn path(&self) -> PathBuf {
        self.dir.join(&self.file)
    }

    /// Whether its cgroup has been removed.
    pub fn is_gone(&self) -> bool {
        self.dir.parent().is_some_and(|it| it.join("cgroup.controllers").exists())
            && !self.dir.exists()
    }

    /// Whether the kernel is seen to have it.
    pub fn holds(&self) -> bool {
        match Dir(self.dir.clone()).parse::<String>(&self.file) {
            Ok(value) => value == self.value,
            Err(error) => error.is_gone() && self.is_default,
        }
    }
}

/// A cgroup's name need not be UTF-8, and an undo must find exactly the same one.
mod os_path {
    use std::ffi::OsString;
    use std::path::{Path, PathBuf};

    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
        path.as_os_str().serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<PathBuf, D::Error> {
        OsString::deserialize(deserializer).map(PathBuf::from)
    }
}
