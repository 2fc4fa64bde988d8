//! The kernel's own figures for a cgroup, read the same way on every layout.
//!
//! They are the tests' ground truth, so they share no code with the agent.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use crate::{Cgroup, Layout, machine};

/// A CPU quota: so much time in each period.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CpuLimit {
    /// The CPU time allowed.
    pub quota: Duration,
    /// How often it is granted.
    pub period: Duration,
}

impl CpuLimit {
    /// The limit in thousandths of a CPU.
    pub fn millicores(self) -> u128 {
        self.quota.as_micros() * 1000 / self.period.as_micros()
    }
}

impl Cgroup {
    /// The path of one of its files, in the hierarchy that the name's prefix selects.
    pub fn file(&self, name: &str) -> PathBuf {
        self.dir(name.split_once('.').map_or(name, |(controller, _)| controller)).join(name)
    }

    /// The contents of one of its files, without the final newline.
    #[track_caller]
    pub fn read(&self, name: &str) -> String {
        match fs::read_to_string(self.file(name)) {
            Ok(text) => text.trim_end().to_owned(),
            Err(error) => panic!("cannot read {name} of {self}: {error}"),
        }
    }

    /// Writes one of its files.
    #[track_caller]
    pub fn write(&self, name: &str, value: impl ToString) {
        let value = value.to_string();
        if let Err(error) = fs::write(self.file(name), &value) {
            panic!("cannot write {value:?} to {name} of {self}: {error}");
        }
    }

    /// The number in a file that holds only one.
    #[track_caller]
    pub fn number(&self, name: &str) -> u64 {
        parse(&self.read(name))
    }

    /// The number after `key` in a file such as `cpu.stat`.
    #[track_caller]
    pub fn field(&self, name: &str, key: &str) -> u64 {
        let text = self.read(name);
        let value = text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' '));
        let Some(value) = value else { panic!("{name} of {self} has no {key}:\n{text}") };
        parse(value)
    }

    /// Its CPU time, descendants included: in whole microseconds on v2, in nanoseconds on v1.
    #[track_caller]
    pub fn cpu_time(&self) -> Duration {
        if is_v2() {
            Duration::from_micros(self.field("cpu.stat", "usage_usec"))
        } else {
            Duration::from_nanos(self.number("cpuacct.usage"))
        }
    }

    /// The bytes charged to it.
    #[track_caller]
    pub fn memory(&self) -> u64 {
        self.number(if is_v2() { "memory.current" } else { "memory.usage_in_bytes" })
    }

    /// How many of its processes the OOM killer has ended.
    #[track_caller]
    pub fn oom_kills(&self) -> u64 {
        self.field(if is_v2() { "memory.events" } else { "memory.oom_control" }, "oom_kill")
    }

    /// Its memory limit in bytes, if it has one.
    #[track_caller]
    pub fn memory_limit(&self) -> Option<u64> {
        // v1 spells "unlimited" as the last page boundary below 2^63.
        limit(&self.read(memory_limit_file())).filter(|&bytes| bytes < 1 << 62)
    }

    /// Limits its memory, behind the agent's back.
    #[track_caller]
    pub fn set_memory_limit(&self, bytes: u64) {
        self.write(memory_limit_file(), bytes);
    }

    /// Its CPU quota, if it has one.
    #[track_caller]
    pub fn cpu_limit(&self) -> Option<CpuLimit> {
        let both = if is_v2() {
            self.read("cpu.max")
        } else {
            format!("{} {}", self.read("cpu.cfs_quota_us"), self.read("cpu.cfs_period_us"))
        };
        let (quota, period) = both.split_once(' ').expect("a quota comes with a period");
        let (quota, period) = (limit(quota)?, parse(period));
        Some(CpuLimit {
            quota: Duration::from_micros(quota),
            period: Duration::from_micros(period),
        })
    }
}

fn is_v2() -> bool {
    machine().layout == Layout::V2
}

fn memory_limit_file() -> &'static str {
    if is_v2() { "memory.max" } else { "memory.limit_in_bytes" }
}

#[track_caller]
fn limit(text: &str) -> Option<u64> {
    if matches!(text, "max" | "-1") { None } else { Some(parse(text)) }
}

#[track_caller]
fn parse(text: &str) -> u64 {
    let Ok(number) = text.parse() else { panic!("expected a number, found {text:?}") };
    number
}
