//! The soak beside a unit and a container of Docker, which are rescued and resized through their owners.

mod unified {
    use std::sync::atomic::{AtomicU32, Ordering};

    use cgwarden_tests::{MIB, cgwarden, poll_for, run};
    use fastrand::Rng;

    use super::super::{SETTLING, mischief, soak};
    use crate::owned::{Owned, Owner, burst_rule};

    /// Says whether it was rescued.
    fn burst(rng: &mut Rng, owned: &Owned) -> bool {
        mischief::rest(rng, 10.0);
        cgwarden(&format!("resize {} --set memory=48Mi", owned.name));
        let is_ready = || {
            let is_braked = owned.cgroup.read("memory.high") != "max";
            (is_braked && owned.cgroup.memory_limit() == Some(48 * MIB)).then_some(())
        };
        poll_for(SETTLING, SETTLING / 100, is_ready).is_some()
            && owned.run("workload spike --mib 100 --hold 1ms").status == 0
    }

    #[test]
    fn through_owners_too_the_numbers_hold_and_nothing_leaks() {
        let owners = [(Owner::Systemd, "web"), (Owner::Docker("systemd").start(), "db")];
        let rules: String = owners.iter().map(|(owner, name)| burst_rule(*owner, name)).collect();
        let [unit, container] = owners.map(|(owner, name)| Owned::start(owner, name, ""));
        let rescues = [0, 0].map(AtomicU32::new);
        let tally =
            |of: usize, is_done: bool| _ = rescues[of].fetch_add(is_done.into(), Ordering::Relaxed);

        soak(
            &rules,
            &[
                &|rng| tally(0, burst(rng, &unit)),
                &|rng| tally(1, burst(rng, &container)),
                &|rng| {
                    mischief::rest(rng, 60.0);
                    run("systemctl daemon-reload").succeeds();
                },
            ],
        );

        let kills = [&unit, &container].map(|it| it.cgroup.oom_kills());
        println!("the unit and the container had {rescues:?} bursts rescued, and {kills:?} kills");
        assert!(rescues.iter().all(|it| it.load(Ordering::Relaxed) > 0) && kills == [0, 0]);
    }
}
