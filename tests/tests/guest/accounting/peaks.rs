use cgwarden_tests::{Cgroup, Daemon, MIB, eventually, number, stat};

#[test]
fn a_short_spike_shows_in_the_window_also_below_an_earlier_one() {
    // No regular pass can happen upon a spike, so only the kernel programs can see it.
    let _daemon =
        Daemon::start("[accounting]\ncalculator = 'ebpf'\ninterval = '1h'\npeak_window = '4s'");
    let parent = Cgroup::new("spiky");
    let cgroup = parent.child("child");
    let _floor = cgroup.start("workload hold --mib 8");
    let mib = |of: &Cgroup, field| number(&stat(of.path()).row(of), field) / MIB;

    cgroup.run("workload spike --mib 96").succeeds();
    assert!(mib(&cgroup, "memory_window_peak_bytes") >= 104);
    eventually("the spike leaves the window", || mib(&parent, "memory_window_peak_bytes") < 16);
    cgroup.run("workload spike --mib 48").succeeds();

    // Each call is another reader, and none may use the peak up.
    let readers = [stat(parent.path()), stat(parent.path())];
    for row in readers.iter().flat_map(|reader| [reader.row(&cgroup), reader.row(&parent)]) {
        let [now, window, lifetime] =
            ["memory_bytes", "memory_window_peak_bytes", "memory_peak_bytes"]
                .map(|field| number(&row, field) / MIB);
        assert_eq!(row["memory_source"], "ebpf");
        assert!(now < 16 && (54..64).contains(&window) && lifetime >= 104, "{row}");
    }
}
