//! The checks that need neither root nor a guest.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use xshell::cmd;

use super::{BENCH, Options, Tally};
use crate::{announce, ebpf, setup, workspace};

/// Runs the unit tests and the trial install. What the guests need is fetched meanwhile.
pub fn tests(options: &Options, tally: &Tally) {
    thread::scope(|scope| {
        scope.spawn(|| check(tally, "the tools", setup::everything));
        check(tally, "unit tests", || unit_tests(options, tally));
        check(tally, "cargo install --git", install);
    });
}

/// Runs the lints, and leaves this thread with only the CPU time that others do not want.
pub fn lints(tally: &Tally) {
    _ = rustix::process::nice(19);
    check(tally, "rustfmt", rustfmt);
    check(tally, "clippy", clippy);
    check(tally, "clippy on the BPF target", ebpf::clippy);
    check(tally, "the committed BPF object", ebpf::check);
}

/// Runs the checks that install nothing, and says which it leaves out.
pub fn quick(options: &Options, tally: &Tally) {
    check(tally, "rustfmt", rustfmt);
    check(tally, "clippy", clippy);
    if ebpf::is_ready().unwrap_or(false) {
        check(tally, "clippy on the BPF target", ebpf::clippy);
    } else {
        announce(
            "Left out: clippy on the BPF target, until `cargo xtask build-ebpf` or `test` has run",
        );
    }
    check(tally, "the digests of the BPF object", ebpf::check_digests);
    check(tally, "unit tests", || unit_tests(options, tally));
    announce(
        "Left out: the BPF rebuild, the trial install, and the native, guest and cluster tests",
    );
}

fn check(tally: &Tally, name: &str, check: impl FnOnce() -> Result<()>) {
    announce(format!("Checking: {name}"));
    tally.record(name, Some(Instant::now()), check());
}

fn rustfmt() -> Result<()> {
    let sh = workspace::shell()?;
    Ok(cmd!(sh, "cargo fmt --all --check").quiet().run()?)
}

fn clippy() -> Result<()> {
    let sh = workspace::shell()?;
    // `--all-targets` leaves out the suites that have `test = false`.
    for targets in ["--all-targets", "--test=*"] {
        workspace::cargo(&sh)
            .args(["clippy", "--quiet", "--locked", "--workspace", targets])
            .args(["--", "--deny", "warnings"])
            .run()?;
    }
    Ok(())
}

/// Runs the unit tests of `selection`, with the arguments that follow for their harness.
fn cargo_test(selection: &[&str]) -> Result<Command> {
    let mut cargo = Command::from(workspace::cargo(&workspace::shell()?));
    cargo.args(["test", "--quiet", "--locked", "--no-fail-fast"]).args(selection).arg("--");
    Ok(cargo)
}

/// The names of the benchmarks among the unit tests.
pub fn unit_benches() -> Result<Vec<String>> {
    let list =
        cargo_test(&["--workspace"])?.args(["--list", BENCH]).stderr(Stdio::inherit()).output()?;
    ensure!(list.status.success(), "the unit tests cannot be built");
    let list = String::from_utf8(list.stdout)?;
    Ok(list.lines().filter_map(|line| line.strip_suffix(": test")).map(str::to_owned).collect())
}

/// Runs one of them, optimised as a release is.
pub fn unit_bench(name: &str, traces: Option<&Path>) -> Result<()> {
    let output = cargo_test(&["--release", "--package=cgwarden", "--lib"])?
        .envs(traces.map(|it| ("CGWARDEN_TRACES", it)))
        .args(["--nocapture", "--exact", name])
        .output()?;
    let printed = String::from_utf8_lossy(&output.stdout);
    let is_figure =
        |line: &&str| !["running ", "test result"].iter().any(|it| line.starts_with(it));
    printed.lines().filter(is_figure).filter(|it| it.len() > 1).for_each(|it| println!("{it}"));
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}

fn unit_tests(options: &Options, tally: &Tally) -> Result<()> {
    let mut cargo = cargo_test(&["--workspace"])?
        .args(["--skip", BENCH])
        .envs(options.setting().split_once('='))
        .stdout(Stdio::piped())
        .spawn()?;
    let mut ignored = 0;
    for line in BufReader::new(cargo.stdout.take().context("cargo's output is taken")?).lines() {
        let line = line?;
        println!("{line}");
        tally.add_passes(count_in_summary(&line, " passed;").unwrap_or(0));
        ignored += count_in_summary(&line, " ignored;").unwrap_or(0);
    }
    ensure!(cargo.wait()?.success(), "`cargo test --workspace` failed");
    ensure!(ignored == 0, "{ignored} tests were skipped");
    Ok(())
}

/// The number before `label` in a line such as `test result: ok. 3 passed; 0 failed; ...`.
fn count_in_summary(line: &str, label: &str) -> Option<usize> {
    let (before, _) = line.strip_prefix("test result: ")?.split_once(label)?;
    before.rsplit(' ').next()?.parse().ok()
}

/// Installs cgwarden as a user would: from a git URL, with stable Rust and no BPF toolchain.
fn install() -> Result<()> {
    let sh = workspace::shell()?;
    let target = workspace::target_dir()?;
    let (repository, prefix) = (target.join("install/source.git"), target.join("install/prefix"));
    sh.remove_path(target.join("install"))?;

    // A snapshot covers uncommitted work and shallow clones. Its date is fixed, so the same files
    // give the same commit, which cargo need not check out again.
    cmd!(sh, "git init --quiet --bare {repository}").quiet().run()?;
    for step in [&["add", "--all"][..], &["commit", "--quiet", "--no-gpg-sign", "-mSnapshot"]] {
        cmd!(sh, "git -c user.name=xtask -c user.email=xtask@localhost")
            .arg(format!("--git-dir={}", repository.display()))
            .arg("--work-tree=.")
            .args(step)
            .envs(["GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"].map(|date| (date, "@0 +0000")))
            .quiet()
            .run()?;
    }
    let messages = workspace::install(&sh, &repository, &prefix)?
        .arg("--message-format=json-render-diagnostics")
        .read()?;
    // Cargo never looks for changes in its own checkouts, and would install this build next time too.
    for message in serde_json::Deserializer::from_str(&messages).into_iter::<Value>() {
        let message = message?;
        if message["target"]["name"] == "cgwarden" {
            let files = message["filenames"].as_array().into_iter().flatten();
            files.filter_map(Value::as_str).try_for_each(|file| sh.remove_path(file))?;
        }
    }

    let cgwarden = prefix.join("bin/cgwarden");
    let version = cmd!(sh, "{cgwarden} --version").read()?;
    ensure!(version.contains(env!("CARGO_PKG_VERSION")), "`--version` printed {version:?}");
    let object = sh.read_binary_file(ebpf::OBJECT)?;
    let embedded = sh.read_binary_file(&cgwarden)?.windows(object.len()).any(|part| part == object);
    ensure!(embedded, "the installed binary does not hold {}", ebpf::OBJECT);
    Ok(())
}
