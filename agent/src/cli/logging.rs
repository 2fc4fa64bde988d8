//! The log, which goes to standard error.

use std::io::{self, IsTerminal, Write};

use cgwarden_common::model::Printable;
use tracing::level_filters::LevelFilter;
use tracing::{Level, Metadata};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::debug_fn;
use tracing_subscriber::fmt::{FormatFields, MakeWriter};
use tracing_subscriber::prelude::*;

use super::{Command, output};

#[derive(clap::Args)]
#[command(next_help_heading = "Global options")]
pub struct Logging {
    /// The least severe messages to log: error, warn, info, debug or trace [default: info for the
    /// daemon and the extender, else warn]
    #[arg(long, global = true, env = "CGWARDEN_LOG_LEVEL", value_name = "LEVEL")]
    log_level: Option<LevelFilter>,
    /// How to write the log
    #[arg(long, global = true, env = "CGWARDEN_LOG_FORMAT", value_name = "FORMAT")]
    #[arg(ignore_case = true, value_enum, default_value_t)]
    log_format: Format,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Format {
    #[default]
    Text,
    Json,
}

impl Logging {
    pub(super) fn start(&self, command: &Command) {
        let level = match command {
            Command::Daemon(_) | Command::Extender(_) => {
                self.log_level.unwrap_or(LevelFilter::INFO)
            }
            // Its screen is no place for a log.
            Command::Top(_) if io::stderr().is_terminal() => LevelFilter::OFF,
            _ => self.log_level.unwrap_or(LevelFilter::WARN),
        };
        // aya warns about kernel features that it probes for and we do not use.
        let libraries =
            if level >= LevelFilter::DEBUG { level } else { level.min(LevelFilter::ERROR) };
        let filter = Targets::new().with_default(libraries).with_target("cgwarden", level);
        // kube logs each failed call without saying which. Its callers say that.
        let filter = match level >= LevelFilter::DEBUG {
            true => filter,
            false => filter.with_target("kube_client", LevelFilter::OFF),
        };
        // A command tells its user of its own events.
        let filter = match command {
            Command::Daemon(_) => filter,
            _ if self.log_level.is_some() => filter,
            _ => filter.with_target("cgwarden::event", LevelFilter::OFF),
        };
        let lines = tracing_subscriber::fmt::layer().with_writer(io::stderr).with_target(false);
        let lines = match self.log_format {
            Format::Text if is_journal() => {
                let lines = lines.fmt_fields(fields()).without_time().with_level(false);
                lines.with_ansi(false).with_writer(Journal).boxed()
            }
            Format::Text => {
                let has_colour = io::stderr().is_terminal() && output::allows_colour();
                lines.fmt_fields(fields()).with_ansi(has_colour).boxed()
            }
            Format::Json => lines.json().flatten_event(true).boxed(),
        };
        tracing_subscriber::registry().with(lines).with(filter).init();
    }

    /// Reports the error that ends the command. Whatever parses the log must get this line too.
    pub fn report_fatal(&self, error: &anyhow::Error) {
        match self.log_format {
            Format::Json if tracing::enabled!(Level::ERROR) => {
                tracing::error!("{error:#}");
            }
            _ => output::remark(format_args!("cgwarden: {error:#}")),
        }
    }
}

/// A message has the names that users give their cgroups. It gets no bare quote and no newline, so they
/// cannot pass for a line or for a field, whose value is quoted.
fn fields() -> impl for<'a> FormatFields<'a> {
    debug_fn(|out, field, value| match field.name() {
        "message" => {
            write!(out, "{}", Printable::from(&*format!("{value:?}").replace('"', "\\\"")))
        }
        // These say where in a library the message was made.
        name if name.starts_with("log.") => Ok(()),
        name => write!(out, " {name}={value:?}"),
    })
}

/// Whether standard error goes to systemd's journal, as systemd.exec(5) says to test.
fn is_journal() -> bool {
    let stream = rustix::fs::fstat(io::stderr()).map(|it| format!("{}:{}", it.st_dev, it.st_ino));
    stream.is_ok_and(|it| std::env::var("JOURNAL_STREAM") == Ok(it))
}

/// Standard error, with each message's priority before it. The journal adds the time.
struct Journal;

impl MakeWriter<'_> for Journal {
    type Writer = io::StderrLock<'static>;

    fn make_writer(&self) -> Self::Writer {
        io::stderr().lock()
    }

    fn make_writer_for(&self, message: &Metadata<'_>) -> Self::Writer {
        let priority = match *message.level() {
            Level::ERROR => "<3>",
            Level::WARN => "<4>",
            Level::INFO => "<6>",
            _ => "<7>",
        };
        let mut writer = self.make_writer();
        // There is nowhere left to report a failure to.
        _ = writer.write_all(priority.as_bytes());
        writer
    }
}
