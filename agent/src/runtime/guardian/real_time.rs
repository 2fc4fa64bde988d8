//! Real-time priority for a thread that has little to do, and must do it at once.
//!
//! A nice value counts only within a cgroup, and a pod with a small request can wait seconds for a CPU
//! on a busy node.

use std::path::Path;
use std::{fs, io};

use cgwarden_common::model::Nanos;

use crate::kernel::host;

/// A tenant that keeps writing its own `memory.high` keeps the thread busy. So past this much CPU time
/// in a window, it takes turns like any other.
const BUDGET: Nanos = Nanos(100_000_000);
const WINDOW: Nanos = Nanos(1_000_000_000);

pub struct RealTime {
    window: Window,
    is_on: bool,
}

#[derive(Default)]
struct Window {
    ends: Nanos,
    cpu_time_at_start: Nanos,
}

impl Window {
    fn has_budget(&mut self, now: Nanos, cpu_time: Nanos) -> bool {
        if now >= self.ends {
            *self = Self { ends: now + WINDOW, cpu_time_at_start: cpu_time };
        }
        cpu_time < self.cpu_time_at_start + BUDGET
    }
}

impl RealTime {
    /// Gives it to the calling thread, if the cpu controller is on below `root`. Otherwise weights do not
    /// count, and with `CONFIG_RT_GROUP_SCHED` the thread would keep the controller from being turned on.
    pub fn take(root: &Path) -> Option<Self> {
        let enabled = fs::read_to_string(root.join("cgroup.subtree_control")).ok()?;
        enabled.split_whitespace().find(|it| *it == "cpu")?;
        let note =
            |error| tracing::debug!("wiped brakes are restored at the usual priority: {error}");
        set(true).map_err(note).ok()?;
        Some(Self { window: Window::default(), is_on: true })
    }

    /// Comes after each piece of work.
    pub fn keep_to_budget(&mut self) {
        let has_budget = self.window.has_budget(host::monotonic(), host::thread_cpu_time());
        if has_budget != self.is_on && set(has_budget).is_ok() {
            self.is_on = has_budget;
        }
    }
}

#[expect(unsafe_code, reason = "neither the standard library nor rustix has this call")]
fn set(is_on: bool) -> io::Result<()> {
    let (policy, sched_priority) =
        if is_on { (libc::SCHED_FIFO, 1) } else { (libc::SCHED_OTHER, 0) };
    // SAFETY: it only reads the parameters.
    match unsafe { libc::sched_setscheduler(0, policy, &libc::sched_param { sched_priority }) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_busy_thread_loses_it_until_the_next_window() {
        let mut window = Window::default();
        let millis = [(0, 500), (200, 590), (300, 610), (990, 900), (1_000, 910)];

        let kept = millis
            .map(|(now, used)| window.has_budget(Nanos(now * 1_000_000), Nanos(used * 1_000_000)));

        assert_eq!(kept, [true, true, false, false, true]);
    }
}
