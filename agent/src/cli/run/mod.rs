//! `cgwarden run`.

mod ending;
mod finish;
mod launch;
mod supervise;
pub mod tether;

use std::ffi::OsString;
use std::io::ErrorKind;
use std::process::{self, Command, ExitCode};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use cgwarden_common::model::{CgroupPath, Printable, Resources};

use self::ending::Ending;
use self::finish::finish;
use self::launch::launch;
use self::supervise::Timeout;
use super::flags::{Globals, Measuring};
use super::session::Session;
use super::sizing::{Sizing, require_accepted};
use super::{output, values};
use crate::api::{Client, request_entry};
use crate::config::parse_span;
use crate::control::{Autoscale, Launch, Name};
use crate::kernel::cgroupfs::Entry;
use crate::kernel::signals::Relay;
use crate::kernel::user::User;
use crate::policy::relative::{self, Bound};
use crate::policy::workload::Workload;

/// So much of a command line always fits in a request.
const MAX_WORDS: usize = 128;
const MAX_WORD_CHARS: usize = 1_024;

/// The status of `timeout`.
const TIMED_OUT: u8 = 124;

/// The statuses of `env` for its own failure, and for a command that cannot be run or found.
pub const FAILED: u8 = 125;
const CANNOT_EXECUTE: u8 = 126;
const NOT_FOUND: u8 = 127;

/// Run a command in a new container, and account for it
///
/// Exits as the command did, or with 124 when its time ran out, 125 when cgwarden fails, 126 when the command cannot be
/// executed, and 127 when it is not found. The summary goes to standard error.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  cgwarden run --name build --set cpu=2,memory=1Gi -- make -j8
  cgwarden run --profile small --queue etl -- ./job
  cgwarden run --set memory=64Mi --autoscale memory=512Mi -- ./job
  cgwarden run --name backup --user backup --timeout 2h --tied -- ./backup")]
pub struct Args {
    /// The container's name [default: run-PID]
    #[arg(long)]
    name: Option<Name>,
    #[command(flatten)]
    sizing: Sizing,
    #[command(flatten)]
    measuring: Measuring,
    /// Move the limits as needed, up to these ceilings, as in cpu=2,memory=4Gi or memory=4x
    #[arg(long, value_name = "AMOUNTS", value_parser = values::amounts::<Bound>)]
    autoscale: Option<Resources<Bound>>,
    /// The floors for that [default: the first limits]
    #[arg(long, value_name = "AMOUNTS", requires = "autoscale", value_parser = values::amounts::<Bound>)]
    autoscale_min: Option<Resources<Bound>>,
    /// How long slack must go unused before it is given back [default: 10m]
    #[arg(long, value_name = "TIME", requires = "autoscale", value_parser = values::duration)]
    autoscale_window: Option<Duration>,
    /// Keep the memory limit at its ceiling from the start, which holds for any burst that has room
    #[arg(long, requires = "autoscale")]
    autoscale_open: bool,
    /// Run the command as this user, with that user's groups
    #[arg(long)]
    user: Option<String>,
    /// End the job after this long, with SIGTERM to all its processes
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    timeout: Option<Duration>,
    /// How long they then get before SIGKILL
    #[arg(long, value_name = "TIME", default_value = "10s", requires = "timeout", value_parser = parse_span)]
    grace: Duration,
    /// Kill the job if this process dies, as when its service is stopped
    #[arg(long)]
    tied: bool,
    /// Fail if there is no room, in place of waiting in the queue
    #[arg(long)]
    no_wait: bool,
    /// Say what would be made, and run nothing
    #[arg(long)]
    dry_run: bool,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub async fn run(args: Args, globals: &Globals) -> ExitCode {
    let status = contain(args, globals).await.unwrap_or_else(|error| {
        output::remark(format_args!("cgwarden: {error:#}"));
        FAILED
    });
    status.into()
}

async fn contain(args: Args, globals: &Globals) -> Result<u8> {
    let measuring = Some(&args.measuring).filter(|_| !args.dry_run);
    let session = Session::controlling(globals, measuring).await?;
    ensure!(!(session.is_member() && args.tied), "only root may give --tied");
    let user = args.user.as_deref().map(User::look_up).transpose()?;
    let launcher = process::id();
    let is_named = args.name.is_some();
    let name: Name = args.name.map_or_else(|| Workload::unnamed_run(launcher).parse(), Ok)?;
    let prefix = session.rights.as_ref().and_then(|it| it.prefix.as_deref()).filter(|_| is_named);
    let name = prefix
        .filter(|it| !name.to_string().starts_with(it))
        .map_or(Ok(name.clone()), |it| format!("{it}{name}").parse())?;
    let cgroup = name.cgroup(session.hierarchies.subtree());
    // A daemon of an earlier release would refuse the fields that describe a job.
    let records_jobs = session.rights.is_some();
    let request = Launch {
        name,
        size: args.sizing.request(),
        autoscale: args.autoscale.map(|max| {
            let [(min, relative_min), (max, relative_max)] =
                [args.autoscale_min.unwrap_or_default(), max]
                    .map(|bounds| relative::split(bounds.iter().map(|(of, bound)| (of, bound.0))));
            let window_ns = args.autoscale_window.map(Into::into);
            Autoscale { min, max, relative_min, relative_max, window_ns, open: args.autoscale_open }
        }),
        launcher,
        wait: !args.no_wait,
        resume: false,
        command: args
            .command
            .iter()
            .filter(|_| records_jobs)
            .take(MAX_WORDS)
            .map(|it| format!("{:.MAX_WORD_CHARS$}", it.to_string_lossy()))
            .collect(),
        user: user.as_ref().filter(|_| records_jobs).map(|it| it.name().to_owned()),
        dry_run: args.dry_run,
    };
    let decision = launch(&session.client, &cgroup, request).await?;
    require_accepted(&decision, args.dry_run)?;
    if let Some(warning) = &decision.warning {
        output::remark(format_args!("cgwarden: warning: {warning}"));
    }
    if args.dry_run {
        report(&decision, globals)?;
        return Ok(0);
    }

    // From here on there is something to clear away, so no signal may end this process.
    let relay = Relay::install().context("cannot catch signals")?;
    let cgroup = &decision.cgroup;
    let timeout = args.timeout.map(|after| Timeout { after, grace: args.grace });
    let job = Job { words: &args.command, user, timeout, is_tied: args.tied };
    let outcome = execute(job, &session, cgroup, &relay).await;
    let status = outcome.as_ref().map_or(FAILED, Outcome::status);
    let summary = finish(
        &session,
        (cgroup, records_jobs.then_some(status)),
        globals,
        &args.measuring,
        &relay,
    )
    .await;
    let summary = summary.inspect_err(|error| {
        output::remark(format_args!("cgwarden: cannot finish {cgroup}: {error:#}"));
    });
    if let (Outcome::Ended { pid, status, timed_out }, Ok(summary)) = (outcome?, summary) {
        report(&Ending::new(pid, status, timed_out, summary), globals)?;
    }
    Ok(status)
}

enum Outcome {
    NotStarted(u8),
    Ended { pid: u32, status: process::ExitStatus, timed_out: bool },
}

impl Outcome {
    fn status(&self) -> u8 {
        match *self {
            Self::NotStarted(status) => status,
            Self::Ended { timed_out: true, .. } => TIMED_OUT,
            Self::Ended { status, .. } => ending::shell_status(status),
        }
    }
}

struct Job<'a> {
    words: &'a [OsString],
    user: Option<User>,
    timeout: Option<Timeout>,
    is_tied: bool,
}

async fn execute(
    Job { words, user, timeout, is_tied }: Job<'_>,
    session: &Session,
    cgroup: &CgroupPath,
    relay: &Relay,
) -> Result<Outcome> {
    let (program, arguments) = words.split_first().context("no command is given")?;
    let mut command = Command::new(program);
    let entry = match (&session.client, command.args(arguments)) {
        (Client::Daemon(socket), command) if session.is_member() => {
            Entry::by(cgroup, command, request_entry(socket.clone(), cgroup))
        }
        (_, command) => session.hierarchies.enter(cgroup, command),
    }?;
    if let Some(user) = user {
        user.assume(&mut command);
    }
    let tether = is_tied.then(|| tether::tie(&session.hierarchies, cgroup)).transpose()?;
    let mut child = match tokio::process::Command::from(command).spawn() {
        Ok(child) => child,
        Err(error) => {
            let error = entry.blame(error)?;
            let program = Printable(program.as_encoded_bytes());
            output::remark(format_args!("cgwarden: cannot run {program} in {cgroup}: {error}"));
            let missing = error.kind() == ErrorKind::NotFound;
            return Ok(Outcome::NotStarted(if missing { NOT_FOUND } else { CANNOT_EXECUTE }));
        }
    };
    let pid = child.id().context("the command has no process id")?;
    relay.forward_to(Some(pid));
    let ended = supervise::wait(&mut child, (session, cgroup), timeout).await;
    relay.forward_to(None);
    // What is left is counted as it is cleared away.
    if let Some(mut tether) = tether {
        _ = tether.kill().and_then(|()| tether.wait());
    }
    let (status, timed_out) = ended?;
    Ok(Outcome::Ended { pid, status, timed_out })
}

/// Standard output is the command's, so `run` speaks on standard error.
fn report(what: &(impl std::fmt::Display + serde::Serialize), globals: &Globals) -> Result<()> {
    output::remark(if globals.json {
        serde_json::to_string(what)?
    } else {
        format!("cgwarden: {what}")
    });
    Ok(())
}
