//! The series of each workload, from which `recommend --prometheus` advises. Each is of its neediest replica
//! on this node, living or ended.

use std::collections::BTreeMap;
use std::fmt;

use cgwarden_common::model::{Limit, Millicores, Resource, Snapshot};

use super::sheet::{Family, Labels, Sheet, Value};
use crate::policy::workload::Workload;
use crate::recording::{Demand, demand};

pub fn write(
    sheet: &mut Sheet,
    demands: &BTreeMap<Workload, Demand>,
    snapshot: &Snapshot,
    most: usize,
) -> fmt::Result {
    let (mut replicas, mut since_start) = (BTreeMap::<_, u64>::new(), BTreeMap::new());
    for sample in snapshot.cgroups.iter().filter(|_| !demands.is_empty()) {
        let Some(workload) = Workload::of_sample(sample) else { continue };
        let known: &mut Option<u64> = since_start.entry(workload.clone()).or_default();
        *known = demand::since_start(sample, snapshot.taken_at).max(*known);
        *replicas.entry(workload).or_default() += 1;
    }
    let cores = |it: Option<u64>| Value::from(it.map(Millicores));
    let limit =
        |it: &Demand, of, value: &dyn Fn(Option<u64>) -> Value| match it.size.limits.get(&of) {
            Some(Limit::Unlimited) => Value::Real(f64::INFINITY),
            limit => value(limit.and_then(Limit::amount)),
        };
    let mut family = |name, help, value: &dyn Fn(&Workload, &Demand) -> Value| {
        let series = demands
            .iter()
            .take(most)
            .map(|(workload, it)| (Labels([("workload", &*workload.0)]), value(workload, it)));
        sheet.family(Family(name, help), series)
    };
    family("cgwarden_workload_replicas", "Its living containers.", &|it, _| {
        replicas.get(it).copied().unwrap_or(0).into()
    })?;
    family(
        "cgwarden_workload_memory_need_bytes",
        "Its peak need in the last three minutes.",
        &|_, it| it.day.need.into(),
    )?;
    family(
        "cgwarden_workload_memory_reach_bytes",
        "That, with the cache that it may depend on.",
        &|_, it| it.day.reach.into(),
    )?;
    family(
        "cgwarden_workload_memory_since_start_bytes",
        "Its peak usage, if its start was not observed.",
        &|it, _| since_start.get(it).copied().flatten().into(),
    )?;
    family(
        "cgwarden_workload_memory_cut_off_bytes",
        "Where it has lately been killed or held back.",
        &|_, it| it.day.memory_cut_off.into(),
    )?;
    family("cgwarden_workload_oom_kills", "How often it has lately been killed.", &|_, it| {
        Some(it.day.kills).filter(|it| *it > 0).into()
    })?;
    family("cgwarden_workload_cpu_cores", "Its rate in the last minute.", &|_, it| {
        cores(it.day.cpu)
    })?;
    family("cgwarden_workload_cpu_peak_cores", "Its highest rate in the last three.", &|_, it| {
        cores(it.day.cpu_peak)
    })?;
    family(
        "cgwarden_workload_cpu_cut_off_cores",
        "The quota at which it has lately been throttled.",
        &|_, it| cores(it.day.cpu_cut_off),
    )?;
    family("cgwarden_workload_cpu_request_cores", "What it requests.", &|_, it| {
        cores(it.size.requests.get(&Resource::Cpu))
    })?;
    family("cgwarden_workload_cpu_limit_cores", "Its limit, or infinity.", &|_, it| {
        limit(it, Resource::Cpu, &cores)
    })?;
    family("cgwarden_workload_memory_request_bytes", "What it requests.", &|_, it| {
        it.size.requests.get(&Resource::Memory).into()
    })?;
    family("cgwarden_workload_memory_limit_bytes", "Its limit, or infinity.", &|_, it| {
        limit(it, Resource::Memory, &Value::from)
    })
}
