//! A guest's process 1, or its systemd's one service: runs jobs one after another, each on a clean
//! machine, then powers off.
//!
//! `supervisor JOBS PORT` reads lines of `SECONDS COMMAND` from the file `JOBS`. It reports to the
//! serial port `PORT`: `out TEXT` for each line that a job prints, then `exit STATUS` or `timeout`.

mod cleanup;

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, PipeReader, Write};
use std::os::unix::process::parent_id;
use std::process::{self, Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{env, thread};

use anyhow::{Context, Result, bail, ensure};
use cgwarden_tests::machine;
use rustix::process::{Pid, WaitOptions, wait};

fn main() -> Result<()> {
    let in_charge = process::id() == 1 || parent_id() == 1 && cleanup::has_systemd();
    ensure!(in_charge && machine().is_guest, "only a guest's init may start this program");
    let [_, jobs, port] = &env::args().collect::<Vec<_>>()[..] else {
        bail!("usage: supervisor JOBS PORT");
    };
    let mut port = File::options().write(true).open(port)?;
    for job in fs::read_to_string(jobs)?.lines() {
        let (seconds, command) = job.split_once(' ').context("a job has no command")?;
        let verdict = run(command, Duration::from_secs(seconds.parse()?), &port)?;
        writeln!(port, "{verdict}")?;
    }
    // Closing the port waits until all of the report is sent.
    drop(port);
    Command::new("poweroff").arg("-f").status()?;
    bail!("cannot power off")
}

/// Runs one job, relays its output, cleans up, and returns the verdict.
fn run(command: &str, deadline: Duration, port: &File) -> Result<String> {
    // What the kernel logs from here on is this job's.
    Command::new("dmesg").arg("-c").stdout(Stdio::null()).status()?;
    let (output, input) = io::pipe()?;
    let scope = "systemd-run --quiet --scope --expand-environment=no --slice=test sh";
    let job = cgwarden_tests::command(if cleanup::has_systemd() { scope } else { "sh" })
        .args(["-c", command])
        .stdin(Stdio::null())
        .stdout(input.try_clone()?)
        .stderr(input)
        .spawn()?;

    thread::scope(|scope| {
        scope.spawn(|| relay(output, port));
        let (cancel, cancelled) = mpsc::channel::<()>();
        let watchdog = scope.spawn(move || {
            let expired = cancelled.recv_timeout(deadline) == Err(RecvTimeoutError::Timeout);
            cleanup::kill_everything();
            expired
        });
        let status = reap_until(Pid::from_child(&job));
        drop(cancel);
        let expired = watchdog.join().unwrap_or(true);
        cleanup::restore_machine()?;
        Ok(if expired { "timeout".to_owned() } else { format!("exit {}", status?) })
    })
}

fn relay(output: PipeReader, mut port: &File) -> io::Result<()> {
    for line in BufReader::new(output).split(b'\n') {
        port.write_all(format!("out {}\n", String::from_utf8_lossy(&line?)).as_bytes())?;
    }
    Ok(())
}

/// Reaps orphans, as an init must, until `job` ends. Returns its status as a shell would.
fn reap_until(job: Pid) -> Result<i32> {
    loop {
        if let Some((_, status)) = wait(WaitOptions::empty())?.filter(|&(pid, _)| pid == job) {
            let killed = status.terminating_signal().map(|signal| 128 + signal);
            return status.exit_status().or(killed).context("the job neither exited nor died");
        }
    }
}
