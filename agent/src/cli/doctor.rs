//! `cgwarden doctor`.

use std::time::Duration;

use anyhow::Result;
use cgwarden_common::model::{Health, Hook, Printable};
use serde::Serialize;

use super::Status;
use super::flags::Globals;
use super::output::Column::Text;
use super::output::{self};
use crate::api::{Client, ClientError};
use crate::calculator::{Accounting, Calculator, CpuTime, Ebpf, Governor};
use crate::kernel::cgroupfs::{Controller, Hierarchies, ROOT_ID, Version};
use crate::kernel::meminfo::Meminfo;
use crate::kernel::{host, processes};
use crate::runtime::About;
use crate::words;

const MEASURING_TIME: Duration = Duration::from_millis(500);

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
    let (daemon, health) = daemon(globals).await;
    match Hierarchies::discover(&globals.scope()) {
        Ok(hierarchies) => {
            checks.extend(cgroups(&hierarchies));
            // A configuration with mistakes is for `config check` to explain.
            let config = globals.load_config().unwrap_or_default();
            let Accounting { interval, hook_budget, .. } = config.accounting;
            let accounting = Accounting { interval, hook_budget, ..Accounting::default() };
            checks.extend(
                ebpf(&hierarchies, &accounting, health.as_ref().and_then(|it| it.hook))
                    .unwrap_or_else(|error| without_ebpf(&hierarchies, &error)),
            );
        }
        Err(error) => checks.push(check("cgroups", Finding::Fail, error)),
    }
    checks.extend(caveats());
    checks.push(either(
        "processes",
        processes::sees_all_processes(),
        "all are visible",
        "this pid namespace hides some from procfs. Use the host's (hostPID, --pid=host)",
    ));
    checks.extend(health.and_then(|it| it.unpinned).map(|why| check("pins", Finding::Note, why)));
    checks.push(daemon);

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

/// What this node has that changes a promise.
fn caveats() -> impl Iterator<Item = Check> {
    let swap = Meminfo::read().filter(|it| it.has_swap).map(|_| {
        "on, so a container at its memory limit swaps and slows down before it is killed. Size it \
         with swap=0 to prevent that"
            .to_owned()
    });
    let sched_ext = host::sched_ext().map(|name| {
        format!(
            "{} schedules the tasks, so CPU limits and weights hold only if it implements them. Stop \
             it where they must",
            Printable::from(&*name)
        )
    });
    let nohz_full = host::tickless_cpus().map(|list| {
        format!(
            "a task that runs alone on CPU {list} has a tick only once a second, so its CPU time lags \
             as much, and short peaks of its memory can be missed. Keep its container open if it bursts"
        )
    });
    let all = [("swap", swap), ("sched_ext", sched_ext), ("nohz_full", nohz_full)];
    all.into_iter().filter_map(|(name, detail)| Some(check(name, Finding::Note, detail?)))
}

fn without_ebpf(hierarchies: &Hierarchies, error: &anyhow::Error) -> Vec<Check> {
    let rescues = if hierarchies.can_brake() {
        "start from memory.events, which needs a brake"
    } else {
        "wait for the next pass"
    };
    let rest = format!(
        "the cgroup files are polled, so what lives for less than a pass has no record, a kill has no \
         victim's name, and rescues {rescues}"
    );
    vec![check("ebpf", Finding::Fail, error), check("without ebpf", Finding::Note, rest)]
}

/// Loads the programs and sweeps, since only that proves that they work. Unless a daemon has a word on the
/// hook's cost, that is measured for a moment.
fn ebpf(
    hierarchies: &Hierarchies,
    accounting: &Accounting,
    of_daemon: Option<Hook>,
) -> Result<Vec<Check>> {
    let mut calculator = Ebpf::load(hierarchies, accounting, CpuTime::HookAndTotals, None)?;
    let (mut pass, features) = (calculator.pass()?, calculator.features());
    let mut governor = Governor::new(accounting.hook_budget, accounting.interval);
    let of_daemon = of_daemon.filter(|it| it.cost.is_some());
    if of_daemon.is_none() {
        governor.start(&mut calculator)?;
        for wait in [Duration::ZERO, MEASURING_TIME] {
            std::thread::sleep(wait);
            pass = calculator.pass()?;
            governor.turn(&mut calculator, hierarchies, &pass.observations)?;
        }
    }
    let hook = words::hook(&of_daemon.unwrap_or(governor.state()));
    let checks = [
        check(
            "ebpf",
            Finding::Ok,
            format!("the programs load, and found {} cgroups", pass.observations.len()),
        ),
        either(
            "cost",
            features.totals,
            &hook,
            "the hook stays attached whatever it costs, as this kernel keeps its CPU time in a way that is not known",
        ),
        either(
            "real-time tasks",
            host::traces_real_time() || features.totals,
            if host::traces_real_time() {
                "counted"
            } else {
                "counted, but not by `--calculator ebpf`"
            },
            "before Linux 5.16 the CPU time of SCHED_FIFO, SCHED_RR and SCHED_DEADLINE tasks is not traced",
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
    Ok(checks.into())
}

async fn daemon(globals: &Globals) -> (Check, Option<Health>) {
    let client = match Client::daemon(&globals.socket).await {
        Ok(Some(client)) => client,
        Ok(None) => {
            return (check("daemon", Finding::Ok, "not running; commands work without one"), None);
        }
        Err(error) => return (judge(Err(error)), None),
    };
    let about = client.about().await;
    let snapshot = if about.is_ok() { client.latest().await.ok() } else { None };
    (judge(about), snapshot.map(|it| it.health))
}

fn judge(about: Result<About, ClientError>) -> Check {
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
