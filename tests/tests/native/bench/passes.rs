//! How the agent's cost grows with the cgroups and the CPUs.

use std::fs;
use std::process::ExitCode;

use cgwarden_tests::bench::Target::AtMost;
use cgwarden_tests::bench::{Agent, Series, require};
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
fn the_maps_at_64_cpus() -> ExitCode {
    let possible = fs::read_to_string("/sys/devices/system/cpu/possible").expect("/sys is mounted");
    let last_cpu = possible.trim().rsplit(['-', ',']).next().and_then(|it| it.parse::<u64>().ok());
    let more_cpus = 63_u64.saturating_sub(last_cpu.expect("the list ends in a number"));

    let bytes = Agent::start("accounting.map_capacity = 4096", "").map_bytes(more_cpus);

    let mib = Series(vec![bytes as f64 / MIB as f64]);
    require([mib.judge("maps for 4,096 cgroups at 64 CPUs, MiB", AtMost(16.0))])
}
