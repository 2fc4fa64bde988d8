//! Which of a unit's properties hold a request or a limit, and what systemd then writes.

use cgwarden_common::model::{Limit, Resource, Size};

use crate::kernel::cgroupfs::{Control, PERIOD, Setting, Version, cpu_weight};

/// How D-Bus spells systemd's `infinity`.
const INFINITY: u64 = u64::MAX;

/// A whole percent of a CPU, in millicores.
pub const CPU_STEP: u64 = 10;

/// A request or a limit, in systemd's terms.
pub struct Assignment {
    pub properties: Vec<(&'static str, u64)>,
    /// What the kernel shows once systemd has acted.
    pub outcome: Setting,
}

/// `size` with its CPU limit rounded up to a whole percent. Most versions of systemd keep no more
/// than that on disk, so a finer limit would change at the next reload.
pub fn rounded(size: &Size) -> Size {
    let limits = size.limits.iter().map(|limit| match limit {
        (Resource::Cpu, Limit::At(millicores)) => {
            (Resource::Cpu, Limit::At(millicores.div_ceil(CPU_STEP).saturating_mul(CPU_STEP)))
        }
        other => other,
    });
    Size { requests: size.requests.clone(), limits: limits.collect() }
}

/// The assignment for a request, if the kernel has a use for it.
pub fn request(control: &Control, resource: &Resource, amount: u64) -> Option<Assignment> {
    let (property, amount) = match resource {
        // On v1 too, where systemd turns the weight into shares, and prefers it to `CPUShares`.
        Resource::Cpu => (("CPUWeight", cpu_weight(amount)), cpu_weight(amount) * 10),
        _ => (("MemoryLow", amount), amount),
    };
    Some(Assignment { properties: vec![property], outcome: control.request_setting(amount)? })
}

/// The assignment for a limit.
pub fn limit(control: &Control, resource: &Resource, limit: Limit<u64>) -> Assignment {
    let times = |factor| {
        control.rounded(limit).amount().map_or(INFINITY, |amount| amount.saturating_mul(factor))
    };
    // Without a quota systemd writes the default period. With one it rounds another way than the
    // agent, unless a whole percent of the period is a whole number.
    let is_kept = |period: &u64| limit != Limit::Unlimited && period.is_multiple_of(100);
    let period = Some(control.period_for(limit)).filter(is_kept).unwrap_or(PERIOD);
    let properties = match (resource, control.version) {
        (Resource::Cpu, _) if limit == Limit::Unlimited => vec![("CPUQuotaPerSecUSec", INFINITY)],
        (Resource::Cpu, _) => {
            vec![("CPUQuotaPerSecUSec", times(1_000)), ("CPUQuotaPeriodUSec", period)]
        }
        // Which of the two counts on v1 depends on the unit's other properties.
        (Resource::Memory, Version::V1) => vec![("MemoryLimit", times(1)), ("MemoryMax", times(1))],
        (Resource::Memory, Version::V2) => vec![("MemoryMax", times(1))],
        (Resource::Swap, _) => vec![("MemorySwapMax", times(1))],
        _ => vec![("TasksMax", times(1))],
    };
    Assignment { properties, outcome: control.limit_setting(limit, period) }
}

/// The assignment that takes a unit's own `MemoryHigh` along to a higher limit.
pub fn high(control: &Control, limit: Limit<u64>) -> Option<Assignment> {
    let (high, outcome) = control.raised_high(control.limit().ok()?, limit)?;
    Some(Assignment {
        properties: vec![("MemoryHigh", high.amount().unwrap_or(INFINITY))],
        outcome,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_cpu_limit_is_rounded_and_only_upwards() {
        for (given, kept) in [("cpu=251m,pids=7", "cpu=260m,pids=7"), ("cpu=250m", "cpu=250m")] {
            let size = Size::exactly(given.parse().unwrap());
            assert_eq!(rounded(&size), Size { limits: kept.parse().unwrap(), ..size });
        }
    }
}
