//! The JSON in the `containers` and `journal` tables, apart from the controller's own types.
//!
//! This is a released format. A field may be added if it has a default. Anything else takes a
//! migration, and a fixture of the format before it.

use std::collections::BTreeSet;
use std::time::Duration;

use cgwarden_common::model::{Nanos, Resource, Resources, Size};
use serde::{Deserialize, Serialize};

use crate::control::{ContainerState, JournalEntry, Origin, Pending, Target, Writes};
use crate::policy::autoscale::Scaling;
use crate::policy::enforcement::Enforcement;
use crate::policy::enforcement::poll::Ratio;
use crate::policy::queue::{Class, QueueName};
use crate::policy::{AutoPolicy, Spec};

#[derive(Serialize, Deserialize)]
pub struct ContainerRow {
    cgroup_id: Option<u64>,
    #[serde(with = "OriginRow")]
    origin: Origin,
    launcher: Option<u32>,
    spec: SpecRow,
    version: u64,
    previous: Option<SpecRow>,
    pending: Option<PendingRow>,
    #[serde(default, skip_serializing_if = "Resources::is_empty")]
    own: Resources,
}

#[derive(Serialize, Deserialize)]
pub struct JournalRow {
    container: ContainerRow,
    writes: serde_json::Value,
}

#[derive(Serialize, Deserialize)]
struct PendingRow {
    version: u64,
    target: SpecRow,
    named: Size,
    types: BTreeSet<Resource>,
    priority: i32,
    #[serde(with = "OriginRow")]
    origin: Origin,
    cause: String,
    #[serde(default)]
    since_ns: Nanos,
}

#[derive(Serialize, Deserialize)]
struct SpecRow {
    size: Size,
    class: Class,
    queue: QueueName,
    conduct: PolicyRow,
}

#[derive(Serialize, Deserialize)]
struct PolicyRow {
    autoscale: Option<ScalingRow>,
    #[serde(with = "EnforcementRow")]
    enforcement: Enforcement,
}

#[derive(Serialize, Deserialize)]
struct ScalingRow {
    min: Resources,
    max: Resources,
    window_ns: Nanos,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    keeps_weight: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Origin", rename_all = "snake_case")]
enum OriginRow {
    Rule,
    Annotation,
    Autoscale,
    Run,
    Resize,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Enforcement", tag = "mode", rename_all = "lowercase")]
enum EnforcementRow {
    Strict,
    Elastic { grace: Duration },
    Poll { grace: Duration, virtual_ratio: Option<Ratio> },
}

impl From<(ContainerState, Option<Pending>)> for ContainerRow {
    fn from((state, pending): (ContainerState, Option<Pending>)) -> Self {
        let ContainerState { cgroup_id, origin, launcher, spec, version, previous, own } = state;
        let (spec, previous, pending) =
            (spec.into(), previous.map(Into::into), pending.map(Into::into));
        Self { cgroup_id, origin, launcher, spec, version, previous, pending, own }
    }
}

impl From<ContainerRow> for (ContainerState, Option<Pending>) {
    fn from(row: ContainerRow) -> Self {
        let ContainerRow { cgroup_id, origin, launcher, spec, version, previous, pending, own } =
            row;
        let (spec, previous) = (spec.into(), previous.map(Into::into));
        (
            ContainerState { cgroup_id, origin, launcher, spec, version, previous, own },
            pending.map(Into::into),
        )
    }
}

impl From<JournalEntry> for JournalRow {
    fn from(JournalEntry { after, pending, writes }: JournalEntry) -> Self {
        Self { container: (after, pending).into(), writes: writes.0 }
    }
}

impl From<JournalRow> for JournalEntry {
    fn from(JournalRow { container, writes }: JournalRow) -> Self {
        let (after, pending) = container.into();
        Self { after, pending, writes: Writes(writes) }
    }
}

impl From<Pending> for PendingRow {
    fn from(Pending { target, since }: Pending) -> Self {
        let Target { version, spec, named, types, priority, origin, cause } = target;
        Self {
            version,
            target: spec.into(),
            named,
            types,
            priority,
            origin,
            cause,
            since_ns: since,
        }
    }
}

impl From<PendingRow> for Pending {
    fn from(row: PendingRow) -> Self {
        let PendingRow { version, target, named, types, priority, origin, cause, since_ns } = row;
        let target = Target { version, spec: target.into(), named, types, priority, origin, cause };
        Self { target, since: since_ns }
    }
}

impl From<Spec> for SpecRow {
    fn from(Spec { size, class, queue, policy }: Spec) -> Self {
        let autoscale = policy.autoscale.map(|Scaling { min, max, window, keeps_weight }| {
            ScalingRow { min, max, window_ns: window, keeps_weight }
        });
        Self {
            size,
            class,
            queue,
            conduct: PolicyRow { autoscale, enforcement: policy.enforcement },
        }
    }
}

impl From<SpecRow> for Spec {
    fn from(SpecRow { size, class, queue, conduct }: SpecRow) -> Self {
        let autoscale =
            conduct.autoscale.map(|ScalingRow { min, max, window_ns, keeps_weight }| Scaling {
                min,
                max,
                window: window_ns,
                keeps_weight,
            });
        Self {
            size,
            class,
            queue,
            policy: AutoPolicy { autoscale, enforcement: conduct.enforcement },
        }
    }
}
