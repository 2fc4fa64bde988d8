//! By how much the agent slows other work down.

use std::process::ExitCode;
use std::time::{Duration, Instant};
use std::{fs, thread};

use cgwarden_tests::bench::Target::AtMost;
use cgwarden_tests::bench::{Agent, interleave, require};
use cgwarden_tests::{eventually, run};

/// The kernel goes on attaching or freeing programs for a moment after it has been asked to.
const SETTLING: Duration = Duration::from_millis(100);

/// Does `work` while `setup` lasts.
fn under<T>(setup: T, work: impl FnOnce() -> f64) -> f64 {
    thread::sleep(SETTLING);
    let figure = work();
    drop(setup);
    figure
}

fn agent() -> Agent {
    Agent::start("", "")
}

fn printed_by(workload: &str) -> f64 {
    let output = run(&format!("workload {workload}")).succeeds();
    output.stdout.lines().last().and_then(|line| line.parse().ok()).expect("it prints a number")
}

#[test]
fn a_pipe_ping_pong() -> ExitCode {
    let switch = || printed_by("switches --rounds 40000");
    let by_default = agent();
    eventually("the default daemon has no program at a switch", || {
        switch();
        !by_default.has_hook()
    });
    drop(by_default);

    // That is the state of a daemon with no budget, which need not settle anew for each round.
    let with_budget = |percent| {
        Agent::start(&format!("accounting.hook_budget = '{percent}%'\nrecording.size = 0"), "")
    };
    let [none, settled, hooked] = interleave(
        101,
        [&mut || under((), switch), &mut || under(with_budget(0), switch), &mut || {
            under(with_budget(100), switch)
        }],
    );

    none.show("a context switch with no agent, ns");
    hooked.paired(&none, |hooked, none| hooked - none).show("with the hook held attached, ns more");
    hooked.percent_above(&none).show("the same, % slower");
    require([settled.percent_above(&none).judge("with the daemon settled, % slower", AtMost(1.0))])
}

#[test]
fn a_compile_job() -> ExitCode {
    let folder = tempfile::tempdir().expect("a temporary folder can be made");
    let function = |n| format!("int f{n}(char *s) {{ return printf(s, strlen(s) * {n}); }}\n");
    let source = "#include <stdio.h>\n#include <string.h>\n".to_owned()
        + &(0..100).map(function).collect::<String>();
    let file = folder.path().join("job.c");
    fs::write(&file, source).expect("a temporary folder is writable");
    let compile = || {
        let began = Instant::now();
        let job = format!("seq 20 | xargs -P $(nproc) -I % cc -O2 -c -o {file:?}%.o {file:?}");
        let status = std::process::Command::new("sh").args(["-c", &job]).status();
        assert!(status.is_ok_and(|status| status.success()));
        began.elapsed().as_secs_f64() * 1e3
    };

    let [none, ours] =
        interleave(61, [&mut || under((), compile), &mut || under(agent(), compile)]);

    none.show("20 compilations on all CPUs with no agent, ms");
    ours.show("with cgwarden, ms");
    require([ours.percent_above(&none).judge("% slower", AtMost(1.0))])
}

#[test]
fn a_page_fault_storm() -> ExitCode {
    let fault = || printed_by("faults --mib 1024");
    let splitting = || Agent::start("accounting.fresh_split = ['/*']", "");

    let [none, ours, split] = interleave(
        61,
        [&mut || under((), fault), &mut || under(agent(), fault), &mut || {
            under(splitting(), fault)
        }],
    );

    none.show("a page fault with no agent, ns");
    ours.show("with cgwarden, ns");
    split.percent_above(&none).show("with fresh_split, % slower");
    require([ours.percent_above(&none).judge("by default, % slower", AtMost(1.0))])
}
