//! Sizing a systemd unit by setting its properties, and seeing the kernel's files follow.

mod bus;
mod changes;
mod drop_ins;
mod properties;
mod reloads;

use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use cgwarden_common::model::{CgroupPath, Limits, Resource, Size};
use serde::{Deserialize, Serialize};

pub use self::bus::BusError;
use self::bus::Connector;
use self::changes::Changes;
use super::{CPU_STEP, Failure, Owner, Shrink, checks};
use crate::control::{Capabilities, Manner, Terms};
use crate::kernel::cgroupfs::{Control, Hierarchies, Version};
use crate::policy::Refusal;

/// How long systemd gets to answer where the caller sets no deadline.
const CALL_TIMEOUT: Duration = Duration::from_secs(10);

/// The kinds of unit that have a cgroup.
const UNIT_SUFFIXES: [&str; 6] = [".slice", ".service", ".scope", ".socket", ".mount", ".swap"];

#[derive(Clone, Default)]
pub struct Systemd {
    is_running: bool,
    connector: Connector,
}

#[derive(Serialize, Deserialize)]
pub struct UnitChanges {
    /// Absent if the unit has the size already.
    unit: Option<Changes>,
    #[serde(skip)]
    terms: Terms,
}

impl Systemd {
    /// Makes the test that sd_booted(3) does.
    pub fn detect() -> Self {
        Self { is_running: Path::new("/run/systemd/system").is_dir(), ..Self::default() }
    }

    pub fn follow(&self) -> io::Result<()> {
        if self.is_running { reloads::follow(self.connector.clone()) } else { Ok(()) }
    }
}

impl Owner for Systemd {
    type Changes = UnitChanges;

    /// Units are at the top or inside other units, so `/cgwarden/backup.service` is none. What else
    /// lies below a unit has been delegated, and systemd leaves it alone.
    fn owns(&self, cgroup: &CgroupPath) -> bool {
        let is_among_units = |parent: CgroupPath| {
            parent.is_root() || parent.ancestors().any(|above| is_named_like_a_unit(&above))
        };
        self.is_running
            && is_named_like_a_unit(cgroup)
            && cgroup.parent().is_some_and(is_among_units)
    }

    /// A brake on a slice would hold back units whose watchdogs are not known.
    fn capabilities(&self, all: &Hierarchies, cgroup: &CgroupPath) -> Capabilities {
        let brake = all.can_brake() && cgroup.as_path().extension().is_some_and(|it| it != "slice");
        Capabilities { brake, cpu_step: Some(CPU_STEP), ..Capabilities::default() }
    }

    fn plan(
        &self,
        all: &Hierarchies,
        cgroup: &CgroupPath,
        size: &Size,
        manner: Manner,
    ) -> Result<(UnitChanges, Limits), Failure> {
        let size = &super::rounded(size);
        // Setting a property enables its controller.
        let controls = checks::controls(all, cgroup, size, Control::prospective)?;
        if controls.iter().any(|(of, it)| *of == Resource::Swap && it.version == Version::V1) {
            return Err(Refusal::NoSwapLimit.into());
        }
        let (unit, terms) = Changes::plan(&self.connector, cgroup, &controls, size, manner)?;
        Ok((UnitChanges { unit, terms }, checks::check(all, cgroup, &controls, size)?))
    }

    fn terms(&self, changes: &UnitChanges) -> Terms {
        changes.terms
    }

    fn apply(
        &self,
        _: &Hierarchies,
        _: &CgroupPath,
        changes: &UnitChanges,
        shrink: Option<&Shrink>,
        deadline: Instant,
    ) -> Result<(), Failure> {
        changes.unit.as_ref().map_or(Ok(()), |unit| unit.apply(&self.connector, shrink, deadline))
    }

    fn undo(&self, changes: &UnitChanges) -> Result<(), Failure> {
        Ok(changes.unit.as_ref().map_or(Ok(()), |it| it.undo(&self.connector))?)
    }

    fn is_complete(&self, changes: &UnitChanges) -> bool {
        changes.unit.as_ref().is_some_and(|it| it.are_complete(&self.connector))
    }
}

fn call_deadline() -> Instant {
    Instant::now() + CALL_TIMEOUT
}

fn is_named_like_a_unit(cgroup: &CgroupPath) -> bool {
    let path = cgroup.as_path().as_os_str().as_encoded_bytes();
    UNIT_SUFFIXES.iter().any(|suffix| path.ends_with(suffix.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_tells_whether_it_is_a_unit() {
        for (path, is_running, is_unit) in [
            ("/system.slice/nginx.service", true, true),
            ("/system.slice/nginx.service", false, false),
            ("/system.slice/batch.service/job", true, false),
            ("/system.slice", true, true),
            ("/cgwarden/backup.service", true, false),
            ("/cgwarden/job", true, false),
        ] {
            assert_eq!(
                Systemd { is_running, ..Systemd::default() }.owns(&path.parse().unwrap()),
                is_unit,
                "{path}"
            );
        }
    }
}
