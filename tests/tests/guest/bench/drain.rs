//! One pass of the daemon, beside merely reading the files.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::process::ExitCode;
use std::time::Instant;

use cgwarden_tests::Cgroup;
use cgwarden_tests::bench::Target::AtLeast;
use cgwarden_tests::bench::{Agent, interleave, require};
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
    let _one_cpu = super::keep_to_one_cpu();
    setrlimit(Resource::Nofile, Rlimit { current: Some(4096), maximum: Some(4096) }).unwrap();
    let top = Cgroup::new("bench");
    let cgroups = top.children(1_000);
    let paths = Vec::from_iter(cgroups.iter().flat_map(|it| FILES.map(|name| it.file(name))));
    let open = || paths.iter().map(|path| File::open(path).unwrap());
    let held = Vec::from_iter(open());
    let agent = Agent::start("", "");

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
