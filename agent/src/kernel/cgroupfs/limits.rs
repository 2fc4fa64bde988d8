//! Which files hold a request or a limit on v1 and v2, and in what order they may be written.

use cgwarden_common::model::{CgroupPath, Limit, Limits, Resource};

use super::{Controller, Dir, FileError, Hierarchies, Setting, Step, Version};

/// The kernel's default period of a CPU quota, and its least quota, in microseconds.
pub const PERIOD: u64 = 100_000;
const MIN_QUOTA: u64 = 1_000;

/// On v1, the limit on memory plus swap.
const WITH_SWAP: &str = "memory.memsw.limit_in_bytes";

/// The files through which one resource of one cgroup is controlled.
#[derive(Clone, Debug)]
pub struct Control {
    pub(super) kind: Kind,
    pub version: Version,
    pub(super) dir: Dir,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Cpu,
    Memory,
    Pids,
    Swap,
}

impl Controller {
    /// The controller that enforces `resource`, if the kernel has one.
    pub fn of(resource: &Resource) -> Option<Self> {
        match resource {
            Resource::Cpu => Some(Self::Cpu),
            Resource::Memory | Resource::Swap => Some(Self::Memory),
            Resource::Pids => Some(Self::Pids),
            Resource::Declared(_) => None,
        }
    }
}

impl Control {
    /// The control of `resource`, if `cgroup` has its controller.
    pub fn find(all: &Hierarchies, cgroup: &CgroupPath, resource: &Resource) -> Option<Self> {
        Self::prospective(all, cgroup, resource).filter(Self::exists)
    }

    /// The control that `cgroup` has or could be given, if the host has the controller.
    pub fn prospective(
        all: &Hierarchies,
        cgroup: &CgroupPath,
        resource: &Resource,
    ) -> Option<Self> {
        let kind = match resource {
            Resource::Cpu => Kind::Cpu,
            Resource::Memory => Kind::Memory,
            Resource::Pids => Kind::Pids,
            Resource::Swap => Kind::Swap,
            Resource::Declared(_) => return None,
        };
        let hierarchy = all.with(Controller::of(resource)?)?;
        Some(Self { kind, version: hierarchy.version, dir: hierarchy.dir(cgroup) })
    }

    /// Whether the cgroup has the controller now.
    pub fn exists(&self) -> bool {
        self.dir.has(self.limit_file())
    }

    fn limit_file(&self) -> &'static str {
        match (self.kind, self.version) {
            (Kind::Cpu, Version::V1) => "cpu.cfs_quota_us",
            (Kind::Cpu, Version::V2) => "cpu.max",
            (Kind::Memory, Version::V1) => "memory.limit_in_bytes",
            (Kind::Memory, Version::V2) => "memory.max",
            (Kind::Pids, _) => "pids.max",
            (Kind::Swap, Version::V1) => WITH_SWAP,
            (Kind::Swap, Version::V2) => "memory.swap.max",
        }
    }

    /// The cgroup's own limit, in the resource's unit.
    pub fn limit(&self) -> Result<Limit<u64>, FileError> {
        let text = self.dir.read(self.limit_file())?;
        let Some(amount) = bound(text.split_whitespace().next()) else {
            return Ok(Limit::Unlimited);
        };
        Ok(Limit::At(match (self.kind, self.version) {
            (Kind::Cpu, _) => amount.saturating_mul(1_000) / self.period()?.max(1),
            (Kind::Swap, Version::V1) => {
                amount.saturating_sub(self.dir.parse("memory.limit_in_bytes")?)
            }
            _ => amount,
        }))
    }

    fn period(&self) -> Result<u64, FileError> {
        match self.version {
            Version::V1 => self.dir.parse("cpu.cfs_period_us"),
            Version::V2 => {
                Ok(bound(self.dir.read("cpu.max")?.split_whitespace().nth(1)).unwrap_or(PERIOD))
            }
        }
    }

    /// The period for a CPU limit: the one that is there, unless the quota would be too small for it.
    pub fn period_for(&self, limit: Limit<u64>) -> u64 {
        let fits = |period: &u64| quota(limit, *period).is_none_or(|quota| quota >= MIN_QUOTA);
        self.period().ok().filter(fits).unwrap_or(PERIOD)
    }

    /// The descendant of this `cgroup` with the highest limit, where the kernel refuses to go below
    /// that: for CPU on v1. The limit is rounded up.
    pub fn floor(&self, cgroup: &CgroupPath) -> Option<(CgroupPath, u64)> {
        let (Kind::Cpu, Version::V1) = (self.kind, self.version) else { return None };
        let limited = |dir: Dir| {
            // No limit is negative, and does not parse.
            let quota: u64 = dir.parse("cpu.cfs_quota_us").ok()?;
            let period: u64 = dir.parse("cpu.cfs_period_us").ok()?;
            let names = dir.path().strip_prefix(self.dir.path()).ok()?.iter();
            let below = names.fold(cgroup.clone(), |parent, name| parent.child(name));
            Some((below, quota.saturating_mul(1_000).div_ceil(period.max(1))))
        };
        let descendants = self.dir.clone().bottom_up().into_iter().filter(|dir| *dir != self.dir);
        descendants.filter_map(limited).max_by_key(|(_, limit)| *limit)
    }

    /// The limit that the kernel keeps when it is given this one.
    pub fn rounded(&self, limit: Limit<u64>) -> Limit<u64> {
        match (self.kind, limit) {
            (Kind::Memory | Kind::Swap, Limit::At(bytes)) if bytes >= no_memory_limit() => {
                Limit::Unlimited
            }
            (Kind::Memory | Kind::Swap, Limit::At(bytes)) => Limit::At(whole_pages(bytes)),
            _ => limit,
        }
    }

    /// How the files show a request: as a CPU weight, or a memory protection.
    pub fn request_setting(&self, request: u64) -> Option<Setting> {
        // One core gets the default weight of either version.
        let (file, value, default) = match (self.kind, self.version) {
            // An idle cgroup has no weight, and giving it one would fail or end its idleness.
            (Kind::Cpu, _) if self.dir.parse::<u8>("cpu.idle").is_ok_and(|idle| idle == 1) => {
                return None;
            }
            (Kind::Cpu, Version::V1) => ("cpu.shares", cpu_shares(request), 1_024),
            (Kind::Cpu, Version::V2) => ("cpu.weight", cpu_weight(request), 100),
            (Kind::Memory, Version::V2) => ("memory.low", whole_pages(request), 0),
            // v1 has only the soft limit, which is deprecated, and which some kernels ignore.
            (Kind::Memory, Version::V1) | (Kind::Pids | Kind::Swap, _) => return None,
        };
        Some(self.setting(file, value.to_string(), value == default))
    }

    /// The request that the files show, where they show one.
    pub fn request(&self) -> Option<u64> {
        let shown: u64 = self.dir.parse(&self.request_setting(0)?.file).ok()?;
        Some(match (self.kind, self.version) {
            (Kind::Cpu, Version::V1) => shown.saturating_mul(1_000).div_ceil(1_024),
            (Kind::Cpu, Version::V2) => shown.saturating_mul(10),
            _ => shown,
        })
    }

    /// How the files show a limit. A CPU quota is for `period`.
    pub fn limit_setting(&self, limit: Limit<u64>, period: u64) -> Setting {
        let amount = self.rounded(limit).amount();
        let value = match (self.kind, self.version) {
            (Kind::Cpu, Version::V1) => spelled(quota(limit, period), "-1"),
            (Kind::Cpu, Version::V2) => {
                format!("{} {period}", spelled(quota(limit, period), "max"))
            }
            (Kind::Memory, Version::V1) => amount.unwrap_or_else(no_memory_limit).to_string(),
            _ => spelled(amount, "max"),
        };
        self.setting(self.limit_file(), value, amount.is_none())
    }

    fn setting(&self, file: &str, value: String, is_default: bool) -> Setting {
        Setting { dir: self.dir.0.clone(), file: file.to_owned(), value, is_default }
    }

    /// The write that sets a request.
    pub fn request_step(&self, request: u64) -> Result<Option<Step>, FileError> {
        let Some(Setting { file, value, .. }) = self.request_setting(request) else {
            return Ok(None);
        };
        Step::towards(&self.dir, &file, value)
    }

    /// The writes that set a limit, in an order that the kernel accepts. `others` are the limits
    /// that are set along with it.
    pub fn limit_steps(&self, limit: Limit<u64>, others: &Limits) -> Result<Vec<Step>, FileError> {
        let limit = self.rounded(limit);
        let writes = match (self.kind, self.version) {
            (Kind::Cpu, _) => self.quota_writes(limit)?,
            (Kind::Memory, Version::V1) => {
                self.v1_memory_writes(Some(limit), others.get(&Resource::Swap))?
            }
            (Kind::Swap, Version::V1) if others.get(&Resource::Memory).is_some() => Vec::new(),
            (Kind::Swap, Version::V1) => self.v1_memory_writes(None, Some(limit))?,
            _ => vec![(self.limit_file(), self.limit_setting(limit, PERIOD).value)],
        };
        let step = |(file, value)| Step::towards(&self.dir, file, value).transpose();
        writes.into_iter().filter_map(step).collect()
    }

    fn quota_writes(&self, limit: Limit<u64>) -> Result<Vec<(&'static str, String)>, FileError> {
        let period = self.period_for(limit);
        let quota = quota(limit, period);
        let mut writes = Vec::new();
        // A quota may not be below the burst.
        let burst = ["cpu.max.burst", "cpu.cfs_burst_us"].into_iter().find(|f| self.dir.has(f));
        if let (Some(file), Some(quota)) = (burst, quota) {
            writes.push((file, quota.min(self.dir.parse(file)?).to_string()));
        }
        if self.version == Version::V2 {
            writes.push(("cpu.max", self.limit_setting(limit, period).value));
            return Ok(writes);
        }
        // v1 checks the ratio against the parent's after each write, so pass through the lower one.
        let mut pair =
            [("cpu.cfs_quota_us", spelled(quota, "-1")), ("cpu.cfs_period_us", period.to_string())];
        if self.period()? < period {
            pair.reverse();
        }
        writes.extend(pair);
        Ok(writes)
    }

    /// The limit on memory plus swap may never be below the one on memory. Of the two allowances,
    /// one that is not given stays the same.
    fn v1_memory_writes(
        &self,
        memory: Option<Limit<u64>>,
        swap: Option<Limit<u64>>,
    ) -> Result<Vec<(&'static str, String)>, FileError> {
        let bytes = |limit| self.rounded(limit).amount().unwrap_or_else(no_memory_limit);
        let old: u64 = self.dir.parse("memory.limit_in_bytes")?;
        let new = memory.map_or(old, bytes);
        let mut writes = vec![("memory.limit_in_bytes", new.to_string())];
        if self.dir.has(WITH_SWAP) {
            let was: u64 = self.dir.parse(WITH_SWAP)?;
            let kept = if was < no_memory_limit() { was.saturating_sub(old) } else { was };
            let sum = new.saturating_add(swap.map_or(kept, bytes)).min(no_memory_limit());
            writes.insert(usize::from(sum < was), (WITH_SWAP, sum.to_string()));
        }
        Ok(writes)
    }
}

/// The v1 shares for a request of so many millicores.
pub fn cpu_shares(request: u64) -> u64 {
    (request.saturating_mul(1_024) / 1_000).clamp(2, 1 << 18)
}

/// The v2 weight for a request of so many millicores.
pub fn cpu_weight(request: u64) -> u64 {
    (request / 10).clamp(1, 10_000)
}

/// The microseconds in each `period` that a CPU limit allows.
fn quota(limit: Limit<u64>, period: u64) -> Option<u64> {
    limit.amount().map(|millicores| millicores.saturating_mul(period).div_ceil(1_000))
}

/// A number in a limit's file, unless it is one of the spellings of no limit.
pub(super) fn bound(word: Option<&str>) -> Option<u64> {
    word?.parse().ok().filter(|amount| *amount < no_memory_limit())
}

pub(super) fn spelled(amount: Option<u64>, unlimited: &str) -> String {
    amount.map_or_else(|| unlimited.to_owned(), |amount| amount.to_string())
}

pub(super) fn whole_pages(bytes: u64) -> u64 {
    bytes - bytes % rustix::param::page_size() as u64
}

/// What v1 shows for no limit.
fn no_memory_limit() -> u64 {
    whole_pages(i64::MAX.unsigned_abs())
}
