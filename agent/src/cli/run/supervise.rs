//! Waiting for a command, which may overstay its time or leave its container.

use std::future::pending;
use std::io;
use std::path::Path;
use std::process::ExitStatus;
use std::time::Duration;

use cgwarden_common::model::{CgroupPath, Nanos, Printable};
use tokio::process::Child;
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use crate::cli::output;
use crate::cli::session::Session;
use crate::runtime::Kill;

/// How often the command's cgroup is looked at, at first and at last.
const FIRST_LOOK: Duration = Duration::from_millis(20);
const LOOK_INTERVAL: Duration = Duration::from_secs(1);

pub struct Timeout {
    pub after: Duration,
    pub grace: Duration,
}

/// Also says whether its time ran out.
pub async fn wait(
    child: &mut Child,
    (session, cgroup): (&Session, &CgroupPath),
    timeout: Option<Timeout>,
) -> io::Result<(ExitStatus, bool)> {
    let pid = child.id();
    let expiry = async {
        let Some(timeout) = timeout else { return pending().await };
        sleep(timeout.after).await;
        timeout.grace
    };
    let grace = tokio::select! {
        status = child.wait() => return Ok((status?, false)),
        grace = expiry => grace,
        never = warn_if_it_leaves(pid, cgroup) => never,
    };
    let (all, cgroup) = (session.hierarchies.clone(), cgroup.clone());
    let rest = Kill { cgroup: cgroup.clone(), grace_ns: Nanos(0), dry_run: false };
    let end = move || all.require(&cgroup).ok().map(|id| all.terminate(&cgroup, id, grace));
    // A member may signal their processes, but not write to the file that kills them all.
    if let Some(Err(error)) = spawn_blocking(end).await?
        && (!session.is_member() || session.client.kill(&rest).await.is_err())
    {
        output::remark(format_args!("cgwarden: {error}"));
    }
    // It may have left the container.
    _ = child.start_kill();
    Ok((child.wait().await?, true))
}

async fn warn_if_it_leaves<T>(pid: Option<u32>, cgroup: &CgroupPath) -> T {
    let elsewhere = || {
        let process = procfs::process::Process::new(pid?.cast_signed()).ok()?;
        let found = process.cgroups().ok()?.0.into_iter().filter(|it| {
            it.controllers.is_empty() || it.controllers.iter().any(|it| it == "memory")
        });
        // On v1 one that is ending shows as in the root.
        let mut paths = found.map(|it| it.pathname).filter(|it| it != "/");
        paths.next().filter(|it| !Path::new(it).starts_with(cgroup.as_path()))
    };
    let mut pause = FIRST_LOOK;
    let other = loop {
        sleep(pause).await;
        if let Some(other) = elsewhere() {
            break other;
        }
        pause = (pause + pause / 8).min(LOOK_INTERVAL);
    };
    output::remark(format_args!(
        "cgwarden: warning: the command has left {cgroup} for {}, where it is neither limited nor \
         counted. `su` and `sudo` do that through PAM: use --user instead",
        Printable::from(&*other)
    ));
    pending().await
}
