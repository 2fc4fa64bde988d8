//! `cgwarden recommend`.

mod print;
mod prometheus;
mod snippet;

use std::fs::File;
use std::io::BufReader;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use cgwarden_common::model::{Bytes, Printable};
use serde::Serialize;

use self::prometheus::Prometheus;
use self::snippet::Format;
use super::flags::Globals;
use super::names::{self, Called};
use super::{Status, output, past};
use crate::answers::history::Selection;
use crate::config::series;
use crate::policy::advice::{self, Advice, History};
use crate::policy::workload::Workload;

/// Say what requests and limits each workload should have
///
/// It changes nothing. With a name, it gives the evidence and what to paste.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  cgwarden recommend
  cgwarden recommend postgresql --as rule
  cgwarden recommend shop --prometheus https://prometheus.example.com --token-file token
  cgwarden recommend --series web.csv")]
pub struct Args {
    /// Workloads, their containers, or a namespace [default: all]
    #[arg(value_name = "NAME")]
    names: Vec<Called>,
    /// What to print for pasting [default: what suits each workload's owner]
    #[arg(long = "as", ignore_case = true, value_name = "FORMAT")]
    format: Option<Format>,
    /// Read this CSV, with the columns seconds, cpu_millicores and memory_bytes, in place of the recording
    #[arg(long, value_name = "FILE", conflicts_with_all = ["names", "url"])]
    series: Option<PathBuf>,
    #[command(flatten)]
    prometheus: Prometheus,
}

#[derive(Serialize)]
struct WithSnippet<'a> {
    #[serde(flatten)]
    advice: &'a Advice,
    snippet: String,
}

pub async fn run(args: Args, globals: &Globals) -> Result<Status> {
    let all = advise(&args, globals).await?;
    if globals.json {
        output::json_lines(
            all.iter()
                .map(|advice| WithSnippet { advice, snippet: snippet::of(advice, args.format) }),
        )?;
    } else if all.is_empty() {
        output::remark("no workload has been recorded yet");
    } else if args.format.is_some()
        || args.series.is_some()
        || !args.names.is_empty() && all.len() <= print::MAX_IN_FULL
    {
        all.iter()
            .enumerate()
            .try_for_each(|(place, it)| print::in_full(it, args.format, place == 0))?;
    } else {
        print::table(&all)?;
    }
    Ok(Status::Yes)
}

async fn advise(args: &Args, globals: &Globals) -> Result<Vec<Advice>> {
    if let Some(path) = &args.series {
        let workload = Workload::of_file(&path.file_stem().unwrap_or_default().to_string_lossy());
        return Ok(Vec::from_iter(read_series(path)?.advise(workload)));
    }
    let mut selection = Selection::default();
    for name in &args.names {
        match name {
            Called::Name(name) => selection.names.push(name.clone()),
            path => {
                selection.cgroups.extend(names::living(globals, std::slice::from_ref(path)).await?)
            }
        }
    }
    let Some(histories) = args.prometheus.histories().await? else {
        if args.names.is_empty() {
            selection.cgroups.extend(globals.subtree.clone());
        }
        return past::ask(globals, async |client| client.recommend(&selection).await).await;
    };
    let Selection { names, cgroups } = selection;
    if let Some(path) = cgroups.first() {
        bail!("Prometheus knows workloads by their names, and {path} is a path");
    }
    if let Some(name) = names.iter().find(|name| !histories.keys().any(|it| it.is_meant_by(name))) {
        bail!("Prometheus has no workload called {}", Printable::from(&**name));
    }
    let wanted = histories
        .into_iter()
        .filter(|(it, _)| names.is_empty() || names.iter().any(|name| it.is_meant_by(name)));
    let mut all = Vec::from_iter(wanted.filter_map(|(workload, history)| history.advise(workload)));
    advice::sort(&mut all);
    Ok(all)
}

fn read_series(path: &Path) -> Result<History> {
    let read = || {
        let file = File::open(path)?;
        ensure!(
            file.metadata()?.len() <= series::MAX_BYTES,
            "it is larger than {}",
            Bytes(series::MAX_BYTES)
        );
        Ok(series::parse(BufReader::new(file))?)
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}
