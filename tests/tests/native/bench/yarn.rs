//! The procfs calculator beside YARN's.

use std::env;
use std::io::{BufRead, BufReader, Write};
use std::process::{ExitCode, Stdio};

use cgwarden_tests::bench::Target::AtLeast;
use cgwarden_tests::bench::{interleave, require};
use cgwarden_tests::{Cgroup, command};

use super::agent_for;

const YARN_PASS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/native/bench/YarnPass.java");

#[test]
fn a_pass_over_the_processes_of_250_containers() -> ExitCode {
    let subtree = Cgroup::new("cgwarden-bench");
    let containers = subtree.children(250);
    let processes = Vec::from_iter(containers.iter().map(|it| it.start("workload idle")));
    let agent = agent_for(&subtree, "procfs");

    let jars = env::var("CGWARDEN_YARN_JARS").expect("`cargo xtask bench` names the jars");
    let mut java = command(&format!("java -cp '{jars}/*' '{YARN_PASS}'"));
    java.args(processes.iter().map(|process| process.pid().to_string()));
    let mut java = java.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().expect("Java starts");
    let mut answers = BufReader::new(java.stdout.take().expect("it is piped")).lines();
    let mut yarn_pass = || {
        writeln!(java.stdin.as_ref().expect("it is piped")).expect("Java runs");
        answers.next().and_then(|line| line.ok()?.parse().ok()).expect("it prints a number")
    };
    // The first lets the JVM compile it.
    yarn_pass();
    let [ours, yarn] = interleave(9, [&mut || agent.pass_time(), &mut yarn_pass]);
    assert!(java.wait().is_ok_and(|status| status.success()));

    ours.show("the procfs calculator, ms");
    yarn.show("YARN's ProcfsBasedProcessTree, ms");
    require([yarn.over(&ours).judge("times faster", AtLeast(100.0))])
}
