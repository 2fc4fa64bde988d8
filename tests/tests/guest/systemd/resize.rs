//! A unit gets its size through systemd, and keeps it.

use cgwarden_tests::{Daemon, Layout, MIB, eventually, machine};

use super::{Service, reload};

fn a_resize_survives_a_reload() {
    let service = Service::start("sleep 1000");
    service.resize("--set cpu=1 --dry-run").succeeds();
    assert_eq!(service.show("CPUQuotaPerSecUSec"), "infinity");

    service.resize("--set cpu=255m,memory=64Mi,pids=20").succeeds();

    let check = || {
        assert_eq!(service.limits(), (Some(260), Some(64)));
        assert_eq!(service.cgroup.number("pids.max"), 20);
        if machine().layout == Layout::V2 {
            assert_eq!(service.cgroup.number("cpu.weight"), 25);
            assert_eq!(service.cgroup.number("memory.low"), 64 * MIB);
        } else {
            assert_eq!(service.cgroup.number("cpu.shares"), 256);
        }
        let shown = ["CPUQuotaPerSecUSec", "CPUWeight", "MemoryMax", "TasksMax"];
        assert_eq!(shown.map(|name| service.show(name)), ["260ms", "25", "67108864", "20"]);
    };
    check();
    reload();
    check();

    service.resize("--limit cpu=max,memory=max").succeeds();
    assert_eq!(service.limits(), (None, None));
    assert_eq!(service.show("MemoryMax"), "infinity");
}

#[test]
fn a_unit_is_resized_without_a_daemon() {
    a_resize_survives_a_reload();
}

#[test]
fn a_unit_is_resized_through_the_daemon() {
    let _daemon = Daemon::start("");
    a_resize_survives_a_reload();
}

#[test]
fn a_shrink_below_anonymous_memory_is_refused_and_the_service_lives() {
    let service = Service::workload("hold --mib 24");
    service.resize("--set cpu=1,memory=64Mi").succeeds();

    service.resize("--set cpu=500m,memory=16Mi").exits(1).complains("cannot be reclaimed");

    assert_eq!(service.limits(), (Some(1000), Some(64)));
    assert_eq!(service.show("MemoryMax"), "67108864");
    assert_eq!(service.show("ActiveState"), "active");
    assert_eq!(service.cgroup.oom_kills(), 0);
}

#[test]
fn a_shrink_below_clean_cache_succeeds() {
    let service = Service::workload("cache --mib 32");
    assert!(service.cgroup.memory() >= 32 * MIB);

    service.resize("--set memory=12Mi").succeeds();

    assert_eq!(service.limits(), (None, Some(12)));
    assert_eq!(service.show("ActiveState"), "active");
}

#[test]
fn a_rule_sizes_a_service() {
    let _daemon = Daemon::start(
        r#"
        [[rule]]
        match = "/test.slice/*.service"
        limits = { cpu = "250m", memory = "32Mi" }
        "#,
    );
    let service = Service::start("sleep 1000");

    eventually("the service is limited", || service.limits() == (Some(250), Some(32)));

    assert_eq!(service.show("CPUQuotaPerSecUSec"), "250ms");
    assert_eq!(service.show("MemoryMax"), "33554432");
}

#[test]
fn a_unit_keeps_its_period_and_takes_its_own_memory_high_along() {
    let service = Service::start(
        "-p CPUQuota=50% -p CPUQuotaPeriodSec=10ms -p MemoryMax=64M -p MemoryHigh=48M sleep 1000",
    );

    service.resize("--set cpu=1,memory=256Mi").succeeds();
    reload();

    assert_eq!(service.limits(), (Some(1000), Some(256)));
    assert_eq!(service.cgroup.cpu_limit().unwrap().period.as_millis(), 10);
    if machine().layout == Layout::V2 {
        assert_eq!(service.cgroup.number("memory.high"), 192 * MIB);
        service.resize("--limit swap=16Mi").succeeds();
        assert_eq!(service.show("MemorySwapMax"), "16777216");
    }
}
