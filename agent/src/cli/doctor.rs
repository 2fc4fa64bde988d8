//! `cgwarden doctor`.

use anyhow::Result;
use serde::Serialize;

use super::Status;
use super::flags::Globals;
use super::output::Column::Text;
use super::output::{self};
use crate::api::{Client, ClientError};
use crate::calculator::{Accounting, Calculator, Ebpf, crossover};
use crate::kernel::cgroupfs::{Controller, Hierarchies, ROOT_ID, Version};
use crate::kernel::{host, load, processes};

/// Show what this kernel offers, what is missing, and how to mend it
#[derive(clap::Args)]
#[command(after_help = "Examples:
  cgwarden doctor
  cgwarden doctor --json")]
pub struct Args {}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Finding {
    Ok,
    /// Something works less well than it could.
    Note,
    /// Accounting through eBPF cannot work, or the daemon does not answer or control.
    Fail,
}

#[derive(Serialize)]
struct Check {
    check: &'static str,
    status: Finding,
    detail: String,
}

fn check(check: &'static str, status: Finding, detail: impl ToString) -> Check {
    Check { check, status, detail: detail.to_string() }
}

fn either(name: &'static str, holds: bool, if_so: &str, if_not: &str) -> Check {
    if holds { check(name, Finding::Ok, if_so) } else { check(name, Finding::Note, if_not) }
}

pub async fn run(Args {}: Args, globals: &Globals) -> Result<Status> {
    let mut checks = vec![check("kernel", Finding::Ok, host::kernel_release())];
    match Hierarchies::discover(&globals.scope()) {
        Ok(hierarchies) => {
            checks.extend(cgroups(&hierarchies));
            // A configuration with mistakes is for `config check` to explain.
            let config = globals.load_config().unwrap_or_default();
            let accounting =
                Accounting { interval: config.accounting.interval, ..Accounting::default() };
            checks.extend(
                ebpf(&hierarchies, &accounting)
                    .unwrap_or_else(|error| vec![check("ebpf", Finding::Fail, error)]),
            );
        }
        Err(error) => checks.push(check("cgroups", Finding::Fail, error)),
    }
    checks.push(either(
        "processes",
        processes::sees_all_processes(),
        "all are visible",
        "this pid namespace hides some from procfs. Use the host's (hostPID, --pid=host)",
    ));
    checks.push(daemon(globals).await);

    if globals.json {
        output::even_if_unread(output::json_lines(&checks))?;
    } else {
        let rows = checks.iter().map(|found| {
            let status = match found.status {
                Finding::Ok => "ok",
                Finding::Note => "note",
                Finding::Fail => "FAIL",
            };
            [found.check.to_owned(), status.to_owned(), found.detail.clone()]
        });
        output::even_if_unread(output::table(
            [Text("CHECK"), Text("STATUS"), Text("DETAIL")],
            rows,
        ))?;
    }
    Ok(if checks.iter().any(|found| found.status == Finding::Fail) {
        Status::No
    } else {
        Status::Yes
    })
}

fn cgroups(hierarchies: &Hierarchies) -> Vec<Check> {
    let has = |version| hierarchies.all().iter().any(|hierarchy| hierarchy.version == version);
    let layout = match (has(Version::V1), has(Version::V2)) {
        (true, true) => "hybrid",
        (true, false) => "v1",
        (false, _) => "v2",
    };
    let root = cgwarden_common::model::CgroupPath::root();
    let sees_root =
        hierarchies.accounted().iter().all(|hierarchy| hierarchy.dir(&root).id() == Some(ROOT_ID));
    let hidden = format!(
        "{layout}, but only a subtree is mounted. Bind-mount the host's /sys/fs/cgroup to see all"
    );
    let mut checks = vec![either("cgroups", sees_root, layout, &hidden)];
    let controllers = [
        (
            "cpu time",
            Controller::CpuAcct,
            "CPU time is not counted. Mount cgroup2, or v1's cpuacct",
        ),
        (
            "cpu limits",
            Controller::Cpu,
            "no cpu controller, so no CPU limits. It needs CONFIG_CFS_BANDWIDTH",
        ),
        (
            "memory",
            Controller::Memory,
            "no memory controller. Boot without cgroup_disable=memory, and mount it",
        ),
    ];
    checks.extend(controllers.map(
        |(name, controller, missing)| match hierarchies.with(controller) {
            Some(found) => {
                check(name, Finding::Ok, format!("{} at {}", found.version, found.mount.display()))
            }
            None => check(name, Finding::Note, missing),
        },
    ));
    checks
}

/// Loads the programs and sweeps once, since only that proves that they work.
fn ebpf(hierarchies: &Hierarchies, accounting: &Accounting) -> Result<Vec<Check>> {
    let mut calculator = Ebpf::load(hierarchies, accounting)?;
    let (pass, features) = (calculator.pass()?, calculator.features());
    host::allow_many_files()?;
    let crossover = crossover::switch_rate(&mut calculator, hierarchies, accounting)?;
    let checks = [
        check(
            "ebpf",
            Finding::Ok,
            format!("the programs load, and found {} cgroups", pass.observations.len()),
        ),
        either(
            "real-time tasks",
            host::traces_real_time(),
            "counted",
            "before Linux 5.16 the CPU time of SCHED_FIFO, SCHED_RR and SCHED_DEADLINE tasks is not traced. The hybrid calculator reads it from the files",
        ),
        either(
            "reclaim events",
            features.reclaim_names_memcg,
            "name the cgroup that is reclaimed from",
            "name the cgroup of the task that reclaims, which may be a descendant. Newer kernels do better",
        ),
        either(
            "memcg tracepoints",
            features.memcg_tracepoints,
            "present",
            "absent, so the split into anon and file comes from memory.stat. Newer kernels have them",
        ),
    ];
    Ok(checks.into_iter().chain(load::switch_rate().map(|rate| cost(rate, crossover))).collect())
}

fn cost(switches: u64, crossover: u64) -> Check {
    let rates = format!(
        "{switches} context switches a second since boot, and with these cgroups polling wins from \
         about {crossover}"
    );
    either(
        "cost",
        switches < crossover,
        &format!("eBPF is cheaper than polling: {rates}"),
        &format!("`--calculator cgroupfs` is cheaper, but misses short jobs and spikes: {rates}"),
    )
}

async fn daemon(globals: &Globals) -> Check {
    let about = match Client::daemon(&globals.socket).await {
        Ok(Some(client)) => client.about().await,
        Ok(None) => return check("daemon", Finding::Ok, "not running; commands work without one"),
        Err(error) => Err(error),
    };
    match about {
        Ok(about) if !about.problems.is_empty() => {
            check("daemon", Finding::Fail, about.problems.join("; "))
        }
        Ok(about) if about.dry_run => {
            check("daemon", Finding::Note, "it runs with --dry-run, and so enforces nothing")
        }
        Ok(about) => check(
            "daemon",
            Finding::Ok,
            format!("version {}, calculator {}", about.version, about.calculator),
        ),
        Err(silent @ ClientError::Silent(_)) => check("daemon", Finding::Fail, silent),
        Err(error) => check("daemon", Finding::Note, error),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn polling_is_advised_from_the_crossover_on() {
        let [below, above] = [999, 1_000].map(|switches| cost(switches, 1_000));
        assert!(below.status == Finding::Ok && below.detail.starts_with("eBPF is cheaper"));
        assert!(above.status == Finding::Note && above.detail.contains("--calculator cgroupfs"));
    }
}
