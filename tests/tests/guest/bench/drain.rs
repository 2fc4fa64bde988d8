//! One pass of the daemon, beside merely reading the files.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use cgwarden_tests::Cgroup;
use cgwarden_tests::bench::Target::AtLeast;
use cgwarden_tests::bench::{Agent, Series, interleave, require};
use rustix::process::{Resource, Rlimit, setrlimit};

const FILES: [&str; 3] = ["cpu.stat", "memory.current", "memory.stat"];

/// The milliseconds that it takes to read them all, with no parsing.
fn read_all(files: impl Iterator<Item = impl std::borrow::Borrow<File>>) -> f64 {
    let (began, mut buffer) = (Instant::now(), [0; 8192]);
    files.for_each(|file| assert!(file.borrow().read_at(&mut buffer, 0).unwrap() > 0));
    began.elapsed().as_secs_f64() * 1e3
}

#[test]
fn of_a_thousand_cgroups() -> ExitCode {
    measure()
}

/// Its pass is to take at most twice that above, which is in another guest.
mod many_cpus {
    #[test]
    fn of_a_thousand_cgroups() -> super::ExitCode {
        super::measure()
    }
}

#[test]
fn beside_ten_thousand_dying_cgroups() {
    let _one_cpu = super::keep_to_one_cpu();
    let top = Cgroup::new("bench");
    let _cgroups = top.children(1_000);
    let agent = settled_agent();
    let passes = || Series((0..15).map(|_| agent.pass_time()).collect());
    let alone = passes();

    let (mut last, me) = (top.child("home"), std::process::id());
    for number in 0..=10_000 {
        let next = top.bare_child(&format!("dying-{number}"));
        next.adopt(me);
        // A page that outlasts a cgroup keeps it in the kernel's tree.
        std::fs::write(format!("/dev/shm/{number}"), "page").unwrap();
        last = next;
    }
    Cgroup::at("/").adopt(me);
    drop(last);
    assert!(top.field("cgroup.stat", "nr_dying_descendants") >= 10_000);
    let beside = passes();

    alone.show("a pass over 1,000 cgroups, ms");
    beside.show("beside 10,000 dying ones, ms");
}

/// It has judged its hook.
fn settled_agent() -> Agent {
    let agent = Agent::start("", "");
    std::thread::sleep(Duration::from_secs(13));
    println!("the hook is {}", if agent.has_hook() { "attached" } else { "detached" });
    agent
}

fn measure() -> ExitCode {
    let _one_cpu = super::keep_to_one_cpu();
    setrlimit(Resource::Nofile, Rlimit { current: Some(4096), maximum: Some(4096) }).unwrap();
    let top = Cgroup::new("bench");
    let cgroups = top.children(1_000);
    let paths = Vec::from_iter(cgroups.iter().flat_map(|it| FILES.map(|name| it.file(name))));
    let open = || paths.iter().map(|path| File::open(path).unwrap());
    let held = Vec::from_iter(open());
    let agent = settled_agent();

    let [ours, opening, holding] = interleave(
        31,
        [&mut || agent.pass_time(), &mut || read_all(open()), &mut || read_all(held.iter())],
    );

    ours.show("a pass, into the model, ms");
    opening.show("opening and reading three files for each, ms");
    holding.show("reading them held open, ms");
    require([
        opening.over(&ours).judge("times faster than opening", AtLeast(20.0)),
        holding.over(&ours).judge("times faster than holding open", AtLeast(8.0)),
    ])
}
