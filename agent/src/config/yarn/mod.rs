//! Turning YARN's files into a configuration.
//!
//! What YARN itself would refuse is a mistake, and stops the import. What it accepts but has no
//! counterpart here, or changes on the way, becomes a note.

mod allocations;
mod capacity;
mod profiles;
mod properties;
mod queues;
mod render;
mod report;
mod shares;
mod source;
mod types;
mod units;

use std::io;
use std::path::PathBuf;

use self::properties::Properties;
use self::queues::Scheduler;
pub use self::report::Remark;
use self::report::Report;
use self::source::{Document, Source};
use self::types::Types;
use super::Config;

#[derive(Debug, Default, serde::Serialize)]
pub struct Import {
    /// The configuration, unless there are mistakes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub toml: Option<String>,
    pub notes: Vec<Remark>,
    pub mistakes: Vec<Remark>,
}

#[derive(Debug, thiserror::Error)]
pub enum ImportError {
    #[error("cannot read {}: {cause}", path.display())]
    Read { path: PathBuf, cause: io::Error },
    #[error("{} holds none of {}. Name the files instead", .0.display(), source::NAMES.join(", "))]
    EmptyFolder(PathBuf),
}

/// Imports files, and those in folders that have YARN's names. A later one overrides an earlier.
pub fn import(paths: &[PathBuf]) -> Result<Import, ImportError> {
    let report = Report::default();
    let sources = Source::gather(paths, &report)?;
    let toml = convert(&sources, &report);
    let (notes, mistakes) = report.finish();
    Ok(match toml.filter(|_| mistakes.is_empty()) {
        Some(toml) => Import { toml: Some(render::header(&notes) + &toml), notes, mistakes },
        None => Import { mistakes, ..Import::default() },
    })
}

fn convert(sources: &[Source], report: &Report) -> Option<String> {
    let documents: Vec<_> = sources.iter().map(|source| Some((source, source.parse()?))).collect();
    let documents: Vec<_> = documents.into_iter().collect::<Option<_>>()?;

    let mut properties = Properties::default();
    let (mut profile_files, mut allocation_files) = (Vec::new(), Vec::new());
    for (source, document) in &documents {
        match document {
            Document::Properties(xml) => properties.add(source.root(xml)),
            Document::Allocations(xml) => allocation_files.push(source.root(xml)),
            Document::Profiles(members) => profile_files.push((*source, members)),
        }
    }
    let scheduler = Scheduler::selected(&mut properties, !allocation_files.is_empty());
    let mut types = Types::read(&mut properties, scheduler, report);
    let profiles = profiles::read(&profile_files, &mut properties, &mut types);
    if scheduler != Scheduler::Fair {
        for file in allocation_files.drain(..) {
            file.place().leave_out("the fair scheduler's queues, as YARN uses another scheduler");
        }
    }
    let queues = if scheduler == Scheduler::Capacity {
        capacity::read(&mut properties, &types)
    } else {
        capacity::leave_out(&mut properties);
        allocations::read(&allocation_files, &types)
    };
    properties.note_the_rest(report);

    let toml = render::tables(&types, &profiles, &queues);
    if !report.has_mistakes() {
        for mistake in Config::parse(&toml).err().into_iter().flatten() {
            report.nowhere().refuse(mistake.message);
        }
    }
    Some(toml)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_increment(scheduler: &str) -> Import {
        let properties = [
            ("yarn.resourcemanager.scheduler.class", scheduler),
            ("yarn.scheduler.minimum-allocation-mb", "512"),
            ("yarn.scheduler.increment-allocation-mb", "256"),
        ]
        .map(|(name, value)| format!("<property name='{name}' value='{value}'/>"));
        let file = tempfile::NamedTempFile::new().unwrap();
        let xml = format!("<configuration>{}</configuration>", properties.concat());
        std::fs::write(&file, xml).unwrap();
        import(&[file.path().to_owned()]).unwrap()
    }

    #[test]
    fn only_the_fair_scheduler_rounds_to_the_increment() {
        for (scheduler, step, is_left_out) in
            [("FairScheduler", "256Mi", false), ("CapacityScheduler", "512Mi", true)]
        {
            let toml = with_increment(scheduler).toml.unwrap();
            assert!(toml.contains(&format!("step = \"{step}\"")), "{toml}");
            assert_eq!(toml.contains("the increment of memory-mb"), is_left_out, "{toml}");
        }
    }
}
