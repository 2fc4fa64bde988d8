//! Which cgroups a rule selects: by path, unit, container name and label.

use std::fmt;
use std::str::FromStr;

use cgwarden_common::model::{CgroupPath, PathError, Printable, Role, Sample};
use globset::{Glob, GlobBuilder, GlobSet};

const MAX_PATTERN_BYTES: usize = 4096;

/// All that it states must hold.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Selector {
    pub path: Option<Pattern>,
    pub unit: Option<Pattern>,
    pub container: Option<Pattern>,
    /// Each key with a pattern for its value.
    pub labels: Vec<(String, Pattern)>,
}

impl Selector {
    /// Whether it goes by what only a container's engine can tell.
    pub fn needs_name(&self) -> bool {
        self.container.is_some() || !self.labels.is_empty()
    }

    pub fn matches(&self, sample: &Sample) -> bool {
        let (cgroup, identity) = (&sample.cgroup, sample.identity.as_deref());
        let is_unit = |pattern: &Pattern| {
            // The units below a service are another manager's.
            let is_ours = |it: CgroupPath| it.as_path().extension().is_none_or(|it| it == "slice");
            identity.and_then(|it| it.unit.as_deref()).is_some_and(|unit| {
                [unit, unit.trim_end_matches(".service")].iter().any(|it| pattern.1.is_match(it))
            }) && cgroup.ancestors().skip(1).all(is_ours)
        };
        let container = identity.filter(|it| it.role == Role::Container);
        let names = container.and_then(|it| it.engine.as_ref());
        let is_called =
            |pattern: &Pattern| names.is_some_and(|it| pattern.1.is_match(&it.container_name));
        let has_label = |(key, pattern): &(String, Pattern)| {
            names.and_then(|it| it.labels.get(key)).is_some_and(|it| pattern.1.is_match(it))
        };
        self.path.as_ref().is_none_or(|it| it.matches(cgroup))
            && self.unit.as_ref().is_none_or(is_unit)
            && self.container.as_ref().is_none_or(is_called)
            && self.labels.iter().all(has_label)
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let labels =
            self.labels.iter().map(|(key, it)| format!("label {}={it}", Printable::from(&**key)));
        let parts = (self.path.iter().map(ToString::to_string))
            .chain(self.unit.iter().map(|it| format!("unit {it}")))
            .chain(self.container.iter().map(|it| format!("container {it}")))
            .chain(labels);
        f.write_str(&Vec::from_iter(parts).join(" and "))
    }
}

/// A cgroup's path, or a name, in which `*` stands for any text within a segment, and `**` for any segments.
#[derive(Clone, Debug)]
pub struct Pattern(Glob, GlobSet);

#[derive(Debug, thiserror::Error)]
pub enum PatternError {
    #[error(transparent)]
    Path(#[from] PathError),
    #[error("`**` must be a whole segment, as in /batch/**/job-*")]
    PartialSegment,
    #[error("a pattern may have at most {MAX_PATTERN_BYTES} bytes")]
    TooLong,
    #[error("{}", .0.kind())]
    Glob(#[from] globset::Error),
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl Pattern {
    /// One for a name or a label's value, in which a slash is like any other character.
    pub fn of_name(text: &str) -> Result<Self, PatternError> {
        Self::compile(text.trim(), false)
    }

    fn compile(text: &str, has_segments: bool) -> Result<Self, PatternError> {
        if text.len() > MAX_PATTERN_BYTES {
            return Err(PatternError::TooLong);
        }
        // The names of systemd's units have backslashes of their own.
        let glob = GlobBuilder::new(text)
            .literal_separator(has_segments)
            .backslash_escape(false)
            .build()?;
        // A lone matcher would panic on a pattern that is too complex.
        Ok(Self(glob.clone(), GlobSet::new([glob])?))
    }

    pub fn matches(&self, cgroup: &CgroupPath) -> bool {
        !cgroup.is_root() && self.1.is_match(cgroup.as_path())
    }
}

impl FromStr for Pattern {
    type Err = PatternError;

    fn from_str(text: &str) -> Result<Self, PatternError> {
        let path: CgroupPath = text.trim().parse()?;
        let text = path.as_path().to_string_lossy();
        if text.split('/').any(|segment| segment.contains("**") && segment != "**") {
            return Err(PatternError::PartialSegment);
        }
        Self::compile(&text, true)
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Printable::from(self.0.glob()).fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn matches(pattern: &str, cgroup: &str) -> bool {
        pattern.parse::<Pattern>().unwrap().matches(&cgroup.parse().unwrap())
    }

    #[test]
    fn a_pattern_too_complex_to_compile_is_an_error() {
        let nested = format!("/{}{}", "{a,b".repeat(90), "}".repeat(90));
        assert!(nested.parse::<Pattern>().is_err());
        assert!(matches!("/a".repeat(3000).parse::<Pattern>(), Err(PatternError::TooLong)));
    }

    #[test]
    fn one_star_stays_within_a_segment_and_two_cross_them() {
        assert!(matches("/batch/*/", "/batch/a"));
        assert!(!matches("/batch/*", "/batch/a/b"));
        assert!(matches("/batch/**/job-*", "/batch/a/b/job-1"));
        assert!(!matches("/batch/**", "/batch"));
        assert!(!matches("/*", "/"));
        assert!(matches(r"/a\x2db", r"/a\x2db"));
    }
}
