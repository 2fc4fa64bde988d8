//! Rules, and which cgroups they select.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use cgwarden_common::model::{
    CgroupPath, Limit, PathError, Printable, Resource, Resources, Sample, Size, Snapshot,
};
use globset::{Glob, GlobBuilder, GlobSet};

use super::AutoPolicy;
use super::autoscale::ScalingBounds;
use super::queue::{Class, QueueName};

const MAX_PATTERN_BYTES: usize = 4096;

/// The first size of the cgroups that match a pattern.
#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    pub pattern: Pattern,
    /// Its profile with its overrides, normalised.
    pub size: Size,
    pub queue: QueueName,
    pub class: Class,
    pub policy: AutoPolicy,
    /// In place of the policy's, if it scales a type from whatever limit a cgroup has.
    pub bounds: Option<ScalingBounds>,
}

impl Rule {
    /// The types that it scales from the limit that is there.
    pub fn found_types(&self) -> Vec<Resource> {
        self.bounds.as_ref().map(|bounds| bounds.missing_in(&self.size)).unwrap_or_default()
    }

    /// What it comes to for a cgroup with these `limits`. `bases` are what its multiples were of the
    /// last time, and become what they are of now.
    pub fn for_limits(
        &self,
        limits: impl Fn(&Resource) -> Option<u64>,
        bases: &mut Resources,
    ) -> Cow<'_, Self> {
        let Some(bounds) = &self.bounds else { return Cow::Borrowed(self) };
        let types = self.found_types();
        let found = types.iter().filter_map(|of| Some((of.clone(), Limit::At(limits(of)?))));
        let mut rule = self.clone();
        rule.size = self.size.with(&Size { limits: found.collect(), ..Size::default() });
        *bases = bounds.bases(&rule.size.only(&types.iter().cloned().collect()), bases);
        rule.policy.autoscale = bounds.around(&rule.size, &types, bases).ok();
        Cow::Owned(rule)
    }
}

/// A cgroup's path in which `*` stands for any text within a segment, and `**` for any segments.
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
    pub fn matches(&self, cgroup: &CgroupPath) -> bool {
        !cgroup.is_root() && self.1.is_match(cgroup.as_path())
    }
}

impl FromStr for Pattern {
    type Err = PatternError;

    fn from_str(text: &str) -> Result<Self, PatternError> {
        if text.len() > MAX_PATTERN_BYTES {
            return Err(PatternError::TooLong);
        }
        let path: CgroupPath = text.trim().parse()?;
        let text = path.as_path().to_string_lossy();
        if text.split('/').any(|segment| segment.contains("**") && segment != "**") {
            return Err(PatternError::PartialSegment);
        }
        // The names of systemd's units have backslashes of their own.
        let glob =
            GlobBuilder::new(&text).literal_separator(true).backslash_escape(false).build()?;
        // A lone matcher would panic on a pattern that is too complex.
        Ok(Self(glob.clone(), GlobSet::new([glob])?))
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Printable::from(self.0.glob()).fmt(f)
    }
}

/// The outermost cgroups that match, each with the first rule that it matches.
pub fn select<'a, 'r>(rules: &'r [Rule], snapshot: &'a Snapshot) -> Vec<(&'a Sample, &'r Rule)> {
    if rules.is_empty() {
        return Vec::new();
    }
    let mut selected: Vec<(&Sample, &Rule)> = Vec::new();
    for sample in &snapshot.cgroups {
        if selected.last().is_none_or(|(outer, _)| !sample.cgroup.is_within(&outer.cgroup)) {
            let rule = rules.iter().find(|rule| rule.pattern.matches(&sample.cgroup));
            selected.extend(rule.map(|rule| (sample, rule)));
        }
    }
    selected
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
