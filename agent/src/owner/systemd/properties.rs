//! Which of a unit's properties hold a request or a limit, and what systemd then writes.

use cgwarden_common::model::{Limit, Resource};

use crate::kernel::cgroupfs::{Control, PERIOD, Setting, Version, cpu_weight};

/// How D-Bus spells systemd's `infinity`.
pub const INFINITY: u64 = u64::MAX;

/// A request or a limit, in systemd's terms.
pub struct Assignment {
    pub properties: Vec<(&'static str, u64)>,
    /// What the kernel shows once systemd has acted.
    pub outcome: Setting,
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
