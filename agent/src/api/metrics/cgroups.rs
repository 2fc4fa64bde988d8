//! The series of each cgroup.

use std::fmt;

use cgwarden_common::model::{
    Bytes, CgroupPath, Field, Limit, Millicores, Readings, Resource, Sample, Value,
};
use rustc_hash::FxHashMap;

use super::labelled::ExportedCgroups;
use super::sheet::{Family, Labels, Sheet};
use crate::recording::Cause;
use crate::runtime::OomCount;

const OOM_KILLS: Family = Family(
    "cgwarden_oom_kills_total",
    "Processes killed by the OOM killer since the agent started. It outlives the cgroup.",
);

const CONTAINER_INFO: Family = Family(
    "cgwarden_container_info",
    "Always 1. The image and the Compose service of a container of Docker or Podman.",
);

const WORKLOAD_INFO: Family = Family(
    "cgwarden_workload_info",
    "Always 1. What made a pod, for the pod and for each of its containers.",
);

const LASTING_PRESSURE: Family = Family(
    "cgwarden_lasting_pressure",
    "Always 1. A cgroup has been held up for some time by this cause, and still is.",
);

const CPU_REQUEST: Family =
    Family("cgwarden_cpu_request_cores", "What a pod or its container requests.");
const MEMORY_REQUEST: Family =
    Family("cgwarden_memory_request_bytes", "What a pod or its container requests.");

/// Most cgroups have never had a quota, and are spared its series.
pub fn series_value(field: &Field, readings: &Readings) -> Option<Value> {
    let has_had_quota =
        || readings.bandwidth.is_some_and(|it| it.limit != Limit::Unlimited || it.periods > 0);
    if field.needs_quota && !has_had_quota() { None } else { field.get(readings) }
}

pub fn write(sheet: &mut Sheet, cgroups: &ExportedCgroups, ooms: &[OomCount]) -> fmt::Result {
    let living = || cgroups.living.iter();
    for field in Field::all() {
        let Some(name) = field.metric else { continue };
        let series =
            living().map(|(it, sample)| (it.labels(), series_value(field, &sample.readings)));
        sheet.family(Family(name, field.help), series)?;
    }

    let info = living().filter_map(|(it, sample)| {
        let names = sample.identity.as_ref()?.engine.as_ref()?;
        let [image, project, service] =
            [&names.image, &names.compose_project, &names.compose_service]
                .map(|it| it.as_deref().unwrap_or_default());
        let labels = [
            ("cgroup", &*it.path),
            ("name", &*names.container_name),
            ("image", image),
            ("compose_project", project),
            ("compose_service", service),
        ];
        Some((Labels(labels), 1_u64))
    });
    sheet.family(CONTAINER_INFO, info)?;

    let made = living().filter_map(|(it, sample)| {
        let (kind, name) = sample.identity.as_ref()?.workload.as_ref()?.split_once('/')?;
        let labels = [
            ("cgroup", &*it.path),
            ("namespace", it.namespace()),
            ("pod", it.pod()),
            ("container", it.container()),
            ("workload_type", kind),
            ("workload", name),
        ];
        Some((Labels(labels), 1_u64))
    });
    sheet.family(WORKLOAD_INFO, made)?;
    let request = |sample: &Sample, of| sample.identity.as_ref()?.requests.as_ref()?.get(&of);
    sheet.family(
        CPU_REQUEST,
        living().map(|(it, sample)| (it.labels(), request(sample, Resource::Cpu).map(Millicores))),
    )?;
    sheet.family(
        MEMORY_REQUEST,
        living().map(|(it, sample)| (it.labels(), request(sample, Resource::Memory).map(Bytes))),
    )?;

    // A count is there before the first kill, or `increase` could not see that.
    let counted =
        living().filter(|(_, it)| it.readings.memory.and_then(|it| it.oom_kills).is_some());
    let mut kills: FxHashMap<_, u64> = counted.map(|(it, _)| (it.lasting_labels(), 0)).collect();
    let killed: Vec<_> =
        ooms.iter().map(|it| (cgroups.labels_of(&it.cgroup, it.identity.as_deref()), it)).collect();
    for (cgroup, count) in &killed {
        *kills.entry(cgroup.lasting_labels()).or_default() += count.kills;
    }
    sheet.family(OOM_KILLS, kills)
}

pub fn write_pressure(
    sheet: &mut Sheet,
    cgroups: &ExportedCgroups,
    lasting: &[(CgroupPath, Cause)],
) -> fmt::Result {
    let causes = Vec::from_iter(lasting.iter().map(|(_, cause)| cause.to_string()));
    let series = lasting.iter().zip(&causes).filter_map(|((path, _), cause)| {
        let (labels, _) = cgroups.living.iter().find(|(_, it)| it.cgroup == *path)?;
        let [cgroup, role, name, namespace, pod, container] = labels.labels().0;
        Some((Labels([cgroup, role, name, namespace, pod, container, ("cause", cause)]), 1_u64))
    });
    sheet.family(LASTING_PRESSURE, series)
}
