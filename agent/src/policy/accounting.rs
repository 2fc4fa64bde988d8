//! The operator's choices of how to measure.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Pattern;

/// The bound on every setting that counts cgroups.
pub const MOST_CGROUPS: u32 = 1 << 20;

/// Which calculator to use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// eBPF, checked against the files and completed from them
    #[default]
    Hybrid,
    /// Only the kernel programs
    Ebpf,
    /// Only the cgroup files
    Cgroupfs,
    /// Only the files of each process
    Procfs,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// The share of the busiest CPU that the hook may take.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Budget(pub f64);

impl Budget {
    pub const NEVER: Self = Self(0.0);
    pub const ALWAYS: Self = Self(1.0);
}

impl FromStr for Budget {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let number = text.strip_suffix('%').or((text == "0").then_some(text));
        let percent = number.and_then(|it| it.trim().parse().ok());
        let percent = percent.filter(|it: &f64| (0.0..=100.0).contains(it));
        percent.map(|it| Self(it / 100.0)).ok_or("write a share from 0% to 100%, as in \"0.2%\"")
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Accounting {
    pub calculator: Kind,
    /// The time between regular passes.
    pub interval: Duration,
    /// The time between readings of what only the files hold, and between self-checks.
    pub detail_interval: Duration,
    /// The length of the window over which recent peaks are taken.
    pub peak_window: Duration,
    /// How many cgroups of a hierarchy are listed. Further ones count only towards their ancestors.
    pub max_cgroups: u32,
    /// How many cgroups the maps hold. The default leaves room for twice those that exist.
    pub map_capacity: Option<u32>,
    /// The size of the event ring.
    pub ring_bytes: u32,
    /// The cgroups whose split into anon and file is followed through tracepoints.
    pub fresh_split: Vec<Pattern>,
    pub hook_budget: Budget,
    /// Whether a daemon leaves its programs for rare events loaded, for the next.
    pub pin: bool,
    /// Whether to load the probe, which only a daemon that records has a use for.
    pub probe: bool,
}

impl Default for Accounting {
    fn default() -> Self {
        Self {
            calculator: Kind::default(),
            interval: Duration::from_secs(1),
            detail_interval: Duration::from_secs(10),
            peak_window: Duration::from_secs(60),
            max_cgroups: 1 << 16,
            map_capacity: None,
            ring_bytes: 1 << 20,
            fresh_split: Vec::new(),
            hook_budget: Budget(0.002),
            pin: true,
            probe: false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_budget_is_a_percentage_since_a_bare_number_could_be_either() {
        let read = ["0.5%", "100 %", "0", "0.2", "0,2%", "101%", "-1%", "NaN%"];
        let shares = read.map(|it| it.parse().map(|Budget(share)| share).ok());
        assert_eq!(shares, [Some(0.005), Some(1.0), Some(0.0), None, None, None, None, None]);
    }
}
