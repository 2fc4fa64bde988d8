//! Which kinds of memory make a container grow, and which do not.

use cgwarden_tests::{
    Cgroup, Daemon, Layout, MIB, Process, eventually, machine, node, number, run, stat,
};

use super::scaled;

const FROM_32_MIB: &str = "limits.memory = '32Mi'\nautoscale.max.memory = '512Mi'";

/// Keeps reading a mapped file of 80 MiB.
pub fn reader(cgroup: &Cgroup) -> Process {
    run("dd if=/dev/zero of=/data/hot bs=1M count=80").succeeds();
    node::drop_caches();
    cgroup.start("workload reread /data/hot")
}

/// Waits until the reader has made twenty passes without the disk.
fn await_no_refaults(cgroup: &Cgroup, reader: &Process) {
    let turnover = if machine().layout == Layout::V2 { "pgsteal" } else { "pgpgin" };
    let now = || (cgroup.field("memory.stat", turnover), reader.stdout().len());
    let mut since = now();
    eventually("the refaults stop", || {
        let (turnover, passes) = now();
        if turnover != since.0 {
            since = (turnover, passes);
        }
        passes >= since.1 + 20
    });
}

#[test]
fn sockets_are_needed() {
    let (_daemon, cgroup) = scaled("", FROM_32_MIB);

    let _server = cgroup.start("workload sockets --count 40000");

    assert!(cgroup.memory_limit() > Some(96 * MIB) && cgroup.oom_kills() == 0);
    let row = stat(cgroup.path()).row(&cgroup);
    assert!(number(&row, "memory_kernel_bytes") > 96 * MIB, "{row}");
    assert!(number(&row, "memory_need_bytes") > 96 * MIB, "{row}");
}

#[test]
fn names_that_were_looked_up_are_not() {
    let (_daemon, cgroup) = scaled("", FROM_32_MIB);

    cgroup.run("workload names --count 200000").succeeds();

    let peak = number(&stat(cgroup.path()).row(&cgroup), "memory_peak_bytes");
    assert!(peak > 20 * MIB, "the names should have filled it");
    assert_eq!(cgroup.memory_limit(), Some(32 * MIB));
}

/// From 256 MiB, with slack that goes back within seconds.
fn shrinking() -> (Daemon, Cgroup) {
    scaled(
        "accounting = { interval = '200ms', peak_window = '1s' }",
        "limits.memory = '256Mi'\n\
         autoscale = { min.memory = '32Mi', max.memory = '512Mi', window = '6s' }",
    )
}

#[test]
fn slack_is_given_back_down_to_the_cache_that_is_in_use_and_no_further() {
    let (_daemon, cgroup) = shrinking();
    let reader = reader(&cgroup);

    eventually("it has shrunk", || cgroup.memory_limit() < Some(150 * MIB));

    for _ in 0..4 {
        await_no_refaults(&cgroup, &reader);
        assert!(cgroup.memory_limit() > Some(80 * MIB));
    }
}

mod v2 {
    #[test]
    fn cache_that_is_read_back_is_needed() {
        super::assert_growth_for_hot_cache();
    }
}

/// Linux 5.10 counts no refaults on v1.
mod pure_v1 {
    #[test]
    fn cache_that_is_read_back_is_needed() {
        super::assert_growth_for_hot_cache();
    }
}

mod hybrid {
    use super::*;

    #[test]
    fn cache_wins_slack_back_though_no_refaults_are_counted() {
        let (_daemon, cgroup) = shrinking();
        eventually("it has shrunk", || cgroup.memory_limit() < Some(64 * MIB));

        let reader = reader(&cgroup);

        await_no_refaults(&cgroup, &reader);

        run("truncate -s 400M /data/vast").succeeds();
        let reader = cgroup.start("workload reread /data/vast");
        eventually("it has its own limit back", || cgroup.memory_limit() >= Some(256 * MIB));
        let passes = reader.stdout().len();
        eventually("it has read on", || reader.stdout().len() > passes + 1);
        assert_eq!(cgroup.memory_limit(), Some(256 * MIB));
    }
}

fn assert_growth_for_hot_cache() {
    let (_daemon, cgroup) = scaled("", "limits.memory = '128Mi'\nautoscale.max.memory = '512Mi'");
    let _heap = cgroup.start("workload hold --mib 70");

    let reader = reader(&cgroup);

    await_no_refaults(&cgroup, &reader);
    let limit = cgroup.memory_limit().unwrap() / MIB;
    assert!((150..256).contains(&limit), "{limit}");
    eventually("it is published", || {
        let row = stat(cgroup.path()).row(&cgroup);
        number(&row, "memory_refaulted_bytes") > 0 && number(&row, "memory_need_bytes") > 90 * MIB
    });
}

#[test]
fn a_record_has_the_peak_need_without_the_cache_beside_it() {
    let _daemon = Daemon::start("accounting.interval = '200ms'");
    let cgroup = Cgroup::new("job");
    let cache = cgroup.start("workload cache --mib 60");
    eventually("the cache has been seen", || {
        stat(cgroup.path()).row(&cgroup)["memory_reclaimable_bytes"].as_u64() > Some(58 * MIB)
    });

    cgroup.run("workload spike --mib 100").succeeds();
    drop(cache);
    cgroup.remove();

    let record = cgwarden_tests::record(&cgroup);
    let [peak, error] =
        ["memory_need_peak_bytes", "memory_need_peak_error_bytes"].map(|it| number(&record, it));
    assert!(peak < 110 * MIB && peak + error >= 95 * MIB && error < 20 * MIB, "{record}");
    assert!(number(&record, "memory_file_bytes") >= 58 * MIB, "{record}");
}

mod since_6_1 {
    use cgwarden_tests::{cgwarden, events};

    use super::*;

    #[test]
    fn a_leak_into_swap_is_reported_and_dies_once_swap_is_limited() {
        node::add_swap();
        let (_daemon, cgroup) = scaled("", "limits.memory = '64Mi'\nautoscale.max.memory = '96Mi'");

        let leak = cgroup.start("workload grow --mib 140 --every 10ms");

        eventually("it is reported", || !events("--kind swapping").is_empty());
        eventually("what is swapped out is needed", || {
            number(&stat(cgroup.path()).row(&cgroup), "memory_need_bytes") >= 135 * MIB
        });
        drop(leak);
        cgwarden("run --set memory=64Mi,swap=16Mi -- workload hold --mib 100").exits(137);
        cgwarden("run --set memory=64Mi,swap=64Mi -- workload spike --mib 100").succeeds();
    }

    #[test]
    fn a_shrink_drops_cache_and_swaps_nothing() {
        node::add_swap();
        let cgroup = Cgroup::new("mixed");
        let _heap = cgroup.start("workload hold --mib 40");
        let _cache = cgroup.start("workload cache --mib 80");
        // Cache that has been used again is dropped only along with the heap's oldest pages.
        cgroup.run("sh -c 'cat /data/cache-* /data/cache-* >/dev/null'").succeeds();

        cgwarden(&format!("resize {cgroup} --set memory=48Mi")).succeeds();

        assert!(cgroup.memory() <= 48 * MIB);
        assert_eq!(node::meminfo("SwapFree"), node::meminfo("SwapTotal"));
    }
}
