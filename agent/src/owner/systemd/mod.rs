//! Sizing a systemd unit by setting its properties, and seeing the kernel's files follow.

mod bus;
mod properties;

use std::path::Path;
use std::time::{Duration, Instant};

use cgwarden_common::model::{CgroupPath, Limits, Resource, Size};
use serde::{Deserialize, Serialize};

pub use self::bus::BusError;
use self::bus::{Bus, Unit};
use self::properties::Assignment;
use super::{Failure, Owner, Shrink, checks};
use crate::control::Capabilities;
use crate::kernel::cgroupfs::{Control, Hierarchies, Setting, Version};
use crate::policy::Refusal;

/// How long systemd gets to answer where the caller sets no deadline.
const CALL_TIMEOUT: Duration = Duration::from_secs(10);
/// How often the files are read while systemd has yet to write them.
const POLL_INTERVAL: Duration = Duration::from_millis(5);

/// The kinds of unit that have a cgroup.
const UNIT_SUFFIXES: [&str; 6] = [".slice", ".service", ".scope", ".socket", ".mount", ".swap"];

pub struct Systemd {
    is_running: bool,
}

#[derive(Serialize, Deserialize)]
pub struct UnitChanges {
    /// Absent if the unit has the size already.
    unit: Option<Changes>,
}

impl Systemd {
    /// Makes the test that sd_booted(3) does.
    pub fn detect() -> Self {
        Self { is_running: Path::new("/run/systemd/system").is_dir() }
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

    fn capabilities(&self, _: &Hierarchies) -> Capabilities {
        Capabilities { cpu_step: Some(properties::CPU_STEP), ..Capabilities::default() }
    }

    fn plan(
        &self,
        all: &Hierarchies,
        cgroup: &CgroupPath,
        size: &Size,
    ) -> Result<(UnitChanges, Limits), Failure> {
        let size = &properties::rounded(size);
        // Setting a property enables its controller.
        let controls = checks::controls(all, cgroup, size, Control::prospective)?;
        if controls.iter().any(|(of, it)| *of == Resource::Swap && it.version == Version::V1) {
            return Err(Refusal::NoSwapLimit.into());
        }
        let unit = Changes::plan(cgroup, &controls, size)?;
        Ok((UnitChanges { unit }, checks::check(all, cgroup, &controls, size)?))
    }

    fn apply(
        &self,
        _: &Hierarchies,
        _: &CgroupPath,
        changes: &UnitChanges,
        shrink: Option<&Shrink>,
        deadline: Instant,
    ) -> Result<(), Failure> {
        changes.unit.as_ref().map_or(Ok(()), |unit| unit.apply(shrink, deadline))
    }

    fn undo(&self, changes: &UnitChanges) -> Result<(), Failure> {
        Ok(changes.unit.as_ref().map_or(Ok(()), Changes::undo)?)
    }

    fn is_complete(&self, changes: &UnitChanges) -> bool {
        changes.unit.as_ref().is_some_and(Changes::are_complete)
    }
}

fn is_named_like_a_unit(cgroup: &CgroupPath) -> bool {
    let path = cgroup.as_path().as_os_str().as_encoded_bytes();
    UNIT_SUFFIXES.iter().any(|suffix| path.ends_with(suffix.as_bytes()))
}

/// The changes to one unit, in the order in which they are made.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Changes {
    unit: Unit,
    changes: Vec<Change>,
}

/// The change of one request or limit.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Change {
    properties: Vec<Property>,
    outcome: Setting,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Property {
    name: String,
    from: u64,
    to: u64,
}

impl Changes {
    /// What it takes to give `size` to the unit at `cgroup`, if it takes anything.
    fn plan(
        cgroup: &CgroupPath,
        controls: &[(Resource, Control)],
        size: &Size,
    ) -> Result<Option<Self>, Failure> {
        let assignments = controls.iter().flat_map(|(resource, control)| {
            let (request, limit) = (size.requests.get(resource), size.limits.get(resource));
            let request = request.and_then(|amount| properties::request(control, resource, amount));
            let high = limit.and_then(|to| properties::high(control, to));
            let limit = limit.map(|to| properties::limit(control, resource, to));
            [request, high, limit].into_iter().flatten()
        });
        let planned = Bus::converse(Instant::now() + CALL_TIMEOUT, async |bus| {
            let Some(unit) = bus.unit_at(cgroup).await? else { return Ok(None) };
            let mut changes = Vec::new();
            for assignment in assignments {
                changes.extend(Change::towards(assignment, bus, &unit).await?);
            }
            Ok(Some(Self { unit, changes }))
        })?;
        let planned = planned.ok_or(Refusal::Systemd)?;
        Ok(Some(planned).filter(|planned| !planned.changes.is_empty()))
    }

    /// Makes the changes. The last, which is the memory limit if any is, waits for the others.
    fn apply(&self, shrink: Option<&Shrink>, deadline: Instant) -> Result<(), Failure> {
        let (others, last) = self.changes.split_at(self.changes.len().saturating_sub(1));
        self.make(others, None, deadline)?;
        self.make(last, shrink, deadline)
    }

    fn make(
        &self,
        changes: &[Change],
        shrink: Option<&Shrink>,
        deadline: Instant,
    ) -> Result<(), Failure> {
        if changes.is_empty() {
            return Ok(());
        }
        let values = Vec::from_iter(properties_of(changes).map(|p| (p.name.as_str(), p.to)));
        Bus::converse(deadline, async |bus| {
            // Only now that the connection is up, so that the reading is as fresh as it can be.
            if let Some(Err(failure)) = shrink.map(|shrink| shrink.make_room(deadline)) {
                return Ok(Err(failure));
            }
            bus.set(&self.unit, &values).await.map(Ok)
        })??;
        // systemd answers before it writes, and only logs a write that fails.
        while let Some(Change { outcome, .. }) = changes.iter().find(|c| !c.outcome.holds()) {
            if Instant::now() > deadline {
                let (path, value) = (outcome.path(), outcome.value.clone());
                return Err(Failure::Unconfirmed { path, value });
            }
            std::thread::sleep(POLL_INTERVAL);
        }
        Ok(())
    }

    /// Whether the last change was made, and so all of them. While systemd cannot be asked, the
    /// file alone decides.
    fn are_complete(&self) -> bool {
        self.changes.last().is_none_or(|last| {
            let is_set = async |bus: &Bus| {
                let set = self.already_set(bus, last.properties.iter()).await?;
                Ok(set.len() == last.properties.len())
            };
            last.outcome.holds()
                && Bus::converse(Instant::now() + CALL_TIMEOUT, is_set).unwrap_or(true)
        })
    }

    /// Puts the old values back, but for those that someone else has changed since.
    fn undo(&self) -> Result<(), BusError> {
        Bus::converse(Instant::now() + CALL_TIMEOUT, async |bus| {
            let set = self.already_set(bus, properties_of(&self.changes)).await?;
            let changed = set.into_iter().filter(|p| p.from != p.to);
            let values = Vec::from_iter(changed.map(|p| (p.name.as_str(), p.from)));
            if let Some((name, _)) = values.first() {
                bus.set(&self.unit, &values).await?;
                // systemd writes the files before it takes another call.
                bus.get(&self.unit, name).await?;
            }
            Ok(())
        })
    }

    /// Those of `properties` that have their new values.
    async fn already_set<'a>(
        &self,
        bus: &Bus,
        properties: impl Iterator<Item = &'a Property>,
    ) -> Result<Vec<&'a Property>, BusError> {
        let mut set = Vec::new();
        for property in properties {
            if bus.get(&self.unit, &property.name).await? == property.to {
                set.push(property);
            }
        }
        Ok(set)
    }
}

impl Change {
    /// The change that makes `assignment`, unless systemd and the kernel both have it already.
    async fn towards(
        assignment: Assignment,
        bus: &Bus,
        unit: &Unit,
    ) -> Result<Option<Self>, BusError> {
        let mut properties = Vec::new();
        for (name, to) in assignment.properties {
            properties.push(Property { name: name.into(), from: bus.get(unit, name).await?, to });
        }
        let granted = properties.iter().all(|p| p.from == p.to) && assignment.outcome.holds();
        Ok((!granted).then_some(Self { properties, outcome: assignment.outcome }))
    }
}

fn properties_of(changes: &[Change]) -> impl Iterator<Item = &Property> {
    changes.iter().flat_map(|change| &change.properties)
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
            assert_eq!(Systemd { is_running }.owns(&path.parse().unwrap()), is_unit, "{path}");
        }
    }
}
