//! The command line: a file for each command.

mod asking;
mod completions;
mod config;
mod containers;
mod daemon;
mod diff;
mod doctor;
mod events;
#[cfg(test)]
mod examples;
mod extender;
mod flags;
mod headroom;
mod history;
mod kill;
mod kubectl;
mod labels;
mod logging;
mod manual;
mod names;
mod output;
mod past;
mod pause;
mod place;
mod queues;
mod recommend;
mod release;
mod resize;
mod run;
mod series;
mod session;
mod sizing;
mod stat;
mod table;
mod top;
mod unload;
mod usage;
mod values;
mod why;

use std::process::ExitCode;

use clap::{Arg, CommandFactory, FromArgMatches, Parser, Subcommand};

use self::flags::Globals;
use self::logging::Logging;
use crate::runtime::guardian;

/// Account, check, limit and resize cgroups through eBPF.
#[derive(Parser)]
#[command(name = "cgwarden", version, max_term_width = 100)]
#[command(after_help = "Examples:
  cgwarden doctor
  cgwarden top
  cgwarden stat /system.slice
  cgwarden why postgresql
  cgwarden run --name build --set cpu=2,memory=1Gi -- make
  cgwarden help resize")]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    globals: Globals,
    #[command(flatten)]
    logging: Logging,
}

#[derive(Subcommand)]
enum Command {
    Doctor(doctor::Args),
    Top(top::Args),
    Stat(stat::Args),
    Diff(diff::Args),
    Why(why::Args),
    Recommend(recommend::Args),
    Usage(usage::Args),
    Series(series::Args),
    History(history::Args),
    Events(events::Args),
    Daemon(daemon::Args),
    Run(run::Args),
    Kill(kill::Args),
    Resize(resize::Args),
    Release(release::Args),
    Containers(containers::Args),
    Queues(queues::Args),
    Headroom(headroom::Args),
    Place(place::Args),
    Extender(extender::Args),
    /// Stop all control on this node, until `resume`
    #[command(after_help = "Examples:
  cgwarden pause")]
    Pause,
    /// Let control go on after a `pause`
    #[command(after_help = "Examples:
  cgwarden resume")]
    Resume,
    Unload(unload::Args),
    Config(config::Args),
    Completions(completions::Args),
    #[command(hide = true)]
    Manual(manual::Args),
    #[command(name = guardian::COMMAND, hide = true)]
    Guardian,
    #[command(name = run::tether::COMMAND, hide = true)]
    Tether(run::tether::Args),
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
    if kubectl::is_called() {
        return kubectl::main();
    }
    let Cli { command, globals, logging } = match parse() {
        Ok(cli) => cli,
        Err(error) => return reject(&error),
    };
    logging.start(&command);

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let asks_others =
        matches!(command, Command::Place(_) | Command::Extender(_) | Command::Recommend(_));
    let outcome = runtime.map_err(Into::into).and_then(|runtime| {
        let outcome = runtime.block_on(command.run(&globals));
        if asks_others {
            // A name lookup or a credential plugin that hangs must not outlast the deadline.
            runtime.shutdown_background();
        }
        outcome
    });
    match outcome {
        Ok(code) => code,
        Err(error) if output::is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            logging.report_fatal(&error);
            Status::Unable.into()
        }
    }
}

impl Command {
    async fn run(self, globals: &Globals) -> anyhow::Result<ExitCode> {
        Ok(match self {
            Self::Doctor(args) => doctor::run(args, globals).await?.into(),
            Self::Top(args) => top::run(args, globals).await?.into(),
            Self::Stat(args) => stat::run(args, globals).await?.into(),
            Self::Diff(args) => diff::run(args, globals).await?.into(),
            Self::Why(args) => why::run(args, globals).await?.into(),
            Self::Recommend(args) => recommend::run(args, globals).await?.into(),
            Self::Usage(args) => usage::run(args, globals).await?.into(),
            Self::Series(args) => series::run(args, globals).await?.into(),
            Self::History(args) => history::run(args, globals).await?.into(),
            Self::Events(args) => events::run(args, globals).await?.into(),
            Self::Daemon(args) => daemon::run(args, globals).await?.into(),
            Self::Run(args) => run::run(args, globals).await,
            Self::Resize(args) => resize::run(args, globals).await?.into(),
            Self::Release(args) => release::run(args, globals).await?.into(),
            Self::Kill(args) => kill::run(args, globals).await?.into(),
            Self::Tether(args) => run::tether::hold(&args).map(|()| Status::Yes)?.into(),
            Self::Containers(args) => containers::run(args, globals).await?.into(),
            Self::Queues(args) => queues::run(args, globals).await?.into(),
            Self::Headroom(args) => headroom::run(args, globals).await?.into(),
            Self::Place(args) => place::run(args, globals).await?.into(),
            Self::Extender(args) => extender::run(args, globals).await?.into(),
            Self::Pause => pause::run(true, globals).await?.into(),
            Self::Resume => pause::run(false, globals).await?.into(),
            Self::Unload(args) => unload::run(&args, globals)?.into(),
            Self::Guardian => guardian::keep_watch().map(|()| Status::Yes)?.into(),
            Self::Config(args) => config::run(args, globals)?.into(),
            Self::Completions(args) => completions::run(&args)?.into(),
            Self::Manual(args) => manual::run(&args)?.into(),
        })
    }
}

/// An empty variable counts as unset, since templates and `Environment=NAME=` leave such.
fn parse() -> Result<Cli, clap::Error> {
    let unless_empty = |arg: Arg| match arg.get_env().and_then(std::env::var_os) {
        Some(value) if value.is_empty() => arg.env(None),
        _ => arg,
    };
    let cli = Cli::command().mut_args(unless_empty).mut_subcommands(|it| it.mut_args(unless_empty));
    Cli::from_arg_matches(&cli.try_get_matches()?)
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
