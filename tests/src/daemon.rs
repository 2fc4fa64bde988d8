//! A `cgwarden daemon` for the length of a test.

use std::os::unix::net::UnixStream;
use std::{fs, thread};

use rustix::process::Signal;
use serde_json::Value;

use crate::{Output, Process, command, http, machine};

/// A running daemon. It is killed when dropped, and shows its log if the test failed.
#[must_use = "dropping a daemon kills it"]
pub struct Daemon {
    flags: String,
    process: Process,
    /// What it logged before its restarts.
    earlier_log: String,
}

impl Daemon {
    /// Where its configuration is. That is the default, so the other commands read it too.
    pub const CONFIG: &str = "/etc/cgwarden/config.toml";
    /// Where it serves the API.
    pub const SOCKET: &str = "/run/cgwarden/api.sock";

    /// Starts a daemon with this configuration text, and waits until it accepts connections.
    #[track_caller]
    pub fn start(config: &str) -> Self {
        Self::start_with(config, "")
    }

    /// Like [`Self::start`], with further flags.
    #[track_caller]
    pub fn start_with(config: &str, flags: &str) -> Self {
        Self::configure(config);
        Self { flags: flags.to_owned(), process: launch(flags), earlier_log: String::new() }
    }

    /// Writes the configuration file, for the next start or reload.
    #[track_caller]
    pub fn configure(config: &str) {
        machine().require_guest("configure a daemon");
        fs::create_dir_all("/etc/cgwarden").expect("/etc is writable");
        fs::write(Self::CONFIG, config).expect("/etc is writable");
    }

    /// The JSON that the daemon serves at `route`.
    #[track_caller]
    pub fn get(route: &str) -> Value {
        let (_, body) = Self::fetch(route);
        serde_json::from_str(&body)
            .unwrap_or_else(|_| panic!("expected JSON from {route}, found {body}"))
    }

    /// The status and body of `GET route` on the socket.
    #[track_caller]
    pub fn fetch(route: &str) -> (u16, String) {
        Self::try_fetch(route).expect("the daemon answers")
    }

    /// The same, unless it is away.
    pub fn try_fetch(route: &str) -> Option<(u16, String)> {
        http::exchange(UnixStream::connect(Self::SOCKET).ok()?, route)
    }

    /// Sends `signal`.
    #[track_caller]
    pub fn signal(&mut self, signal: Signal) {
        self.process.signal(signal);
    }

    /// Asks it to stop, and waits for its end.
    #[track_caller]
    pub fn stop(&mut self) -> Output {
        self.process.stop(Signal::TERM)
    }

    /// Ends it as a crash would.
    #[track_caller]
    pub fn kill(&mut self) {
        self.process.stop(Signal::KILL);
    }

    /// Starts it again, after stopping it if it still runs.
    #[track_caller]
    pub fn restart(&mut self) {
        if self.is_running() {
            self.stop();
        }
        let log = self.log();
        self.process = launch(&self.flags);
        self.earlier_log = log;
    }

    /// Waits until it has logged `text` since it was last started.
    #[track_caller]
    pub fn wait_for_log(&mut self, text: &str) {
        let what = format!("the daemon logs {text:?}");
        self.process.wait_until(&what, |process| log_of(process).contains(text));
    }

    /// All that it has printed, through every restart.
    pub fn log(&self) -> String {
        self.earlier_log.clone() + &log_of(&self.process)
    }

    /// Whether it has yet to end.
    pub fn is_running(&mut self) -> bool {
        self.process.is_running()
    }

    /// Whether its hook is attached, by the kernel's word.
    pub fn has_hook(&self) -> bool {
        has_hook(self.pid())
    }

    /// Its process id.
    pub fn pid(&self) -> u32 {
        self.process.pid()
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        if thread::panicking() {
            if self.is_running() {
                self.kill();
            }
            eprintln!("--- the daemon's log\n{}", self.log());
        }
    }
}

pub(crate) fn has_hook(pid: u32) -> bool {
    let files = fs::read_dir(format!("/proc/{pid}/fdinfo")).expect("the daemon runs").flatten();
    let mut descriptors = files.flat_map(|file| fs::read_to_string(file.path()));
    descriptors.any(|it| it.contains("tp_name:\tsched_stat"))
}

#[track_caller]
fn launch(flags: &str) -> Process {
    let line = format!("cgwarden daemon --config {} {flags}", Daemon::CONFIG);
    let mut process = Process::spawn(command(&line));
    process.wait_until("the daemon listens", |_| UnixStream::connect(Daemon::SOCKET).is_ok());
    process
}

fn log_of(process: &Process) -> String {
    process.stdout() + &process.stderr()
}
