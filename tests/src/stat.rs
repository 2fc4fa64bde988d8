//! What `cgwarden stat` says, and whether that is what the kernel says.

use std::time::Duration;

use serde_json::Value;

use crate::{Cgroup, Output, cgwarden, eventually_some};

/// A prompt `cgwarden stat --json`, with further arguments.
#[track_caller]
pub fn stat(arguments: &str) -> Output {
    cgwarden(&format!("stat --json --interval 10ms {arguments}")).succeeds()
}

/// A field that must be a whole number.
#[track_caller]
pub fn number(row: &Value, field: &str) -> u64 {
    let Some(number) = row[field].as_u64() else { panic!("expected a number as {field} in {row}") };
    number
}

impl Cgroup {
    /// Its line from `stat`, and what `kernel` read both before and after that.
    #[track_caller]
    pub fn stat_while_quiet<T: PartialEq>(
        &self,
        flags: &str,
        kernel: impl Fn(&Self) -> T,
    ) -> (Value, T) {
        eventually_some(&format!("{self} is quiet"), || {
            let before = kernel(self);
            let row = stat(&format!("{self} {flags}")).row(self);
            (kernel(self) == before).then_some((row, before))
        })
    }

    /// Asserts that the kernel programs alone, with nothing taken from a file, have counted the
    /// kernel's own total to the microsecond. Returns that total.
    #[track_caller]
    pub fn assert_counted_exactly(&self, flags: &str) -> Duration {
        let (row, kernel) = self.stat_while_quiet(flags, Self::cpu_time);
        assert_eq!(
            (row["cpu_source"].as_str(), number(&row, "cpu_seed_ns")),
            (Some("ebpf"), 0),
            "{row}"
        );
        let counted = Duration::from_nanos(number(&row, "cpu_usage_ns"));
        assert_eq!(counted.as_micros(), kernel.as_micros(), "{row}");
        kernel
    }
}
