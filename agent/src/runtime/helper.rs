//! Starting a second process of this program, out of reach of whatever ends the first.

use std::ffi::OsStr;
use std::fs;
use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use crate::kernel::cgroupfs::Hierarchies;

/// Starts it in the root cgroup with a pipe to its input, and waits until it has called [`ready`].
pub fn spawn(all: &Hierarchies, arguments: &[&OsStr]) -> io::Result<Child> {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("cgwarden").args(arguments).process_group(0);
    // It outlives this process, whose reader must not be kept waiting for it.
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    let escape = |child: &mut Child| {
        for hierarchy in all.all() {
            fs::write(hierarchy.mount.join("cgroup.procs"), child.id().to_string())?;
        }
        child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?.read_exact(&mut [0])
    };
    if let Err(error) = escape(&mut child) {
        _ = child.kill().and_then(|()| child.wait());
        return Err(error);
    }
    Ok(child)
}

/// For the helper itself. Under a `name` of its own, `pkill cgwarden` spares it.
pub fn ready(name: &std::ffi::CStr) -> io::Result<()> {
    // Both are mere precautions.
    _ = rustix::thread::set_name(name);
    _ = fs::write("/proc/self/oom_score_adj", "-1000");
    io::stdout().write_all(b"\n")
}
