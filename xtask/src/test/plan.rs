//! Decides which tests run where, from the command line and the table of guests.

use std::slice;

use anyhow::{Result, ensure};

use super::{Options, fixtures};
use crate::guest::{GUESTS, Guest};

/// The tests of Kubernetes that vary a behaviour which another covers. Each takes a minute or more.
const ONLY_IN_FULL: [&str; 8] = [
    "bounds::a_leak_on_a_full_",
    "bounds::a_rescue_leaves_",
    "bursts::a_guaranteed_",
    "bursts::one_survives_",
    "older::",
    "programs::",
    "surroundings::",
    "walkthrough::",
];

/// Where a test can run.
#[derive(Clone, Copy)]
pub enum Place {
    /// On this machine.
    Native,
    /// On this machine, against a cluster whose node is a guest.
    Kubernetes,
    /// In a guest.
    Guest(&'static Guest),
}

impl Place {
    /// The place that `--guest` calls `name`.
    pub fn named(name: &str) -> Result<Self, String> {
        match name {
            "native" => Ok(Self::Native),
            "kubernetes" => Ok(Self::Kubernetes),
            _ => Guest::named(name).map(Self::Guest),
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Native => "native",
            Self::Kubernetes => "kubernetes",
            Self::Guest(guest) => guest.name,
        }
    }
}

/// The tests that one guest runs.
pub type Share = (&'static Guest, Vec<String>);

/// The tests to run.
pub struct Plan {
    /// Those for this machine.
    pub native: Vec<String>,
    /// Those for a Kubernetes cluster.
    pub kubernetes: Vec<String>,
    /// Those for each guest that has any.
    pub guests: Vec<Share>,
}

impl Plan {
    /// Fails if nothing is selected, or if some test could run nowhere.
    pub fn new(options: &Options, suites: [&[String]; 3]) -> Result<Self> {
        let [guest_tests, native_tests, kubernetes_tests] = suites;
        let first_able = |test: &str| GUESTS.iter().find(|guest| guest.can_run(test));
        for test in guest_tests {
            ensure!(first_able(test).is_some(), "the modules around {test} exclude every guest");
        }

        let Options { full, places, filters, kernel, .. } = options;
        let wanted = |name| places.is_empty() || places.iter().any(|place| place.name() == name);
        let matching = |tests: &[String]| -> Vec<String> {
            let matches = |test: &&String| filters.iter().any(|filter| test.contains(filter));
            tests.iter().filter(|test| filters.is_empty() || matches(test)).cloned().collect()
        };
        let runs = |guest: &Guest, test: &str| {
            if places.is_empty() && kernel.is_some() {
                guest.name == crate::guest::MAIN.name && guest.can_run(test)
            } else if *full {
                guest.can_run(test)
            } else if filters.is_empty() {
                guest.usually_runs(test)
            } else if places.is_empty() {
                first_able(test).is_some_and(|first| first.name == guest.name)
            } else {
                guest.can_run(test)
            }
        };

        let mut guests = Vec::new();
        for guest in GUESTS.iter().filter(|guest| wanted(guest.name)) {
            let mut tests = matching(guest_tests);
            tests.retain(|test| runs(guest, test));
            if !full && filters.is_empty() {
                tests.retain(|test| !fixtures::need_release(slice::from_ref(test)));
            }
            if !tests.is_empty() {
                guests.push((guest, tests));
            }
        }
        let [native, mut kubernetes] = [("native", native_tests), ("kubernetes", kubernetes_tests)]
            .map(|(name, tests)| {
                matching(if wanted(name) && kernel.is_none() { tests } else { &[] })
            });
        if !full && filters.is_empty() {
            kubernetes.retain(|test| !ONLY_IN_FULL.iter().any(|it| test.starts_with(it)));
        }
        let selected = guests.len() + native.len() + kubernetes.len();
        ensure!(selected > 0, "no test matches on the chosen guests");
        Ok(Self { native, kubernetes, guests })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The places that get a test, out of `errors::no_root`, `limits::v1::swap` and a native one.
    fn places(filter: &str, guests: &[&str], full: bool) -> Result<Vec<&'static str>> {
        let options = Options {
            full,
            filters: vec![filter.to_owned()],
            places: guests.iter().map(|name| Place::named(name).unwrap()).collect(),
            ..Options::default()
        };
        let tests = ["errors::no_root", "limits::v1::swap"].map(String::from);
        let plan = Plan::new(&options, [&tests, &["races".to_owned()], &[]])?;
        let guests = plan.guests.iter().map(|(guest, _)| guest.name);
        Ok(guests.chain(plan.native.first().map(|_| "native")).collect())
    }

    #[test]
    fn a_filter_alone_runs_each_test_in_one_place() {
        assert_eq!(places("no_root", &[], false).unwrap(), ["6.12"]);
        assert_eq!(places("swap", &[], false).unwrap(), ["v1"]);
        assert_eq!(places("races", &[], false).unwrap(), ["native"]);
    }

    #[test]
    fn a_named_guest_runs_a_test_outside_its_usual_share() {
        assert_eq!(places("no_root", &["5.10"], false).unwrap(), ["5.10"]);
    }

    #[test]
    fn a_full_run_goes_everywhere_a_test_applies() {
        assert_eq!(places("swap", &[], true).unwrap(), ["v1", "hybrid"]);
    }

    #[test]
    fn a_test_of_the_last_release_runs_only_in_a_full_run_or_by_name() {
        let tests = ["errors::no_root", "released::upgrade"].map(String::from);
        let is_run = |options| {
            let plan = Plan::new(&options, [&tests, &[], &[]]).unwrap();
            plan.guests.iter().any(|(_, share)| share.contains(&tests[1]))
        };
        assert!(!is_run(Options::default()));
        assert!(is_run(Options { full: true, ..Options::default() }));
        assert!(is_run(Options { filters: vec!["upgrade".into()], ..Options::default() }));
    }

    #[test]
    fn selecting_nothing_is_an_error() {
        assert!(places("swap", &["6.12"], false).is_err());
    }

    #[test]
    fn a_test_that_no_guest_can_run_is_an_error() {
        let tests = ["fine", "limits::v1::v2::never"].map(String::from);
        assert!(Plan::new(&Options::default(), [&tests, &[], &[]]).is_err());
    }
}
