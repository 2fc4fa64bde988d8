//! Real programs, under the static size that one round without limits has them advised.

use std::time::Instant;

use cgwarden_tests::{Cgroup, Daemon, MIB, cgwarden, node, number};

use super::suite::{self, Program, Site};
use crate::why::record_for;

/// The part of its time for which a program may wait for memory. `why` calls twice that thrashing.
const MAX_STALL: f64 = 0.05;

const UNTIL_A_SPLIT: i64 = 12;

fn advised_limit(cgroup: &Cgroup, resource: &str) -> u64 {
    let advice = cgwarden(&format!("recommend {cgroup} --json")).succeeds().json().remove(0);
    number(&advice["estimate"]["limits"], resource)
}

fn runs_well_as_advised(name: &str, program: &Program) {
    let free = Cgroup::create(&format!("/{name}.service"));
    node::drop_caches();
    let running = program.start(&free, Site::FIRST);
    let unlimited = running.round();
    record_for(UNTIL_A_SPLIT);
    drop(running);
    let [memory, cpu] = ["memory_bytes", "cpu_millicores"].map(|it| advised_limit(&free, it));

    let sized = super::fixed(memory);
    sized.write("cpu.max", 100 * cpu);
    node::drop_caches();
    let began = Instant::now();
    let limited = program.start(&sized, Site::FIRST).round();
    let pressure = sized.read("memory.pressure");
    let stalled: f64 = pressure.rsplit_once("total=").unwrap().1.parse().unwrap();
    let stalled = stalled / began.elapsed().as_micros() as f64;
    println!(
        "{name}: {unlimited:.1?} without limits, {limited:.1?} under {} MiB and {cpu}m, stalled for {:.1}%",
        memory / MIB,
        100.0 * stalled
    );
    // The copy reclaims what it has written under any limit, and reads none of it again.
    let refaulted = sized.read("memory.stat");
    let refaulted = refaulted.lines().find_map(|it| it.strip_prefix("workingset_refault_file "));
    let refaulted = refaulted.unwrap().parse::<u64>().unwrap() * 4096;
    assert!(stalled < MAX_STALL || refaulted < memory / 10, "{name} read {refaulted} bytes again");
}

#[test]
fn none_is_killed_or_thrashes() {
    let _daemon = Daemon::start("");
    suite::ALL.iter().for_each(|(name, program)| runs_well_as_advised(name, program));
}

#[test]
fn cat_of_a_large_file_is_advised_little() {
    let (_daemon, cat) = (Daemon::start(""), Cgroup::create("/cat.service"));
    node::drop_caches();
    let _cat = cat.start("sh -c 'cat /srv/lines >/dev/null; echo ready; exec sleep 99'");
    record_for(UNTIL_A_SPLIT);
    let (held, limit) =
        (cat.read("memory.current").parse::<u64>().unwrap(), advised_limit(&cat, "memory_bytes"));
    println!("it holds {} MiB, and is advised {} MiB", held / MIB, limit / MIB);
    assert!(held > 100 * MIB && limit < 48 * MIB);
}
