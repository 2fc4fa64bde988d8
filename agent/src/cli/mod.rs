//! The command line: a file for each command.

mod config;
mod containers;
mod daemon;
mod diff;
mod doctor;
mod events;
mod history;
mod output;
mod past;
mod pause;
mod queues;
mod resize;
mod run;
mod session;
mod sizing;
mod stat;
mod values;

use std::io::{self, IsTerminal};
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use self::session::Globals;
use crate::controller::guardian;

/// Account, check, limit and resize cgroups through eBPF.
#[derive(Parser)]
#[command(name = "cgwarden", version, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    globals: Globals,
    /// The least severe messages to log: error, warn, info, debug or trace [default: info for the
    /// daemon, else warn]
    #[arg(
        long,
        global = true,
        env = "CGWARDEN_LOG",
        value_name = "LEVEL",
        help_heading = "Global options"
    )]
    log_level: Option<LevelFilter>,
}

#[derive(Subcommand)]
enum Command {
    Doctor(doctor::Args),
    Stat(stat::Args),
    Diff(diff::Args),
    History(history::Args),
    Events(events::Args),
    Daemon(daemon::Args),
    Run(run::Args),
    Resize(resize::Args),
    Containers(containers::Args),
    Queues(queues::Args),
    /// Stop all control on this node, until `resume`
    Pause,
    /// Let control go on after a `pause`
    Resume,
    Config(config::Args),
    #[command(name = guardian::COMMAND, hide = true)]
    Guardian,
}

/// The answer that a command gives through its exit status.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Status {
    Yes = 0,
    No = 1,
    /// It could not run, or compared nothing.
    Unable = 2,
    /// It is accepted, and waits for room.
    Pending = 3,
}

impl From<Status> for ExitCode {
    fn from(status: Status) -> Self {
        Self::from(status as u8)
    }
}

/// Runs the command that this process's arguments name.
pub fn main() -> ExitCode {
    let Cli { command, globals, log_level } = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => return reject(&error),
    };
    let usual_level =
        if matches!(command, Command::Daemon(_)) { LevelFilter::INFO } else { LevelFilter::WARN };
    start_logging(log_level.unwrap_or(usual_level));

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    match runtime.map_err(Into::into).and_then(|runtime| runtime.block_on(command.run(&globals))) {
        Ok(code) => code,
        Err(error) if output::is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            output::remark(format_args!("cgwarden: {error:#}"));
            Status::Unable.into()
        }
    }
}

impl Command {
    async fn run(self, globals: &Globals) -> anyhow::Result<ExitCode> {
        Ok(match self {
            Self::Doctor(args) => doctor::run(args, globals).await?.into(),
            Self::Stat(args) => stat::run(args, globals).await?.into(),
            Self::Diff(args) => diff::run(args, globals).await?.into(),
            Self::History(args) => history::run(args, globals).await?.into(),
            Self::Events(args) => events::run(args, globals).await?.into(),
            Self::Daemon(args) => daemon::run(args, globals).await?.into(),
            Self::Run(args) => run::run(args, globals).await,
            Self::Resize(args) => resize::run(args, globals).await?.into(),
            Self::Containers(args) => containers::run(args, globals).await?.into(),
            Self::Queues(args) => queues::run(args, globals).await?.into(),
            Self::Pause => pause::run(true, globals).await?.into(),
            Self::Resume => pause::run(false, globals).await?.into(),
            Self::Guardian => guardian::keep_watch().map(|()| Status::Yes)?.into(),
            Self::Config(args) => config::run(args, globals)?.into(),
        })
    }
}

/// Prints what the parser has to say. A mistake in `run` must not pass for its command's status.
fn reject(error: &clap::Error) -> ExitCode {
    let partial = Cli::command().ignore_errors(true).try_get_matches();
    if error.use_stderr() && partial.is_ok_and(|found| found.subcommand_name() == Some("run")) {
        // There is nowhere left to report a failure to.
        let _ = error.print();
        return run::FAILED.into();
    }
    error.exit()
}

fn start_logging(level: LevelFilter) {
    // aya warns about kernel features that it probes for and we do not use.
    let libraries = if level >= LevelFilter::DEBUG { level } else { level.min(LevelFilter::ERROR) };
    let filter = Targets::new().with_default(libraries).with_target("cgwarden", level);
    let colour =
        io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|v| v.is_empty());
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(io::stderr)
        .with_ansi(colour)
        .with_target(false);
    tracing_subscriber::registry().with(lines).with(filter).init();
}
