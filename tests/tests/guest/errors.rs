//! What goes wrong is said in a line, with the cause and the fix.

use cgwarden_tests::{Output, cgwarden, run, unprivileged};

#[track_caller]
fn assert_one_line(output: Output, cause: &str, fix: &str) {
    let output = output.exits(2).complains(cause).complains(fix);
    assert_eq!(output.stderr.lines().count(), 1, "{output}");
}

#[test]
fn without_root() {
    assert_one_line(unprivileged("cgwarden stat --calculator ebpf"), "not permitted", "sudo");
    unprivileged("cgwarden doctor").exits(1).prints("CAP_BPF");
}

#[test]
fn without_btf() {
    run("mount -t tmpfs tmpfs /sys/kernel/btf").succeeds();

    assert_one_line(cgwarden("stat --calculator ebpf"), "no BTF", "CONFIG_DEBUG_INFO_BTF");
    cgwarden("doctor").exits(1).prints("CONFIG_DEBUG_INFO_BTF");
}

#[test]
fn a_reader_that_leaves_early_does_not_change_the_answer() {
    run("sh -c 'set -o pipefail; cgwarden diff --duration 100ms | true'").exits(2);
    let stat = run("sh -c 'set -o pipefail; cgwarden stat --interval 10ms --count 0 | true'");
    assert_eq!(stat.succeeds().stderr, "");
}

#[test]
fn an_unknown_cgroup() {
    for command in ["stat /no/such", "diff /no/such", "stat --subtree /no/such"] {
        assert_one_line(cgwarden(command), "no cgroup /no/such", "/proc/PID/cgroup");
    }
    cgwarden("stat no/such").exits(2).complains("starts with `/`");
}

#[test]
fn a_malformed_duration() {
    cgwarden("diff --duration 10").exits(2).complains("like 500ms");
}

#[test]
fn doctor_finds_nothing_wrong_in_a_healthy_guest() {
    let checks = cgwarden("doctor --json").succeeds().json();

    assert!(checks.iter().any(|check| check["check"] == "ebpf" && check["status"] == "ok"));
    let cost = checks.iter().find(|check| check["check"] == "cost").unwrap();
    assert!(cost["detail"].as_str().unwrap().contains("% of the busiest CPU"));
}
