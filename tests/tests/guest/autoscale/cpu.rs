use cgwarden_tests::{Cgroup, Daemon, cgwarden, eventually};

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

#[test]
fn two_queues_that_wait_to_grow_end_at_their_fair_shares() {
    let rule = |name| {
        format!(
            "[[rule]]\nmatch = '/{name}'\nqueue = '{name}'\nlimits.cpu = '50m'\nautoscale.max.cpu = 1\n"
        )
    };
    let mut daemon = Daemon::start(&format!(
        "node.capacity.cpu = '700m'\nqueue = {{ a.weight = 2, b.weight = 1 }}\n{}{}",
        rule("a"),
        rule("b")
    ));
    let [a, b, bystander, blocker] = ["/a", "/b", "/bystander", "/blocker"].map(Cgroup::create);
    cgwarden("resize /bystander --set cpu=100m").succeeds();
    cgwarden("resize /blocker --set cpu=500m").succeeds();
    eventually("both are limited", || [&a, &b].map(millicores) == [50, 50]);
    let _spinners = [&a, &b].map(|cgroup| cgroup.start("workload spin"));
    ["/a waits", "/b waits"].into_iter().for_each(|line| daemon.wait_for_log(line));

    drop(blocker);

    eventually("the node is full again", || millicores(&a) + millicores(&b) == 600);
    assert_eq!([&a, &b, &bystander].map(millicores), [400, 200, 100]);
}
