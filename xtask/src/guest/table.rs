//! The guests, and which tests run on which.

use crate::architecture::Architecture;
use crate::setup::{Kernel, RootDisk};

const CLOUD: &str = "linux-image-cloud-amd64";
const BOOKWORM: &[&str] = &["bookworm", "bookworm-security"];

const LINUX_5_10: Kernel = amd64("5.10", &["bullseye"], CLOUD);
const LINUX_6_1: Kernel = amd64("6.1", BOOKWORM, CLOUD);
const LINUX_6_12: Kernel = amd64("6.12", BOOKWORM, "linux-image-6.12-cloud-amd64");
const NEWEST: Kernel = amd64("newest", &["trixie-backports"], CLOUD);
const REAL_TIME: Kernel = amd64("rt", &["trixie"], "linux-image-rt-amd64");
const ARM64: Kernel = arm64("arm64", "linux-image-cloud-arm64");
const ARM64_16K: Kernel = arm64("arm64-16k", "linux-image-arm64-16k");

const fn amd64(
    name: &'static str,
    suites: &'static [&'static str],
    meta_package: &'static str,
) -> Kernel {
    Kernel { name, suites, meta_package, architecture: Architecture::Amd64 }
}

const fn arm64(name: &'static str, meta_package: &'static str) -> Kernel {
    Kernel { architecture: Architecture::Arm64, ..amd64(name, &["trixie"], meta_package) }
}

/// What runs on the kernels that are out of the ordinary.
const ACCOUNTING_AND_RESCUE: &[&str] = &["rig", "accounting", "rescue"];

/// Every guest, with the prefixes of the tests that it runs without `--full`.
pub const GUESTS: &[Guest] = &[
    Guest::new("6.12", LINUX_6_12, "v2", &[""]),
    Guest::new("v1", LINUX_6_1, "v1", &["rig::", "accounting::", "limits::"]),
    Guest::new("hybrid", LINUX_5_10, "hybrid", &["rig::", "accounting::"]),
    Guest::new("5.10", LINUX_5_10, "v2", &["rig::", "accounting::"]),
    Guest::new("6.1", LINUX_6_1, "v2", &["rig::", "accounting::"]),
    Guest::new("newest", NEWEST, "v2", &["rig::", "accounting::"]),
    Guest { possible_cpus: 255, ..Guest::new("many-cpus", LINUX_6_12, "v2", &[]) },
    Guest::new("arm64", ARM64, "v2", &[]).only(ACCOUNTING_AND_RESCUE),
    Guest::new("arm64-16k", ARM64_16K, "v2", &[]).only(ACCOUNTING_AND_RESCUE),
    Guest::new("rt", REAL_TIME, "v2", &[]).only(ACCOUNTING_AND_RESCUE),
    Guest {
        options: "lockdown=confidentiality",
        ..Guest::new("lockdown", LINUX_6_12, "v2", &["lockdown::"]).only(&["lockdown"])
    },
    Guest {
        options: "nohz_full=1",
        ..Guest::new("nohz-full", LINUX_6_12, "v2", &[]).only(&["nohz_full"])
    },
    Guest::new("systemd", LINUX_6_12, "v2", &["systemd::"]).on(RootDisk::Systemd, &["systemd"]),
    Guest::new("systemd-v1", LINUX_6_1, "hybrid", &[]).on(RootDisk::Systemd, &["systemd"]),
    Guest::new("programs", LINUX_6_12, "v2", &["programs::redis", "programs::nginx"])
        .on(RootDisk::Programs, &["programs"]),
    Guest::new("engines", LINUX_6_12, "v2", &["engines::"]).on(RootDisk::Programs, &["engines"]),
    Guest::new("engines-v1", LINUX_6_1, "hybrid", &[]).on(RootDisk::Programs, &["engines"]),
];

/// A test inside a module with one of these names applies only to the guests beside it.
const SCOPES: &[(&str, &[&str])] = &[
    ("v2", &["5.10", "6.1", "6.12", "newest", "arm64", "arm64-16k", "rt"]),
    ("v1", &["v1", "hybrid"]),
    ("pure_v1", &["v1"]),
    ("hybrid", &["hybrid"]),
    ("linux_5_10", &["5.10", "hybrid"]),
    ("since_6_1", &["6.1", "6.12", "newest", "v1", "arm64", "arm64-16k", "rt"]),
    ("since_6_12", &["6.12", "newest", "arm64", "arm64-16k", "rt"]),
    ("newest", &["newest"]),
    ("many_cpus", &["many-cpus"]),
    ("lockdown", &["lockdown"]),
    ("nohz_full", &["nohz-full"]),
    ("systemd", &["systemd", "systemd-v1"]),
    ("programs", &["programs"]),
    ("engines", &["engines", "engines-v1"]),
    ("unified", &["systemd", "engines"]),
];

/// The guest that runs every scenario, and is used when none is named.
pub const MAIN: &Guest = &GUESTS[0];

/// A kernel with a cgroup layout.
#[derive(Debug)]
pub struct Guest {
    /// What `--guest` calls it.
    pub name: &'static str,
    /// What it boots.
    pub kernel: Kernel,
    /// The cgroup layout that its init mounts.
    pub layout: &'static str,
    /// Two are present. The kernel keeps its per-CPU data for all that could be plugged in.
    pub possible_cpus: u32,
    /// With one it boots Debian with systemd.
    pub root: Option<RootDisk>,
    /// For the kernel's command line.
    pub options: &'static str,
    /// With any, it runs only the tests in a module of one of these names.
    subjects: &'static [&'static str],
    usual_tests: &'static [&'static str],
}

impl Guest {
    const fn new(
        name: &'static str,
        kernel: Kernel,
        layout: &'static str,
        usual_tests: &'static [&'static str],
    ) -> Self {
        Self {
            name,
            kernel,
            layout,
            possible_cpus: 2,
            root: None,
            options: "",
            subjects: &[],
            usual_tests,
        }
    }

    const fn only(self, subjects: &'static [&'static str]) -> Self {
        Self { subjects, ..self }
    }

    const fn on(self, root: RootDisk, subjects: &'static [&'static str]) -> Self {
        Self { root: Some(root), subjects, ..self }
    }

    /// Whether it lists any test to run without `--full`.
    pub fn is_usual(&self) -> bool {
        !self.usual_tests.is_empty()
    }

    /// The guest called `name`.
    pub fn named(name: &str) -> Result<&'static Self, String> {
        GUESTS.iter().find(|guest| guest.name == name).ok_or_else(|| {
            let names: Vec<_> = GUESTS.iter().map(|guest| guest.name).collect();
            format!("the guests are {}", names.join(", "))
        })
    }

    /// Whether every module around `test` admits this guest.
    pub fn can_run(&self, test: &str) -> bool {
        let inside = |scope| test.rsplit("::").skip(1).any(|module| module == scope);
        (self.subjects.is_empty() || self.subjects.iter().copied().any(inside))
            && SCOPES.iter().all(|&(scope, guests)| !inside(scope) || guests.contains(&self.name))
    }

    /// Whether this guest runs `test` without `--full`. What the main guest cannot run always runs
    /// on those that can, so no test is left out; one with subjects runs only what it lists.
    pub fn usually_runs(&self, test: &str) -> bool {
        let listed = self.usual_tests.iter().any(|prefix| test.starts_with(prefix));
        self.can_run(test) && (listed || self.subjects.is_empty() && !MAIN.can_run(test))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn usual_guests(test: &str) -> Vec<&'static str> {
        GUESTS.iter().filter(|guest| guest.usually_runs(test)).map(|guest| guest.name).collect()
    }

    #[test]
    fn an_unlisted_subject_runs_on_the_main_guest() {
        assert_eq!(usual_guests("errors::no_root"), ["6.12"]);
    }

    #[test]
    fn a_test_that_the_main_guest_cannot_run_runs_wherever_it_can() {
        assert_eq!(usual_guests("diff::linux_5_10::fifo"), ["hybrid", "5.10"]);
    }

    #[test]
    fn the_guests_with_systemd_have_tests_of_their_own() {
        assert_eq!(usual_guests("systemd::reload"), ["systemd"]);
        assert!(!Guest::named("systemd").unwrap().can_run("limits::reload"));
    }

    #[test]
    fn nested_scopes_narrow_each_other() {
        assert_eq!(usual_guests("diff::v2::linux_5_10::fifo"), ["5.10"]);
    }

    #[test]
    fn a_function_named_like_a_scope_is_not_one() {
        assert_eq!(usual_guests("errors::v1"), ["6.12"]);
    }

    #[test]
    fn scopes_name_real_guests() {
        for name in SCOPES.iter().flat_map(|(_, guests)| *guests) {
            Guest::named(name).unwrap();
        }
    }
}
