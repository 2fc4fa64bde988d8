//! What commands print: aligned tables for people, one JSON object a line for programs.

use std::fmt::Display;
use std::io::{self, Write};

use cgwarden_common::model::{Printable, Sample};
use clap::ValueEnum;
use serde::Serialize;

pub use super::table::{Column, table, table_without_blanks};

pub const ABSENT: &str = "-";

const TEXT_WIDTH: usize = 78;

/// Prints a line of results. Unlike `println!`, it does not panic on a closed pipe.
pub fn line(text: impl Display) -> io::Result<()> {
    writeln!(io::stdout().lock(), "{text}")
}

/// Prints a line that is not part of the results.
pub fn remark(text: impl Display) {
    // There is nowhere left to report a failure to.
    let _ = writeln!(io::stderr().lock(), "{text}");
}

pub fn warn(text: impl Display) {
    remark(format_args!("warning: {text}"));
}

pub fn json_lines<T: Serialize>(objects: impl IntoIterator<Item = T>) -> io::Result<()> {
    let mut out = io::BufWriter::new(io::stdout().lock());
    for object in objects {
        serde_json::to_writer(&mut out, &object)?;
        out.write_all(b"\n")?;
    }
    out.flush()
}

/// Whether the user has not asked for `NO_COLOR`.
pub fn allows_colour() -> bool {
    std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

pub fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

/// Keeps the kind of a failed write, by which a closed pipe is known.
pub fn csv_error(error: csv::Error) -> io::Error {
    let kind = if let csv::ErrorKind::Io(cause) = error.kind() {
        cause.kind()
    } else {
        io::ErrorKind::Other
    };
    io::Error::new(kind, error)
}

/// For a command whose exit status is its answer, which a reader that leaves early must not change.
pub fn even_if_unread(printed: io::Result<()>) -> io::Result<()> {
    printed.or_else(
        |error| if error.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error) },
    )
}

/// A cell for a reading that may be absent.
pub fn cell(value: Option<impl Display>) -> String {
    value.map_or_else(|| ABSENT.to_owned(), |value| value.to_string())
}

/// A cell for one of a few choices, as it is typed.
pub fn word(choice: &impl ValueEnum) -> String {
    cell(choice.to_possible_value().as_ref().map(|value| value.get_name()))
}

/// A cell for a cgroup's name, which is absent unless it says more than the end of the path.
pub fn name(sample: &Sample) -> String {
    let name = sample.identity.as_ref().map(|identity| identity.name.as_str());
    cell(
        name.filter(|name| sample.cgroup.name().is_none_or(|last| last != *name))
            .map(Printable::from),
    )
}

/// The later lines are indented as far as `lead` is long.
pub fn wrap(lead: &str, text: &str) -> String {
    let indent = " ".repeat(lead.len());
    let options =
        textwrap::Options::new(TEXT_WIDTH).initial_indent(lead).subsequent_indent(&indent);
    textwrap::fill(
        text,
        options.break_words(false).word_splitter(textwrap::WordSplitter::NoHyphenation),
    )
}
