use cgwarden_tests::{Cgroup, eventually};

use super::scaled;

fn millicores(cgroup: &Cgroup) -> u128 {
    cgroup.cpu_limit().map_or(0, |limit| limit.millicores())
}

#[test]
fn a_service_with_short_bursts_stops_being_throttled() {
    let (_daemon, cgroup) = scaled("", "limits.cpu = '130m'\nautoscale.max.cpu = 2");
    let mut service = cgroup.start("workload serve --cpu 30ms");
    let served = |service: &cgwarden_tests::Process| service.stdout().matches("served").count();

    eventually("five requests in a row go unthrottled", || {
        let (throttled, until) = (cgroup.field("cpu.stat", "nr_throttled"), served(&service) + 5);
        service.wait_until("it has served them", |it| {
            served(it) >= until || cgroup.field("cpu.stat", "nr_throttled") > throttled
        });
        cgroup.field("cpu.stat", "nr_throttled") == throttled
    });

    assert!(cgroup.field("cpu.stat", "nr_throttled") > 0 && millicores(&cgroup) > 130);
}
