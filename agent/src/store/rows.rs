//! The JSON in the `containers` and `journal` tables, apart from the controller's own types.
//!
//! This is a released format. A field may be added if it has a default. Anything else takes a
//! migration, and a fixture of the format before it.

use std::collections::BTreeSet;
use std::time::Duration;

use cgwarden_common::model::{Bytes, Nanos, Resource, Resources, Size};
use serde::{Deserialize, Serialize};

use crate::control::{
    ContainerState, JournalEntry, Manner, Origin, Pending, Target, Terms, Writes,
};
use crate::policy::autoscale::Scaling;
use crate::policy::enforcement::Enforcement;
use crate::policy::enforcement::poll::Ratio;
use crate::policy::queue::{Class, QueueName};
use crate::policy::{AutoPolicy, Opening, Spec};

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
    #[serde(default, skip_serializing_if = "Option::is_none")]
    own_cpu_request: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    own_memory_request: Option<u64>,
    #[serde(default, skip_serializing_if = "Size::is_empty")]
    first: Size,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    terms: Option<TermsRow>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    released: bool,
}

#[derive(Serialize, Deserialize)]
struct TermsRow {
    tolerance_ns: Option<Nanos>,
    high_bytes: Option<Bytes>,
}

#[derive(Serialize, Deserialize)]
struct OpeningRow {
    limit_bytes: u64,
    request_bytes: u64,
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
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    persist: bool,
}

#[derive(Serialize, Deserialize)]
struct SpecRow {
    size: Size,
    class: Class,
    queue: QueueName,
    conduct: PolicyRow,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    opening: Option<OpeningRow>,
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
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    open: bool,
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
        Self {
            cgroup_id: state.cgroup_id,
            origin: state.origin,
            launcher: state.launcher,
            spec: state.spec.into(),
            version: state.version,
            previous: state.previous.map(Into::into),
            pending: pending.map(Into::into),
            own: state.own,
            own_cpu_request: state.own_requests.get(&Resource::Cpu),
            own_memory_request: state.own_requests.get(&Resource::Memory),
            first: state.first,
            terms: state
                .terms
                .map(|it| TermsRow { tolerance_ns: it.tolerance, high_bytes: it.high }),
            released: state.is_released,
        }
    }
}

impl From<ContainerRow> for (ContainerState, Option<Pending>) {
    fn from(row: ContainerRow) -> Self {
        let own_requests =
            [(Resource::Cpu, row.own_cpu_request), (Resource::Memory, row.own_memory_request)];
        let state = ContainerState {
            cgroup_id: row.cgroup_id,
            origin: row.origin,
            launcher: row.launcher,
            spec: row.spec.into(),
            version: row.version,
            previous: row.previous.map(Into::into),
            own: row.own,
            own_requests: own_requests.into_iter().filter_map(|(of, it)| Some((of, it?))).collect(),
            first: row.first,
            terms: row.terms.map(|it| Terms { tolerance: it.tolerance_ns, high: it.high_bytes }),
            is_released: row.released,
        };
        (state, row.pending.map(Into::into))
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
        let Target { version, spec, named, types, priority, origin, cause, manner, .. } = target;
        Self {
            version,
            target: spec.into(),
            named,
            types,
            priority,
            origin,
            cause,
            since_ns: since,
            persist: manner.persists,
        }
    }
}

impl From<PendingRow> for Pending {
    fn from(row: PendingRow) -> Self {
        let PendingRow {
            version,
            target,
            named,
            types,
            priority,
            origin,
            cause,
            since_ns,
            persist,
        } = row;
        let manner = Manner { is_by_hand: true, persists: persist, ..Manner::default() };
        let target = Target {
            version,
            spec: target.into(),
            named,
            types,
            priority,
            origin,
            cause,
            manner,
            ..Target::default()
        };
        Self { target, since: since_ns }
    }
}

impl From<Spec> for SpecRow {
    fn from(Spec { size, class, queue, policy, opening }: Spec) -> Self {
        let autoscale = policy.autoscale.map(|Scaling { min, max, window, keeps_weight, open }| {
            ScalingRow { min, max, window_ns: window, keeps_weight, open }
        });
        Self {
            size,
            class,
            queue,
            conduct: PolicyRow { autoscale, enforcement: policy.enforcement },
            opening: opening
                .map(|it| OpeningRow { limit_bytes: it.limit, request_bytes: it.request }),
        }
    }
}

impl From<SpecRow> for Spec {
    fn from(SpecRow { size, class, queue, conduct, opening }: SpecRow) -> Self {
        let autoscale =
            conduct.autoscale.map(|ScalingRow { min, max, window_ns, keeps_weight, open }| {
                Scaling { min, max, window: window_ns, keeps_weight, open }
            });
        Self {
            size,
            class,
            queue,
            policy: AutoPolicy { autoscale, enforcement: conduct.enforcement },
            opening: opening.map(|it| Opening { limit: it.limit_bytes, request: it.request_bytes }),
        }
    }
}
