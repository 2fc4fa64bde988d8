//! How the agent's cost grows with the cgroups.

use std::process::ExitCode;
use std::time::Instant;

use cgwarden_tests::bench::Target::{AtLeast, AtMost};
use cgwarden_tests::bench::{Series, interleave, require};
use cgwarden_tests::{Cgroup, MIB};

use super::agent_for;

const ROUNDS: usize = 7;

/// The milliseconds of a pass, and the MiB of the daemon and its maps. The sweep visits all of a
/// hierarchy, so the cgroups of one size must be gone before the next is measured.
fn cost_of(cgroups: usize) -> [f64; 2] {
    let subtree = Cgroup::new("cgwarden-bench");
    let _cgroups = subtree.children(cgroups);
    let agent = agent_for(&subtree, "hybrid");
    let time = Series((0..5).map(|_| agent.pass_time()).collect()).median();
    [time, (agent.resident_bytes() + agent.map_bytes(0)) as f64 / MIB as f64]
}

#[test]
fn from_a_thousand_cgroups_to_ten_thousand() -> ExitCode {
    let rounds = Vec::from_iter((0..ROUNDS).map(|_| [1_000, 10_000].map(cost_of)));

    require([(0, "a pass, ms"), (1, "the daemon and its maps, MiB")].map(|(figure, what)| {
        let [few, many] =
            [0, 1].map(|size| Series(rounds.iter().map(|round| round[size][figure]).collect()));
        few.show(&format!("{what}, at 1,000 cgroups"));
        many.show("at 10,000");
        many.over(&few).judge("growth, times", AtMost(10.0))
    }))
}

#[test]
fn stat_of_one_among_25_000() -> ExitCode {
    let subtree = Cgroup::new("cgwarden-bench");
    let cgroups = subtree.children(25_000);
    let agent = agent_for(&subtree, "hybrid");
    let time = |cgroup: &Cgroup| {
        let began = Instant::now();
        let answer = agent.get(&format!("/v1/snapshot?fresh=true&cgroup={cgroup}"));
        assert!(answer.contains(r#""cpu_source":"ebpf""#));
        began.elapsed().as_secs_f64() * 1e3
    };

    let [one, all] = interleave(15, [&mut || time(&cgroups[12_345]), &mut || time(&subtree)]);

    one.show("fresh readings of one, ms");
    all.show("of all, ms");
    require([all.over(&one).judge("times less", AtLeast(20.0))])
}
