//! The soak beside a unit and a container of Docker, which are rescued and resized through their owners.

mod unified {
    use std::ops::Range;
    use std::sync::Mutex;
    use std::time::{Duration, Instant};

    use cgwarden_tests::{MIB, cgwarden, poll_for, run};
    use fastrand::Rng;

    use super::super::{mischief, soak};
    use crate::owned::{Owned, Owner, burst_rule};

    #[derive(Debug)]
    struct Burst {
        owner: Owner,
        time: Range<Instant>,
        has_survived: bool,
    }

    /// There is none unless it gets back to its first size in good time.
    fn burst(rng: &mut Rng, owned: &Owned) -> Option<Burst> {
        mischief::rest(rng, 10.0);
        cgwarden(&format!("resize {} --set memory=48Mi", owned.name));
        poll_for(Duration::from_secs(30), Duration::from_millis(300), || {
            let is_braked = owned.cgroup.read("memory.high") != "max";
            (is_braked && owned.cgroup.memory_limit() == Some(48 * MIB)).then(Instant::now)
        })
        .map(|began| {
            let _bursting = mischief::BURSTS.read().unwrap();
            let has_survived = owned.run("workload spike --mib 100 --hold 1ms").status == 0;
            Burst { owner: owned.owner, time: began..Instant::now(), has_survived }
        })
    }

    #[test]
    fn through_owners_too_no_burst_is_killed_while_a_daemon_runs() {
        let owners = [(Owner::Systemd, "web"), (Owner::Docker("systemd").start(), "db")];
        let rules: String = owners.iter().map(|(owner, name)| burst_rule(*owner, name)).collect();
        let [unit, container] = owners.map(|(owner, name)| Owned::start(owner, name, ""));
        let bursts = Mutex::new(Vec::new());
        let note = |burst: Option<Burst>| bursts.lock().unwrap().extend(burst);
        let reload = |rng: &mut Rng| {
            mischief::rest(rng, 60.0);
            run("systemctl daemon-reload").succeeds();
        };

        let absences = soak(
            &rules,
            &[&|rng| note(burst(rng, &unit)), &|rng| note(burst(rng, &container)), &reload],
        );

        let (survived, killed): (Vec<_>, Vec<_>) =
            bursts.into_inner().unwrap().into_iter().partition(|it| it.has_survived);
        let counts =
            owners.map(|(owner, _)| survived.iter().filter(|it| it.owner == owner).count());
        println!(
            "the unit and the container survived {counts:?} bursts, and {} were killed",
            killed.len()
        );
        for Burst { time, owner, .. } in killed {
            let overlaps = |away: &Range<Instant>| away.start < time.end && time.start < away.end;
            assert!(absences.iter().any(overlaps), "{owner:?}: {time:?}, and {absences:?}");
        }
        assert!(!counts.contains(&0));
    }
}
