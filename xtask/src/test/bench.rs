//! `cargo xtask bench`: the benchmarks, one at a time so that none disturbs another.

use std::path::{self, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, ensure};

use super::{BENCH, Options, Tally, checks, guests, native};
use crate::architecture::Architecture::Amd64;
use crate::workspace::Binaries;
use crate::{dist, guest};

/// What to measure.
#[derive(clap::Args)]
pub struct Bench {
    /// A cgwarden to measure in place of a release build of this checkout
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
    /// Also replay the traces in this folder: each NAME.csv.gz has rows of series, seconds, millicores and bytes
    #[arg(long, value_name = "DIR")]
    traces: Option<PathBuf>,
    /// Run only the benchmarks whose names contain one of these
    #[arg(value_name = "FILTER")]
    filters: Vec<String>,
}

impl Bench {
    /// Fails if a target is missed.
    pub fn run(self) -> Result<ExitCode> {
        let is_wanted = |name: &String| {
            name.contains(BENCH)
                && (self.traces.is_some() || !name.contains("::traces_"))
                && (self.filters.is_empty() || self.filters.iter().any(|it| name.contains(it)))
        };
        let mut binaries = Binaries::all()?;
        let [native, guest, kubernetes] =
            ["native", "guest", "kubernetes"].map(|suite| binaries.tests_in(suite));
        let [units, on_host, in_guest, in_cluster] =
            [checks::unit_benches()?, native?, guest?, kubernetes?]
                .map(|names| Vec::from_iter(names.into_iter().filter(is_wanted)));
        let of_the_binary = on_host.len() + in_guest.len() + in_cluster.len();
        ensure!(units.len() + of_the_binary > 0, "no benchmark matches");
        if of_the_binary > 0 {
            binaries.replace_agent(match self.binary {
                Some(binary) => path::absolute(binary)?,
                None => dist::static_binary(Amd64)?,
            })?;
        }

        let (tally, traces) = (Tally::default(), self.traces.map(path::absolute).transpose()?);
        let options = Options { full: true, nocapture: true, ..Options::default() };
        for name in &units {
            tally.record(name, None, checks::unit_bench(name, traces.as_deref()));
        }
        native::run(&on_host, &binaries, &options, &tally)?;
        let mut left = in_guest;
        for guest in guest::GUESTS {
            let share = Vec::from_iter(left.extract_if(.., |name| guest.can_run(name)));
            if !share.is_empty() {
                guests::run(&[(guest, share)], &binaries, &options, &tally, || ())?;
            }
        }
        // One cgroup driver is enough.
        native::in_cluster(&in_cluster, &binaries, &Options { full: false, ..options }, &tally)?;
        Ok(tally.close())
    }
}
