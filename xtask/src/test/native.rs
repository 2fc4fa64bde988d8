//! Runs tests on this machine, as root, one after another: those that need real parallelism, and
//! those that drive a Kubernetes cluster.

use std::env;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use super::{ONE_TEST, Options, Tally, fixtures};
use crate::cluster::Cluster;
use crate::setup::{self, KUBERNETES, OLDER_KUBERNETES};
use crate::workspace::{Binaries, as_root};

const MARK: &str = "CGWARDEN_TEST_NATIVE=1";

/// A test's deadline covers booting the node and installing the chart.
const CLUSTER_DEADLINE: &str = "15m";
const FULL_CLUSTER_DEADLINE: &str = "40m";

/// The kubelet's cgroup drivers. Without `--full` only the first is used.
pub const DRIVERS: [&str; 2] = ["systemd", "cgroupfs"];

/// The module whose tests get a cluster of the older release.
const OLDER: &str = "older::";

/// Runs each of `tests` in a process of its own.
pub fn run(tests: &[String], binaries: &Binaries, options: &Options, tally: &Tally) -> Result<()> {
    let tools = fixtures::prometheus(tests)?.map(|dir| format!("{}:", dir.display()));
    if tools.is_some() {
        setup::require("openssl", &["openssl"])?;
    }
    let (programs, tools) = (binaries.search_path()?, tools.unwrap_or_default());
    let path = format!("PATH={programs}:{tools}{}", env::var("PATH")?);
    let jars =
        format!("CGWARDEN_YARN_JARS={}", fixtures::yarn(tests)?.unwrap_or_default().display());
    for test in tests {
        let mut command = as_root(&[MARK, options.setting(), &path, &jars], "timeout");
        command.arg(options.deadline().as_secs().to_string()).arg(binaries.get("native")?);
        tally.record(
            &format!("[native] {test}"),
            Some(Instant::now()),
            one(command, test, options),
        );
    }
    Ok(())
}

/// Runs `tests` in the cluster that the user keeps up, or else in a new one for each cgroup driver.
pub fn in_cluster(
    tests: &[String],
    binaries: &Binaries,
    options: &Options,
    tally: &Tally,
) -> Result<()> {
    let run_in = |cluster: Cluster, label: &str, tests: &[&String]| {
        cluster.offer_images(binaries)?;
        for test in tests {
            let mut command = cluster.enter(&[MARK, options.setting()], binaries)?;
            command
                .args([
                    "timeout",
                    if options.full { FULL_CLUSTER_DEADLINE } else { CLUSTER_DEADLINE },
                ])
                .arg(binaries.get("kubernetes")?);
            let started = Some(Instant::now());
            tally.record(&format!("[{label}] {test}"), started, one(command, test, options));
        }
        anyhow::Ok(())
    };
    let (older, usual): (Vec<_>, Vec<_>) = tests.iter().partition(|it| it.starts_with(OLDER));
    let drivers = match &options.driver {
        Some(driver) => &[driver.as_str()],
        None if options.full => &DRIVERS[..],
        None => &DRIVERS[..1],
    };
    let mut clusters = Vec::from_iter(drivers.iter().map(|driver| (KUBERNETES, *driver, &usual)));
    if let Some(folder) = env::var_os("CGWARDEN_CLUSTER") {
        clusters.clear();
        run_in(Cluster(folder.into()), "kubernetes", &usual)?;
    }
    clusters.push((OLDER_KUBERNETES, "systemd", &older));
    for (release, driver, tests) in clusters.into_iter().filter(|it| !it.2.is_empty()) {
        let (cluster, _running) = Cluster::start(release, driver)?;
        run_in(cluster, &format!("kubernetes {release}, {driver}"), tests)?;
    }
    Ok(())
}

fn one(mut suite: Command, test: &str, options: &Options) -> Result<()> {
    let output = suite.args(ONE_TEST).arg(test).output().context("cannot become root")?;
    let printed = [output.stdout, output.stderr].concat();
    let printed = String::from_utf8_lossy(&printed);
    ensure!(output.status.success(), "{printed}\n{}", output.status);
    if options.nocapture {
        print!("{printed}");
    }
    Ok(())
}
