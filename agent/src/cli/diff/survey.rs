//! Gathers the readings that explain each cgroup's memory.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use cgwarden_common::model::CgroupPath;

use super::compare::wait;
use crate::calculator::witness::Roster;
use crate::diff::{MemoryGap, Report, Rest, Survey};
use crate::kernel::cgroupfs::{Controller, Hierarchies};
use crate::kernel::charges::{Batching, Charges};
use crate::kernel::footprint::Surveyor;

/// The kernel brings its memory statistics up to date this often.
const STATISTICS_PERIOD: Duration = Duration::from_secs(2);

/// The gap of each cgroup that has the memory controller and is still there.
pub async fn gaps(
    hierarchies: &Hierarchies,
    reports: &[Report],
    walks_all: bool,
) -> Result<BTreeMap<CgroupPath, MemoryGap>> {
    let batching = Batching::of_host();
    let first = survey(hierarchies, reports.iter(), walks_all);
    let mut gaps: BTreeMap<_, _> = first
        .iter()
        .map(|(cgroup, survey)| (cgroup.clone(), MemoryGap::new(survey, batching)))
        .collect();

    let suspects: BTreeMap<_, _> =
        gaps.extract_if(.., |_, gap| gap.verdict == Rest::Unexplained).collect();
    if !suspects.is_empty() {
        wait("checking memory", STATISTICS_PERIOD).await?;
        let suspects = reports.iter().filter(|report| suspects.contains_key(&report.cgroup));
        for (cgroup, second) in survey(hierarchies, suspects, walks_all) {
            let gap = MemoryGap::confirm(&first[&cgroup], &second, batching);
            gaps.insert(cgroup, gap);
        }
    }
    Ok(gaps)
}

/// Reads each process once, however many of the cgroups it is within.
fn survey<'a>(
    hierarchies: &Hierarchies,
    reports: impl Iterator<Item = &'a Report>,
    walks_all: bool,
) -> BTreeMap<CgroupPath, Survey> {
    let Some(hierarchy) = hierarchies.with(Controller::Memory) else { return BTreeMap::new() };
    let opened: Vec<_> = reports
        .filter_map(|report| Some((report, Charges::read(hierarchy, &report.cgroup)?)))
        .collect();
    let (mut roster, mut surveyor) = (Roster::new(hierarchies), Surveyor::new(walks_all));
    let mut footprints = BTreeMap::new();
    let surveys = opened.into_iter().filter_map(|(Report { cgroup, cgroup_id, .. }, before)| {
        let members = roster.processes(cgroup, Controller::Memory)?;
        let processes: Vec<_> = members
            .by_id
            .keys()
            .filter_map(|&id| *footprints.entry(id).or_insert_with(|| surveyor.footprint(id.pid)))
            .collect();
        let survey = Survey {
            before,
            after: Charges::read(hierarchy, cgroup)?,
            partial: members.partial || processes.len() < members.by_id.len(),
            processes,
            descendants: hierarchy.walk(cgroup).iter().skip(1).count() as u64,
        };
        let is_the_same = hierarchies.require(cgroup).is_ok_and(|id| id == *cgroup_id);
        is_the_same.then(|| (cgroup.clone(), survey))
    });
    surveys.collect()
}
