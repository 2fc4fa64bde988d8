//! `cargo xtask test`: the lints, the unit tests, the native tests and the guests.

mod bench;
mod checks;
mod fixtures;
mod guests;
mod native;
mod plan;
mod tally;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;
use std::{env, thread};

use anyhow::Result;

pub use self::bench::Bench;
use self::plan::{Place, Plan};
use self::tally::Tally;
use crate::architecture::Architecture::Amd64;
use crate::workspace::Binaries;
use crate::{dist, setup};

/// The name of the modules that hold benchmarks, which are not tests. Each suite has one, and a
/// simulation has its own beside the policy that it runs.
const BENCH: &str = "bench::";

/// Which tests to run.
#[derive(clap::Args, Default)]
pub struct Options {
    /// Run only the lints and the unit tests, which need no root, guest or tool
    #[arg(long, conflicts_with_all = ["full", "places", "kernel", "deb", "filters"])]
    quick: bool,
    /// Run every test on every guest that it applies to, with more repetitions
    #[arg(long)]
    full: bool,
    /// Run only on this guest, or `native` or `kubernetes` for those suites
    #[arg(long = "guest", value_name = "NAME", value_parser = Place::named)]
    places: Vec<Place>,
    /// Start the usual Kubernetes cluster with only this cgroup driver
    #[arg(long, value_parser = native::DRIVERS, conflicts_with = "quick")]
    driver: Option<String>,
    /// A kernel image to boot in place of the guest's own
    #[arg(long, value_name = "FILE")]
    kernel: Option<PathBuf>,
    /// A Debian package to test in place of one made of the binary under test
    #[arg(long, value_name = "FILE")]
    deb: Option<PathBuf>,
    /// Show what the tests print, even if they pass
    #[arg(long)]
    nocapture: bool,
    /// Run only the guest and native tests whose names contain one of these
    #[arg(value_name = "FILTER")]
    filters: Vec<String>,
    #[arg(skip)]
    soak: Option<Soak>,
    /// A cgwarden to test in place of the one that is built for it.
    #[arg(skip)]
    binary: Option<PathBuf>,
}

/// How to soak.
#[derive(clap::Args, Clone, Copy)]
pub struct Soak {
    /// For how long
    #[arg(long, default_value_t = 20)]
    minutes: u16,
    /// Decides what is done to the guest. The order in which that happens still varies
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

impl Soak {
    fn seconds(self) -> u64 {
        60 * u64::from(self.minutes)
    }
}

impl Options {
    /// Whether the user picked tests or machines, and so wants no lints or unit tests.
    fn is_narrowed(&self) -> bool {
        !self.filters.is_empty() || !self.places.is_empty() || self.kernel.is_some()
    }

    /// How long one test may take.
    fn deadline(&self) -> Duration {
        Duration::from_secs(
            if self.full { 2_400 } else { 240 } + self.soak.map_or(0, Soak::seconds),
        )
    }

    /// The environment of a test, as `NAME=value`.
    fn setting(&self) -> &'static str {
        if self.full { "CGWARDEN_TEST_EFFORT=full" } else { "CGWARDEN_TEST_EFFORT=usual" }
    }
}

/// The arguments that make a test binary run the one test named next, even an ignored one.
const ONE_TEST: [&str; 4] = ["--include-ignored", "--nocapture", "--quiet", "--exact"];

/// Runs what `options` select, and closes with the count.
pub fn run(options: &Options) -> Result<ExitCode> {
    let tally = Tally::default();
    if options.quick {
        checks::quick(options, &tally);
        return Ok(tally.close());
    }
    if !options.is_narrowed() {
        checks::tests(options, &tally);
    }
    if let Err(error) = on_real_kernels(options, &tally) {
        tally.record("guest and native tests", None, Err(error));
    }
    Ok(tally.close())
}

/// Runs the soak tests for longer than usual, on a release build.
pub fn soak(soak: Soak) -> Result<ExitCode> {
    let guests = ["6.12", "engines"].map(Place::named);
    run(&Options {
        full: true,
        nocapture: true,
        places: guests.into_iter().collect::<Result<_, _>>().map_err(anyhow::Error::msg)?,
        filters: vec!["soak::".to_owned()],
        binary: Some(dist::static_binary(Amd64)?),
        soak: Some(soak),
        ..<_>::default()
    })
}

fn on_real_kernels(options: &Options, tally: &Tally) -> Result<()> {
    let mut binaries = Binaries::all()?;
    if let Some(binary) = &options.binary {
        binaries.replace_agent(binary.clone())?;
    }
    let tests = |suite| {
        binaries
            .tests_in(suite)
            .map(|all| Vec::from_iter(all.into_iter().filter(|name| !name.starts_with(BENCH))))
    };
    let mut plan =
        Plan::new(options, [&tests("guest")?, &tests("native")?, &tests("kubernetes")?])?;
    if !plan.kubernetes.is_empty() && !setup::has_kubernetes()? && env::var_os("CI").is_none() {
        let count = plan.kubernetes.drain(..).count();
        tally.leave_out(format!("{count} tests of Kubernetes. {}", setup::GET_MICROMAMBA));
    }
    if plan.guests.iter().any(|(_, tests)| fixtures::need_release(tests)) {
        // That build takes the place of this one in the target folder, so this one is put back.
        let release = setup::release();
        Binaries::all()?;
        release?;
    }
    native::run(&plan.native, &binaries, options, tally)?;
    // The cluster takes a guest's place: with less than a CPU, its node does little but keep house.
    let cluster = || {
        if !plan.kubernetes.is_empty()
            && let Err(error) = native::in_cluster(&plan.kubernetes, &binaries, options, tally)
        {
            tally.record("Kubernetes tests", None, Err(error));
        }
    };
    thread::scope(|scope| {
        // Guests often wait, and the lints fill the gaps.
        if !options.is_narrowed() {
            scope.spawn(|| checks::lints(tally));
        }
        guests::run(&plan.guests, &binaries, options, tally, cluster)
    })
}
