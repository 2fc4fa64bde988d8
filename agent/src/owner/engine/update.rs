//! A size in an engine's terms. In its API a zero leaves a setting as it is.

use bollard::models::{ContainerUpdateBody, HostConfig};
use cgwarden_common::model::{Limit, Resource, Runtime, Size};
use serde::{Deserialize, Serialize};

use crate::kernel::cgroupfs::{PERIOD, cpu_shares};
use crate::policy::Refusal;

const UNLIMITED: i64 = -1;

/// Docker takes no lower limit or reservation.
const LEAST_MEMORY: i64 = 6 << 20;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    memory: i64,
    /// Memory and swap together.
    memory_swap: i64,
    memory_reservation: i64,
    pub cpu_shares: i64,
    nano_cpus: i64,
    cpu_quota: i64,
    cpu_period: i64,
    pids_limit: i64,
}

fn signed(amount: u64) -> i64 {
    amount.try_into().unwrap_or(i64::MAX)
}

impl From<&HostConfig> for Settings {
    fn from(it: &HostConfig) -> Self {
        Self {
            memory: it.memory.unwrap_or(0),
            memory_swap: it.memory_swap.unwrap_or(0),
            memory_reservation: it.memory_reservation.unwrap_or(0),
            cpu_shares: it.cpu_shares.unwrap_or(0),
            nano_cpus: it.nano_cpus.unwrap_or(0),
            cpu_quota: it.cpu_quota.unwrap_or(0),
            cpu_period: it.cpu_period.unwrap_or(0),
            pids_limit: it.pids_limit.unwrap_or(0),
        }
    }
}

impl From<Settings> for ContainerUpdateBody {
    fn from(it: Settings) -> Self {
        let set = |value: i64| Some(value).filter(|it| *it != 0);
        Self {
            memory: set(it.memory),
            memory_swap: set(it.memory_swap),
            memory_reservation: set(it.memory_reservation),
            cpu_shares: set(it.cpu_shares),
            nano_cpus: set(it.nano_cpus),
            cpu_quota: set(it.cpu_quota),
            cpu_period: set(it.cpu_period),
            pids_limit: set(it.pids_limit),
            ..Self::default()
        }
    }
}

impl Settings {
    /// The update that gives `size` to a container that has these.
    pub fn towards(self, size: &Size, engine: Runtime) -> Result<Self, Refusal> {
        let cannot_lift = |of: &str| {
            Refusal::Engine(format!(
                "its engine cannot lift a {of} limit. Give a high one, or make the container anew"
            ))
        };
        let mut to = Self::default();
        let (memory, swap) = (size.limits.get(&Resource::Memory), size.limits.get(&Resource::Swap));
        match memory {
            Some(Limit::Unlimited) if self.memory > 0 => return Err(cannot_lift("memory")),
            Some(Limit::At(limit)) => to.memory = signed(limit),
            // Under systemd, runc lets it swap after any update that does not say again that it may not.
            _ if swap.is_some() || self.memory_swap == self.memory => {
                to.memory = self.memory.max(0)
            }
            _ => {}
        }
        // The allowance of swap stays the same, unless another is given.
        let kept = (self.memory > 0 && self.memory_swap > 0)
            .then(|| self.memory_swap.saturating_sub(self.memory));
        match swap.map_or(kept, |it| it.amount().map(signed)) {
            Some(_) if swap.is_some() && to.memory == 0 => {
                return Err(Refusal::Engine(
                    "its engine limits swap only together with memory. Give it a memory limit too"
                        .into(),
                ));
            }
            _ if to.memory == 0 => {}
            allowance => {
                to.memory_swap = allowance.map_or(UNLIMITED, |it| to.memory.saturating_add(it))
            }
        }
        // An engine refuses any limit below the reservation, so one that says no more than the limit
        // would only be in the way of `docker update`.
        let request = size.requests.get(&Resource::Memory).map(signed);
        let limit = [to.memory, self.memory, i64::MAX].into_iter().find(|it| *it > 0).unwrap_or(0);
        let reservation = request.unwrap_or(self.memory_reservation).min(limit);
        if reservation != self.memory_reservation
            && (self.memory_reservation > 0 || (LEAST_MEMORY..limit).contains(&reservation))
        {
            to.memory_reservation = reservation.max(LEAST_MEMORY);
        }

        // Docker has two ways to say it, which exclude each other. Podman's API knows only the second.
        let is_nano = engine == Runtime::Docker && self.cpu_quota <= 0 && self.cpu_period <= 0;
        match size.limits.get(&Resource::Cpu) {
            Some(Limit::Unlimited) if is_nano && self.nano_cpus > 0 => {
                return Err(cannot_lift("cpu"));
            }
            Some(Limit::Unlimited) if self.cpu_quota > 0 => to.cpu_quota = UNLIMITED,
            Some(Limit::At(limit)) if is_nano => {
                to.nano_cpus = signed(limit).saturating_mul(1_000_000)
            }
            Some(Limit::At(limit)) => {
                to.cpu_period = signed(self.period());
                to.cpu_quota = signed(limit.saturating_mul(self.period()).div_ceil(1_000));
            }
            _ => {}
        }
        if let Some(request) = size.requests.get(&Resource::Cpu) {
            to.cpu_shares = signed(cpu_shares(request));
        }
        if let Some(limit) = size.limits.get(&Resource::Pids) {
            to.pids_limit = limit.amount().map_or(UNLIMITED, signed);
        }
        Ok(to)
    }

    /// Whether these have a memory limit, and a lower one than `limit`.
    pub fn is_below(self, limit: u64) -> bool {
        (1..signed(limit)).contains(&self.memory)
    }

    pub fn period(self) -> u64 {
        u64::try_from(self.cpu_period).ok().filter(|it| *it > 0).unwrap_or(PERIOD)
    }

    fn limits(self) -> [i64; 5] {
        [self.memory, self.memory_swap, self.nano_cpus, self.cpu_quota, self.pids_limit]
    }

    /// Whether these have the limits that `update` sets.
    pub fn have(self, update: Self) -> bool {
        let mut pairs = self.limits().into_iter().zip(update.limits());
        pairs.all(|(has, set)| set == 0 || has.max(0) == set.max(0))
    }

    /// The update that takes back `update` of a container that had these, as far as the API can.
    pub fn undoing(self, update: Self) -> Self {
        let back = |old: i64, set: i64, unset: i64| match (old, set) {
            (_, 0) => 0,
            (0, _) => unset,
            _ => old,
        };
        Self {
            memory: back(self.memory, update.memory, 0),
            memory_swap: back(self.memory_swap, update.memory_swap, UNLIMITED),
            memory_reservation: back(
                self.memory_reservation,
                update.memory_reservation,
                LEAST_MEMORY,
            ),
            cpu_shares: back(self.cpu_shares, update.cpu_shares, 0),
            nano_cpus: back(self.nano_cpus, update.nano_cpus, 0),
            cpu_quota: back(self.cpu_quota, update.cpu_quota, UNLIMITED),
            cpu_period: back(self.cpu_period, update.cpu_period, 0),
            pids_limit: back(self.pids_limit, update.pids_limit, UNLIMITED),
        }
    }
}

/// The shares that give a v2 `weight` under the older runtimes, which map the one range onto the other
/// in a straight line. There the usual 1024 come to 39, against the 100 of every other cgroup.
pub fn linear_shares(weight: u64) -> i64 {
    signed(2 + (weight.saturating_sub(1) * 262_142).div_ceil(9_999))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const MIB: i64 = 1 << 20;

    fn update(has: Value, limits: &str) -> Result<Value, Refusal> {
        let size = Size { limits: limits.parse().unwrap(), ..Size::default() };
        let has: Settings = serde_json::from_value(has).unwrap();
        Ok(json!(ContainerUpdateBody::from(has.towards(&size, Runtime::Docker)?)))
    }

    #[test]
    fn the_allowance_of_swap_stays_as_it_was() {
        for (had, has) in [(64 * MIB, 256 * MIB), (96 * MIB, 288 * MIB), (-1, -1)] {
            assert_eq!(
                update(json!({ "memory": 64 * MIB, "memory_swap": had }), "memory=256Mi"),
                Ok(json!({ "Memory": 256 * MIB, "MemorySwap": has }))
            );
        }
    }

    #[test]
    fn a_container_that_may_not_swap_is_told_so_with_every_update() {
        let has = json!({ "memory": 64 * MIB, "memory_swap": 64 * MIB });
        assert_eq!(update(has, "pids=9").unwrap()["MemorySwap"], 64 * MIB);
    }

    #[test]
    fn a_reservation_comes_down_with_a_limit_below_it() {
        let has = json!({ "memory": 64 * MIB, "memory_reservation": 48 * MIB });
        assert_eq!(update(has, "memory=32Mi").unwrap()["MemoryReservation"], 32 * MIB);
    }

    #[test]
    fn a_cpu_limit_is_said_in_the_way_that_the_container_has() {
        assert_eq!(update(json!({}), "cpu=1500m"), Ok(json!({ "NanoCpus": 1_500_000_000 })));
        assert_eq!(
            update(json!({ "cpu_quota": 5_000, "cpu_period": 10_000 }), "cpu=1500m"),
            Ok(json!({ "CpuQuota": 15_000, "CpuPeriod": 10_000 }))
        );
    }

    #[test]
    fn what_the_api_cannot_say_is_refused() {
        assert!(update(json!({ "memory": 64 * MIB }), "memory=max").is_err());
        assert!(update(json!({ "nano_cpus": 1_000_000_000 }), "cpu=max").is_err());
        assert!(update(json!({}), "swap=0").is_err());
        assert_eq!(update(json!({}), "cpu=max,memory=max"), Ok(json!({})));
    }
}
