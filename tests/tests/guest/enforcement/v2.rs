//! `elastic`, which needs `memory.high`.

use cgwarden_tests::{Cgroup, Daemon, MIB, Process, cgwarden, events, eventually};

use super::{TERMINATED, kill_of, listed, wait_until_managed};

const RULES: &str = "
    [[rule]]
    match = '/pool/spare-*'
    enforcement = 'elastic'
    limits.memory = '24Mi'
    class = 'opportunistic'

    [[rule]]
    match = '/pool/job-*'
    enforcement = 'elastic'
    limits.memory = '24Mi'";

fn pool() -> Cgroup {
    let pool = Cgroup::create("/pool");
    pool.set_memory_limit(256 * MIB);
    pool
}

fn throttle(pool: &Cgroup) -> Option<u64> {
    pool.read("memory.high").trim().parse().ok()
}

fn wait_for_throttle(pool: &Cgroup) -> u64 {
    eventually("the parent is throttled", || throttle(pool).is_some());
    throttle(pool).unwrap()
}

/// Takes memory in `filler` until the pool is short, but not yet slowed.
fn fill(pool: &Cgroup, high: u64, filler: &Cgroup) -> Process {
    filler.start(&format!("workload hold --mib {}", (high - pool.memory()) / MIB - 3))
}

#[test]
fn containers_burst_and_then_go_one_at_a_time_in_order() {
    let pool = pool();
    let made = [("job-a", 40), ("spare-d", 40), ("spare-e", 16), ("spare-c", 16), ("job-b", 16)];
    let [a, d, e, c, b] = made.map(|(name, mib)| {
        let cgroup = pool.child(name);
        (cgroup.start(&format!("workload hold --mib {mib}")), cgroup)
    });
    let (unmanaged, mut victims) = (pool.child("unmanaged"), vec![d, c, e, a, b]);
    let _daemon = Daemon::start(RULES);
    victims.iter().for_each(|(_, cgroup)| wait_until_managed(cgroup));
    let high = wait_for_throttle(&pool);
    assert!(victims.iter().all(|(_, cgroup)| cgroup.memory_limit().is_none()));

    let mut fillers = Vec::new();
    for turn in 0..victims.len() {
        assert!(victims[turn..].iter_mut().all(|(process, _)| process.is_running()), "{turn}");
        fillers.push(fill(&pool, high, &unmanaged));
        victims[turn].0.wait().exits(TERMINATED);
        let kill = kill_of(&victims[turn].1);
        assert_eq!(kill["status"], -104);
        assert_eq!(kill["limiting_cgroup"], "/pool");
        assert_eq!(kill["limit_bytes"], 256 * MIB);
    }

    fillers.push(fill(&pool, high, &unmanaged));
    eventually("the throttle is lifted, as no victim is left", || throttle(&pool).is_none());
    assert!(fillers.iter_mut().all(Process::is_running));
    assert_eq!(pool.oom_kills(), 0);
    assert!(events("--kind drift").is_empty());
}

#[test]
fn cache_is_spared_and_a_hog_is_taken_before_the_oom_killer_acts() {
    let pool = pool();
    let (hog, reader) = (pool.child("job-hog"), pool.child("job-reader"));
    let _daemon = Daemon::start(RULES);
    [&hog, &reader].into_iter().for_each(wait_until_managed);
    wait_for_throttle(&pool);

    let mut cache = reader.start("workload cache --mib 280");
    hog.run("workload hog");

    assert_eq!(kill_of(&hog)["mode"], "elastic");
    assert!(cache.is_running());
    assert_eq!(pool.oom_kills(), 0);
    assert_eq!(listed(&hog)["in_force"], "elastic");
}

#[test]
fn the_throttle_goes_on_a_pause_with_the_last_container_and_with_the_daemon() {
    let pool = pool();
    let job = pool.child("job-1");
    let mut daemon = Daemon::start(RULES);
    let wait_for_lift = || eventually("the throttle is lifted", || throttle(&pool).is_none());

    wait_for_throttle(&pool);
    cgwarden("pause").succeeds();
    wait_for_lift();
    cgwarden("resume").succeeds();

    wait_for_throttle(&pool);
    job.remove();
    wait_for_lift();

    let _next = pool.child("job-2");
    wait_for_throttle(&pool);
    daemon.kill();
    wait_for_lift();
}

#[test]
fn a_dry_run_names_the_victim_and_touches_nothing() {
    let pool = pool();
    let (spare, job) = (pool.child("spare-1"), pool.child("job-1"));
    let mut daemon = Daemon::start_with(RULES, "--dry-run");
    [&spare, &job].into_iter().for_each(wait_until_managed);

    let mut victim = spare.start("workload hold --mib 40");
    let _filler = fill(&pool, 248 * MIB, &job);
    daemon.wait_for_log("would kill /pool/spare-1");
    cgwarden("stat /pool --count 2 --interval 1s").succeeds();

    assert_eq!(daemon.log().matches("would kill").count(), 1);
    assert!(victim.is_running());
    assert_eq!(throttle(&pool), None);
}

#[test]
fn strict_without_a_memory_controller_is_not_in_force() {
    let batch = Cgroup::create("/batch");
    let bare = batch.bare_child("bare");
    let mut daemon = Daemon::start("rule = [{ match = '/batch/*', limits.memory = '32Mi' }]");

    daemon.wait_for_log("it has no memory controller");
    assert!(listed(&bare)["in_force"].is_null());
    assert!(listed(&bare)["reason"].as_str().unwrap().contains("no memory controller"));

    batch.write("cgroup.subtree_control", "+memory");
    eventually("it is in force", || listed(&bare)["in_force"] == "strict");
}
