//! The changes to one unit's properties: planned, made, checked and undone.

use std::time::Instant;

use cgwarden_common::model::{Bytes, CgroupPath, Limit, Nanos, Resource, Size};
use serde::{Deserialize, Serialize};

use super::bus::{Bus, BusError, Connector, Unit};
use super::call_deadline;
use super::drop_ins::DropIn;
use super::properties::{self, Assignment, INFINITY};
use crate::control::{Manner, Terms};
use crate::kernel::cgroupfs::{Control, Setting, Version};
use crate::owner::{Failure, Shrink, confirm};
use crate::policy::Refusal;

/// In the order in which they are made.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Changes {
    unit: Unit,
    changes: Vec<Change>,
    #[serde(default)]
    persists: bool,
    #[serde(default)]
    is_by_hand: bool,
    #[serde(default)]
    restores: bool,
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
    #[serde(default)]
    drop_in: Option<DropIn>,
}

impl Changes {
    /// What it takes to give `size` to the unit at `cgroup`, if it takes anything.
    pub fn plan(
        connector: &Connector,
        cgroup: &CgroupPath,
        controls: &[(Resource, Control)],
        size: &Size,
        manner: Manner,
    ) -> Result<(Option<Self>, Terms), Failure> {
        let Manner { persists, is_by_hand, restores, .. } = manner;
        let planned = connector.with_bus(call_deadline(), async |bus| {
            let Some(unit) = bus.unit_at(cgroup).await? else { return Ok(Err(Refusal::Systemd)) };
            let (files, mut terms) = tokio::try_join!(bus.files(&unit), terms_of(bus, &unit))?;
            if persists && files.is_transient {
                return Ok(Err(Refusal::CannotPersist));
            }
            let mut changes = Vec::new();
            let high = terms.high.map_or(INFINITY, |it| it.0);
            let first_high =
                restores.then(|| DropIn::plan(&unit, &files, ("MemoryHigh", high), false).first);
            let high = |old, new| match first_high {
                Some(first) => Some(first).filter(|it| *it != high),
                // The brake may be lifted with any usage up to the limit, which would then crawl.
                None if manner.opens && high != INFINITY => {
                    Some(amount(new)).filter(|it| *it > high)
                }
                None => Control::raised(terms.high?.0, old, new).map(amount),
            };
            let assignments = assignments(controls, size, high);
            let mut set = assignments.iter().flat_map(|it| &it.properties);
            if let Some((_, high)) = set.find(|(name, _)| *name == "MemoryHigh") {
                terms.high = Some(Bytes(*high)).filter(|it| it.0 != INFINITY);
            }
            for assignment in assignments {
                let mut properties = Vec::new();
                for (name, to) in assignment.properties {
                    let from = bus.get(&unit, name).await?;
                    let drop_in = Some(DropIn::plan(&unit, &files, (name, from), persists));
                    properties.push(Property { name: name.into(), from, to, drop_in });
                }
                // What systemd and the kernel both have already may still not be kept as it should.
                let is_kept =
                    !persists && !restores && properties.iter().all(|it| it.from == it.to);
                if !is_kept || !assignment.outcome.holds() {
                    changes.push(Change { properties, outcome: assignment.outcome });
                }
            }
            let planned = Self { unit, changes, persists, is_by_hand, restores };
            Ok(Ok((Some(planned).filter(|it| !it.changes.is_empty()), terms)))
        });
        Ok(planned??)
    }

    /// Makes the changes. The last, which is the memory limit if any is, waits for the others.
    pub fn apply(
        &self,
        connector: &Connector,
        shrink: Option<&Shrink>,
        deadline: Instant,
    ) -> Result<(), Failure> {
        let (others, last) = self.changes.split_at(self.changes.len().saturating_sub(1));
        self.make(connector, others, deadline)?;
        shrink.map_or(Ok(()), |it| it.make_room(deadline))?;
        self.make(connector, last, deadline)?;
        let drop_ins = properties_of(&self.changes).filter_map(|it| it.drop_in.as_ref());
        Ok(drop_ins
            .filter(|_| self.restores)
            .try_for_each(DropIn::unpersist)
            .map_err(BusError::DropIn)?)
    }

    fn make(
        &self,
        connector: &Connector,
        changes: &[Change],
        deadline: Instant,
    ) -> Result<(), Failure> {
        if changes.is_empty() {
            return Ok(());
        }
        let values = Vec::from_iter(properties_of(changes).map(|it| (it, it.to)));
        connector.with_bus(deadline, async |bus| self.set(bus, &values).await)?;
        confirm(changes.iter().map(|it| &it.outcome), deadline)
    }

    async fn set(&self, bus: &Bus, values: &[(&Property, u64)]) -> Result<(), BusError> {
        let drop_ins = || values.iter().filter_map(|(it, _)| it.drop_in.as_ref());
        drop_ins().try_for_each(DropIn::prepare).map_err(BusError::DropIn)?;
        let named = Vec::from_iter(values.iter().map(|(it, value)| (&*it.name, *value)));
        bus.set(&self.unit, &named, self.persists).await?;
        if let Err(error) = drop_ins().try_for_each(|it| it.note(self.is_by_hand)) {
            tracing::info!("a change to the own limits of {} may not win: {error}", self.unit.name);
        }
        Ok(())
    }

    /// Whether the last change was made, and so all of them. While systemd cannot be asked, the
    /// file alone decides.
    pub fn are_complete(&self, connector: &Connector) -> bool {
        self.changes.last().is_none_or(|last| {
            let is_set = async |bus: &Bus| {
                let set = self.already_set(bus, last.properties.iter()).await?;
                Ok(set.len() == last.properties.len())
            };
            last.outcome.holds() && connector.with_bus(call_deadline(), is_set).unwrap_or(true)
        })
    }

    /// Puts the old values back, but for those that someone else has changed since.
    pub fn undo(&self, connector: &Connector) -> Result<(), BusError> {
        connector.with_bus(call_deadline(), async |bus| {
            let set = self.already_set(bus, properties_of(&self.changes)).await?;
            let changed = set.into_iter().filter(|it| it.from != it.to);
            let values = Vec::from_iter(changed.map(|it| (it, it.from)));
            if let Some((first, _)) = values.first() {
                self.set(bus, &values).await?;
                // systemd writes the files before it takes another call.
                bus.get(&self.unit, &first.name).await?;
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

async fn terms_of(bus: &Bus, unit: &Unit) -> Result<Terms, BusError> {
    let is_set = |it: &u64| ![0, INFINITY].contains(it);
    let watchdog = match unit.name.ends_with(".service") {
        true => Some(bus.get(unit, "WatchdogUSec").await?).filter(is_set),
        false => None,
    };
    let high = Some(bus.get(unit, "MemoryHigh").await?).filter(is_set).map(Bytes);
    // A service is to report at half its watchdog's time, which leaves the other half.
    Ok(Terms { tolerance: watchdog.map(|micros| Nanos(micros.saturating_mul(1_000) / 2)), high })
}

fn amount(limit: Limit<u64>) -> u64 {
    limit.amount().unwrap_or(INFINITY)
}

/// `high` says where a unit's own `MemoryHigh` goes as its limit moves. The file may hold a brake, and
/// so confirms nothing.
fn assignments(
    controls: &[(Resource, Control)],
    size: &Size,
    high: impl Fn(Limit<u64>, Limit<u64>) -> Option<u64>,
) -> Vec<Assignment> {
    let mut all = Vec::new();
    for (of, control) in controls {
        all.extend(size.requests.get(of).and_then(|it| properties::request(control, of, it)));
        let Some(limit) = size.limits.get(of) else { continue };
        let mut assignment = properties::limit(control, of, limit);
        if (of, control.version) == (&Resource::Memory, Version::V2) {
            let high = high(control.limit().unwrap_or(Limit::Unlimited), limit);
            assignment.properties.extend(high.map(|it| ("MemoryHigh", it)));
        }
        all.push(assignment);
    }
    all
}

fn properties_of(changes: &[Change]) -> impl Iterator<Item = &Property> {
    changes.iter().flat_map(|change| &change.properties)
}
