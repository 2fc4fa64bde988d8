use std::time::{Duration, Instant};

use cgwarden_tests::{Cgroup, Daemon, MIB, eventually, eventually_some, number, stat};

use super::BOTH_MODES;

const WINDOW: Duration = Duration::from_secs(4);

/// What `look` sees after a spike. A guest that outlasts the window has shown nothing, and tries again.
fn after_spike<T>(cgroup: &Cgroup, mib: u64, look: impl Fn() -> T) -> T {
    eventually_some("a spike is looked at within the window", || {
        let began = Instant::now();
        cgroup.run(&format!("workload spike --mib {mib}")).succeeds();
        Some(look()).filter(|_| began.elapsed() < WINDOW)
    })
}

#[test]
fn a_short_spike_shows_in_the_window_also_below_an_earlier_one() {
    BOTH_MODES.into_iter().for_each(assert_spikes_show);
}

fn assert_spikes_show(mode: &str) {
    // No regular pass can happen upon a spike, so only the kernel programs can see it.
    let _daemon = Daemon::start(&format!(
        "{mode}\naccounting.interval = '1h'\naccounting.peak_window = '{WINDOW:?}'"
    ));
    let parent = Cgroup::new("spiky");
    let cgroup = parent.child("child");
    let _floor = cgroup.start("workload hold --mib 8");
    let mib = |of: &Cgroup, field| number(&stat(of.path()).row(of), field) / MIB;

    assert!(after_spike(&cgroup, 96, || mib(&cgroup, "memory_window_peak_bytes")) >= 104);
    eventually("the spike leaves the window", || mib(&parent, "memory_window_peak_bytes") < 16);

    // Each call is another reader, and none may use the peak up.
    let readers = after_spike(&cgroup, 48, || [stat(parent.path()), stat(parent.path())]);
    for row in readers.iter().flat_map(|reader| [reader.row(&cgroup), reader.row(&parent)]) {
        let [now, window, lifetime] =
            ["memory_bytes", "memory_window_peak_bytes", "memory_peak_bytes"]
                .map(|field| number(&row, field) / MIB);
        assert_eq!(row["memory_source"], "ebpf");
        assert!(now < 16 && (54..64).contains(&window) && lifetime >= 104, "{row}");
    }
}
