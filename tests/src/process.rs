//! Running commands, to their end or in the background.

use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};
use std::{fs, thread};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

use crate::{Output, eventually, eventually_some, machine};

/// The id of the guests' unprivileged account, `user`, and of its group.
const USER: u32 = 1000;

/// Runs `cgwarden` to its end. The arguments are split as a shell would split them.
#[track_caller]
pub fn cgwarden(arguments: &str) -> Output {
    run(&format!("cgwarden {arguments}"))
}

/// Runs a command line to its end.
#[track_caller]
pub fn run(line: &str) -> Output {
    Process::spawn(command(line)).wait()
}

/// Runs a command line to its end, as a user without privileges.
#[track_caller]
pub fn unprivileged(line: &str) -> Output {
    let mut command = command(line);
    command.uid(USER).gid(USER);
    Process::spawn(command).wait()
}

/// A command from a line that is split as a shell would split it, with nothing expanded.
#[track_caller]
pub fn command(line: &str) -> Command {
    let words = shlex::split(line).unwrap_or_default();
    let [program, arguments @ ..] = &words[..] else { panic!("{line:?} is no command line") };
    let mut command = Command::new(program);
    command.args(arguments).stdin(Stdio::null());
    command
}

/// A command in the background. It is killed when dropped, and shows its output if the test failed.
#[must_use = "dropping a process kills it"]
pub struct Process {
    command: String,
    child: Child,
    // Files never fill up and stall the process, as pipes would.
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Process {
    /// Starts a command line, and waits until it prints `ready`, as every workload does.
    #[track_caller]
    pub fn start(line: &str) -> Self {
        Self::spawn(command(line)).ready()
    }

    /// Starts `command`, and waits for nothing.
    #[track_caller]
    pub fn spawn(mut command: Command) -> Self {
        machine();
        let capture = || {
            let file = NamedTempFile::new().expect("a temporary file can be made");
            (file.reopen().expect("a temporary file can be opened"), file)
        };
        let ((out, stdout), (err, stderr)) = (capture(), capture());
        match command.stdout(out).stderr(err).spawn() {
            Ok(child) => Self { command: format!("{command:?}"), child, stdout, stderr },
            Err(error) => panic!("cannot start {command:?}: {error}"),
        }
    }

    /// Waits until it prints `ready`.
    #[track_caller]
    pub fn ready(mut self) -> Self {
        self.wait_for("ready\n");
        self
    }

    /// Waits until its standard output contains `text`.
    #[track_caller]
    pub fn wait_for(&mut self, text: &str) {
        self.wait_until(&format!("it prints {text:?}"), |process| process.stdout().contains(text));
    }

    /// Waits until `condition` holds, but fails at once if the process ends without it.
    #[track_caller]
    pub fn wait_until(&mut self, what: &str, mut condition: impl FnMut(&Self) -> bool) {
        eventually(what, || !self.is_running() || condition(self));
        if !self.is_running() && !condition(self) {
            panic!("waited until {what}, but it ended: {}", self.wait());
        }
    }

    /// Waits for its end.
    #[track_caller]
    pub fn wait(&mut self) -> Output {
        let status = eventually_some(&format!("{} ends", self.command), || {
            self.child.try_wait().expect("a child can be waited for")
        });
        let status = status.code().or(status.signal().map(|signal| 128 + signal));
        Output {
            command: self.command.clone(),
            status: status.expect("a process ends by an exit or a signal"),
            stdout: self.stdout(),
            stderr: self.stderr(),
        }
    }

    /// Sends `signal`, and waits for its end.
    #[track_caller]
    pub fn stop(&mut self, signal: Signal) -> Output {
        self.signal(signal);
        self.wait()
    }

    /// Sends `signal`. The process must still be running.
    #[track_caller]
    pub fn signal(&mut self, signal: Signal) {
        assert!(self.is_running(), "cannot signal what has ended: {}", self.wait());
        kill_process(Pid::from_child(&self.child), signal).expect("a child can be signalled");
    }

    /// Whether it has yet to end.
    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().expect("a child can be waited for").is_none()
    }

    /// Its process id.
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Its standard output so far.
    pub fn stdout(&self) -> String {
        captured(&self.stdout)
    }

    /// Its standard error so far.
    pub fn stderr(&self) -> String {
        captured(&self.stderr)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if thread::panicking() && self.is_running() {
            eprintln!("--- still running: {}\n{}{}", self.command, self.stdout(), self.stderr());
        }
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn captured(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&fs::read(file).unwrap_or_default()).into_owned()
}
