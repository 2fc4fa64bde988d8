//! The path of a cgroup, as `/proc/PID/cgroup` shows it.

use std::ffi::OsStr;
use std::fmt::{self, Write};
use std::hash::{Hash, Hasher};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::Printable;
use crate::maps::MAX_DEPTH;

/// An absolute, normalised path within a cgroup hierarchy. It is cheap to clone, sorts in tree
/// order, and is safe to display. In JSON, a byte that is not UTF-8 is a newline and two hex
/// digits. The kernel allows no newline in a name, so every other path stays as it is.
#[derive(Clone, Debug, Eq, PartialOrd, Ord)]
pub struct CgroupPath(Arc<Path>);

// Being normalised, it can go by its bytes, where `Path` must parse its segments.
impl PartialEq for CgroupPath {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.0.as_os_str() == other.0.as_os_str()
    }
}

impl Hash for CgroupPath {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.as_os_str().hash(state);
    }
}

/// Why some text is not a cgroup's path.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PathError {
    /// It does not start at the root.
    #[error("a cgroup's path starts with `/`, as in /system.slice/nginx.service")]
    Relative,
    /// It has a `..` segment.
    #[error("a cgroup's path may not contain `..`")]
    Climbs,
}

impl CgroupPath {
    /// The root of a hierarchy.
    pub fn root() -> Self {
        Self(Path::new("/").into())
    }

    /// The child whose directory has this name, which must be a single segment.
    pub fn child(&self, name: impl AsRef<OsStr>) -> Self {
        Self(self.0.join(name.as_ref()).into())
    }

    /// The parent, unless this is the root.
    pub fn parent(&self) -> Option<Self> {
        self.0.parent().map(|parent| Self(parent.into()))
    }

    /// This cgroup, then its parent, and so on up to the root.
    pub fn ancestors(&self) -> impl Iterator<Item = Self> + use<> {
        std::iter::successors(Some(self.clone()), Self::parent)
    }

    /// The last segment, unless this is the root.
    pub fn name(&self) -> Option<&OsStr> {
        self.0.file_name()
    }

    /// How many levels below the root it lies.
    pub fn depth(&self) -> usize {
        self.0.components().count() - 1
    }

    /// Whether it lies too deep to be listed or managed.
    pub fn is_too_deep(&self) -> bool {
        self.depth() > MAX_DEPTH as usize
    }

    /// Whether this is the root.
    pub fn is_root(&self) -> bool {
        self.0.as_os_str().len() == 1
    }

    /// Whether this is `other` or one of its descendants.
    pub fn is_within(&self, other: &Self) -> bool {
        self.0.starts_with(&other.0)
    }

    /// The path, with its leading `/`.
    pub fn as_path(&self) -> &Path {
        &self.0
    }

    /// Its directory in the hierarchy that is mounted at `mount`.
    pub fn under(&self, mount: &Path) -> PathBuf {
        mount.join(self.0.strip_prefix("/").unwrap_or(&self.0))
    }
}

impl TryFrom<&Path> for CgroupPath {
    type Error = PathError;

    fn try_from(path: &Path) -> Result<Self, PathError> {
        if !path.has_root() {
            return Err(PathError::Relative);
        }
        if path.components().any(|segment| segment == Component::ParentDir) {
            return Err(PathError::Climbs);
        }
        Ok(Self(path.components().collect::<PathBuf>().into()))
    }
}

impl FromStr for CgroupPath {
    type Err = PathError;

    fn from_str(text: &str) -> Result<Self, PathError> {
        Path::new(text).try_into()
    }
}

impl fmt::Display for CgroupPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Printable(self.0.as_os_str().as_bytes()).fmt(f)
    }
}

impl Serialize for CgroupPath {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&Escaped(self.0.as_os_str().as_bytes()))
    }
}

impl<'de> Deserialize<'de> for CgroupPath {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = unescape(&String::deserialize(deserializer)?).ok_or_else(|| {
            de::Error::custom("a newline in a cgroup's path must be followed by two hex digits")
        })?;
        Path::new(OsStr::from_bytes(&bytes)).try_into().map_err(de::Error::custom)
    }
}

/// Bytes as text, from which [`unescape`] gets them back.
struct Escaped<'a>(&'a [u8]);

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for chunk in self.0.utf8_chunks() {
            for c in chunk.valid().chars() {
                if c == '\n' { f.write_str("\n0a") } else { f.write_char(c) }?;
            }
            chunk.invalid().iter().try_for_each(|byte| write!(f, "\n{byte:02x}"))?;
        }
        Ok(())
    }
}

fn unescape(text: &str) -> Option<Vec<u8>> {
    let mut pieces = text.split('\n');
    let mut bytes = Vec::from(pieces.next()?);
    for piece in pieces {
        let (hex, rest) = piece.split_at_checked(2)?;
        bytes.push(u8::from_str_radix(hex, 16).ok()?);
        bytes.extend(rest.bytes());
    }
    Some(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn path(text: &str) -> CgroupPath {
        text.parse().unwrap()
    }

    #[test]
    fn spare_slashes_and_dots_carry_no_meaning() {
        assert_eq!(path("//a/./b/").to_string(), "/a/b");
        assert!(path("//").is_root());
    }

    #[test]
    fn a_path_cannot_leave_its_hierarchy() {
        assert_eq!("/a/../../etc".parse::<CgroupPath>(), Err(PathError::Climbs));
        assert_eq!("a/b".parse::<CgroupPath>(), Err(PathError::Relative));
        assert_eq!(path("/a").under(Path::new("/mnt")), Path::new("/mnt/a"));
    }

    #[test]
    fn descent_and_order_go_by_segment() {
        assert!(path("/a/b").is_within(&path("/a")));
        assert!(!path("/ab").is_within(&path("/a")));
        assert!(path("/a/z") < path("/a-b"));
    }

    #[test]
    fn json_carries_every_name_and_leaves_ordinary_ones_alone() {
        let names: [(&[u8], _); 4] = [
            (br"a\x2db", r#""/a\\x2db""#),
            ("é\u{fffd}".as_bytes(), "\"/é\u{fffd}\""),
            (b"a\xfe\xffb", r#""/a\nfe\nffb""#),
            (b"a\nfe", r#""/a\n0afe""#),
        ];
        for (name, json) in names {
            let path = CgroupPath::root().child(OsStr::from_bytes(name));
            assert_eq!(serde_json::to_string(&path).unwrap(), json);
            assert_eq!(serde_json::from_str::<CgroupPath>(json).unwrap(), path);
        }
        for bad in [r#""/a\n""#, r#""/a\nzz""#, r#""/a/\n2e\n2e""#] {
            assert!(serde_json::from_str::<CgroupPath>(bad).is_err(), "{bad}");
        }
    }
}
