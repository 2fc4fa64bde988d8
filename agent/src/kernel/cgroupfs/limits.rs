//! Which files hold a request or a limit on v1 and v2, and in what order they may be written.

use cgwarden_common::model::{CgroupPath, Limit, Resource};

use super::{Controller, Dir, FileError, Hierarchies, Step, Version};

/// The period of every CPU quota that the agent sets, in microseconds.
const PERIOD: u64 = 100_000;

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
        let kind = match resource {
            Resource::Cpu => Kind::Cpu,
            Resource::Memory => Kind::Memory,
            Resource::Pids => Kind::Pids,
            Resource::Declared(_) => return None,
        };
        let hierarchy = all.with(Controller::of(resource)?)?;
        let control = Self { kind, version: hierarchy.version, dir: hierarchy.dir(cgroup) };
        control.dir.has(control.limit_file()).then_some(control)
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

    /// The limit that the kernel keeps when it is given this one.
    pub fn rounded(&self, limit: Limit<u64>) -> Limit<u64> {
        match (self.kind, limit) {
            (Kind::Memory, Limit::At(bytes)) if bytes >= no_memory_limit() => Limit::Unlimited,
            (Kind::Memory, Limit::At(bytes)) => Limit::At(whole_pages(bytes)),
            _ => limit,
        }
    }

    /// The write that sets a request: a CPU weight, or a memory protection.
    pub fn request_step(&self, request: u64) -> Result<Option<Step>, FileError> {
        // One core gets the default weight of either version.
        let (file, value) = match (self.kind, self.version) {
            (Kind::Cpu, Version::V1) => {
                ("cpu.shares", (request.saturating_mul(1_024) / 1_000).clamp(2, 1 << 18))
            }
            (Kind::Cpu, Version::V2) => ("cpu.weight", (request / 10).clamp(1, 10_000)),
            (Kind::Memory, Version::V2) => ("memory.low", whole_pages(request)),
            // v1 has only the soft limit, which is deprecated, and which some kernels ignore.
            (Kind::Memory, Version::V1) | (Kind::Pids, _) => return Ok(None),
        };
        Step::towards(&self.dir, file, value)
    }

    /// The writes that set a limit, in an order that the kernel accepts.
    pub fn limit_steps(&self, limit: Limit<u64>) -> Result<Vec<Step>, FileError> {
        let limit = self.rounded(limit);
        let writes = match (self.kind, self.version) {
            (Kind::Cpu, _) => self.quota_writes(limit)?,
            (Kind::Memory, Version::V1) => self.v1_memory_writes(limit)?,
            _ => vec![(self.limit_file(), spelled(limit.amount(), "max"))],
        };
        let step = |(file, value)| Step::towards(&self.dir, file, value).transpose();
        writes.into_iter().filter_map(step).collect()
    }

    fn quota_writes(&self, limit: Limit<u64>) -> Result<Vec<(&'static str, String)>, FileError> {
        let quota = limit.amount().map(|millicores| millicores.saturating_mul(PERIOD / 1_000));
        let mut writes = Vec::new();
        // A quota may not be below the burst.
        let burst = ["cpu.max.burst", "cpu.cfs_burst_us"].into_iter().find(|f| self.dir.has(f));
        if let (Some(file), Some(quota)) = (burst, quota) {
            writes.push((file, quota.min(self.dir.parse(file)?).to_string()));
        }
        if self.version == Version::V2 {
            writes.push(("cpu.max", format!("{} {PERIOD}", spelled(quota, "max"))));
            return Ok(writes);
        }
        // v1 checks the ratio against the parent's after each write, so pass through the lower one.
        let mut pair =
            [("cpu.cfs_quota_us", spelled(quota, "-1")), ("cpu.cfs_period_us", PERIOD.to_string())];
        if self.dir.parse::<u64>("cpu.cfs_period_us")? < PERIOD {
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
