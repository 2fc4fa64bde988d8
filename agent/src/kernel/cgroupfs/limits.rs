//! Which files hold a request or a limit on v1 and v2, and in what order they may be written.

use cgwarden_common::model::{CgroupPath, Limit, Resource};

use super::{Controller, Dir, FileError, Hierarchies, Setting, Step, Version};

/// The period of every CPU quota that the agent sets, in microseconds.
pub const PERIOD: u64 = 100_000;

/// The files through which one resource of one cgroup is controlled.
#[derive(Clone, Debug)]
pub struct Control {
    kind: Kind,
    pub version: Version,
    pub(super) dir: Dir,
}

#[derive(Clone, Copy, Debug)]
enum Kind {
    Cpu,
    Memory,
    Pids,
}

impl Controller {
    /// The controller that enforces `resource`, if the kernel has one.
    pub fn of(resource: &Resource) -> Option<Self> {
        match resource {
            Resource::Cpu => Some(Self::Cpu),
            Resource::Memory => Some(Self::Memory),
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
        }
    }

    /// The cgroup's own limit, in the resource's unit.
    pub fn limit(&self) -> Result<Limit<u64>, FileError> {
        let text = self.dir.read(self.limit_file())?;
        let mut words = text.split_whitespace();
        let Some(amount) = bound(words.next()) else { return Ok(Limit::Unlimited) };
        let Kind::Cpu = self.kind else { return Ok(Limit::At(amount)) };
        let period = match bound(words.next()) {
            Some(period) => period,
            None => self.dir.parse("cpu.cfs_period_us")?,
        };
        Ok(Limit::At(amount.saturating_mul(1_000) / period.max(1)))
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
            (Kind::Memory, Limit::At(bytes)) if bytes >= no_memory_limit() => Limit::Unlimited,
            (Kind::Memory, Limit::At(bytes)) => Limit::At(whole_pages(bytes)),
            _ => limit,
        }
    }

    /// How the files show a request: as a CPU weight, or a memory protection.
    pub fn request_setting(&self, request: u64) -> Option<Setting> {
        // One core gets the default weight of either version.
        let (file, value, default) = match (self.kind, self.version) {
            (Kind::Cpu, Version::V1) => {
                ("cpu.shares", (request.saturating_mul(1_024) / 1_000).clamp(2, 1 << 18), 1_024)
            }
            (Kind::Cpu, Version::V2) => ("cpu.weight", cpu_weight(request), 100),
            (Kind::Memory, Version::V2) => ("memory.low", whole_pages(request), 0),
            // v1 has only the soft limit, which is deprecated, and which some kernels ignore.
            (Kind::Memory, Version::V1) | (Kind::Pids, _) => return None,
        };
        Some(self.setting(file, value.to_string(), value == default))
    }

    /// How the files show a limit. A CPU quota is for the agent's period.
    pub fn limit_setting(&self, limit: Limit<u64>) -> Setting {
        let amount = self.rounded(limit).amount();
        let value = match (self.kind, self.version) {
            (Kind::Cpu, Version::V1) => spelled(quota(limit, PERIOD), "-1"),
            (Kind::Cpu, Version::V2) => {
                format!("{} {PERIOD}", spelled(quota(limit, PERIOD), "max"))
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

    /// The writes that set a limit, in an order that the kernel accepts.
    pub fn limit_steps(&self, limit: Limit<u64>) -> Result<Vec<Step>, FileError> {
        let limit = self.rounded(limit);
        let writes = match (self.kind, self.version) {
            (Kind::Cpu, _) => self.quota_writes(limit)?,
            (Kind::Memory, Version::V1) => self.v1_memory_writes(limit)?,
            _ => vec![(self.limit_file(), self.limit_setting(limit).value)],
        };
        let step = |(file, value)| Step::towards(&self.dir, file, value).transpose();
        writes.into_iter().filter_map(step).collect()
    }

    fn quota_writes(&self, limit: Limit<u64>) -> Result<Vec<(&'static str, String)>, FileError> {
        // A change of period passes through a lower ratio, which a descendant's quota may forbid.
        let period = match self.floor(&CgroupPath::root()) {
            Some(_) => self.dir.parse("cpu.cfs_period_us")?,
            None => PERIOD,
        };
        let quota = quota(limit, period);
        let mut writes = Vec::new();
        // A quota may not be below the burst.
        let burst = ["cpu.max.burst", "cpu.cfs_burst_us"].into_iter().find(|f| self.dir.has(f));
        if let (Some(file), Some(quota)) = (burst, quota) {
            writes.push((file, quota.min(self.dir.parse(file)?).to_string()));
        }
        if self.version == Version::V2 {
            writes.push(("cpu.max", self.limit_setting(limit).value));
            return Ok(writes);
        }
        // v1 checks the ratio against the parent's after each write, so pass through the lower one.
        let mut pair =
            [("cpu.cfs_quota_us", spelled(quota, "-1")), ("cpu.cfs_period_us", period.to_string())];
        if self.dir.parse::<u64>("cpu.cfs_period_us")? < period {
            pair.reverse();
        }
        writes.extend(pair);
        Ok(writes)
    }

    /// The limit on memory plus swap may never be below the one on memory. Where there is one, it
    /// moves along, so that the allowance of swap stays the same.
    fn v1_memory_writes(
        &self,
        limit: Limit<u64>,
    ) -> Result<Vec<(&'static str, String)>, FileError> {
        const WITH_SWAP: &str = "memory.memsw.limit_in_bytes";
        let new = limit.amount().unwrap_or_else(no_memory_limit);
        let mut writes = vec![(self.limit_file(), new.to_string())];
        if self.dir.has(WITH_SWAP)
            && let Some(with_swap) = bound(Some(self.dir.read(WITH_SWAP)?.trim()))
        {
            let old: u64 = self.dir.parse(self.limit_file())?;
            let moved = new.saturating_add(with_swap.saturating_sub(old)).min(no_memory_limit());
            writes.insert(usize::from(new < old), (WITH_SWAP, moved.to_string()));
        }
        Ok(writes)
    }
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
fn bound(word: Option<&str>) -> Option<u64> {
    word?.parse().ok().filter(|amount| *amount < no_memory_limit())
}

fn spelled(amount: Option<u64>, unlimited: &str) -> String {
    amount.map_or_else(|| unlimited.to_owned(), |amount| amount.to_string())
}

pub(super) fn whole_pages(bytes: u64) -> u64 {
    bytes - bytes % rustix::param::page_size() as u64
}

/// What v1 shows for no limit.
fn no_memory_limit() -> u64 {
    whole_pages(i64::MAX.unsigned_abs())
}
