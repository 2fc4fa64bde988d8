//! Reading and writing the files of one cgroup, with errors that name the file.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use cgwarden_common::model::Printable;

/// A cgroup file that could not be used.
#[derive(Debug, thiserror::Error)]
pub enum FileError {
    #[error("cannot read {}: {cause}", shown(path))]
    Read { path: PathBuf, cause: io::Error },
    #[error("cannot write `{value}` to {}: {cause}", shown(path))]
    Write { path: PathBuf, value: String, cause: io::Error },
    #[error("cannot make sense of {}: {text:?}", shown(path))]
    Parse { path: PathBuf, text: String },
}

fn shown(path: &Path) -> Printable<'_> {
    Printable(path.as_os_str().as_encoded_bytes())
}

impl FileError {
    /// The system's error number, if it was the system that refused.
    pub fn errno(&self) -> Option<i32> {
        match self {
            Self::Read { cause, .. } | Self::Write { cause, .. } => cause.raw_os_error(),
            Self::Parse { .. } => None,
        }
    }

    /// Whether the file is not there: the cgroup has gone, or lacks the controller.
    pub fn is_gone(&self) -> bool {
        matches!(self.errno(), Some(libc::ENOENT | libc::ENODEV))
    }
}

/// The directory of one cgroup in one hierarchy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Dir(pub(super) PathBuf);

impl Dir {
    pub fn path(&self) -> &Path {
        &self.0
    }

    /// The cgroup's id, if it exists.
    pub fn id(&self) -> Option<u64> {
        fs::metadata(&self.0).ok().filter(fs::Metadata::is_dir).map(|found| found.ino())
    }

    /// Whether the cgroup has this file.
    pub fn has(&self, file: &str) -> bool {
        self.0.join(file).exists()
    }

    pub fn read(&self, file: &str) -> Result<String, FileError> {
        let path = self.0.join(file);
        fs::read_to_string(&path).map_err(|cause| FileError::Read { path, cause })
    }

    /// Reads a file that holds a single value.
    pub fn parse<T: FromStr>(&self, file: &str) -> Result<T, FileError> {
        let text = self.read(file)?;
        text.trim().parse().map_err(|_| FileError::Parse { path: self.0.join(file), text })
    }

    /// Writes `value` in one call, as the kernel requires.
    pub fn write(&self, file: &str, value: &str) -> Result<(), FileError> {
        let path = self.0.join(file);
        OpenOptions::new()
            .write(true)
            .open(&path)
            .and_then(|mut file| file.write_all(value.as_bytes()))
            .map_err(|cause| FileError::Write { path, value: value.to_owned(), cause })
    }
}

/// The text of a file with a name and a number on each line, such as `memory.stat`.
#[derive(Clone, Copy, Debug)]
pub struct Keyed<'a>(pub &'a str);

impl Keyed<'_> {
    pub fn get(self, key: &str) -> Option<u64> {
        let value = self.0.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' '))?;
        value.trim().parse().ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_matches_whole_names_only() {
        let stat = Keyed("file_mapped 1\nfile 2\ninactive_file 3\nodd x\n");
        assert_eq!(stat.get("file"), Some(2));
        assert_eq!(stat.get("odd"), None);
        assert_eq!(stat.get("anon"), None);
    }
}
