//! Running a command as another user, with no PAM session to move it out of its container.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use rustix::process::{Gid, Uid};
use rustix::thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid};

pub struct User {
    name: String,
    home: String,
    uid: Uid,
    gid: Gid,
    groups: Vec<Gid>,
}

impl User {
    /// Asks the system's own tools, since a static program cannot load the modules that know of LDAP.
    pub fn look_up(name: &str) -> Result<Self> {
        let ask = |program: &str, arguments: &[&str]| {
            let output = Command::new(program).args(arguments).output();
            let output =
                output.with_context(|| format!("cannot run `{program}` to look up a user"))?;
            ensure!(output.status.success(), "there is no user {name:?}");
            Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
        };
        let id = |flag| ask("id", &[flag, "--", name.trim()]);
        let (name, groups) = (id("-un")?, id("-G")?);
        let is_plain = name.chars().all(|c| c.is_alphanumeric() || "._-@".contains(c));
        let home =
            if is_plain { ask("sh", &["-c", &format!("echo ~{name}")])? } else { "/".into() };
        let groups = groups.split_whitespace().map(|it| it.parse().map(Gid::from_raw));
        let (uid, gid) = (Uid::from_raw(id("-u")?.parse()?), Gid::from_raw(id("-g")?.parse()?));
        Ok(Self { name, home, uid, gid, groups: groups.collect::<Result<_, _>>()? })
    }

    /// To be called once `command` is set to enter its container, which takes root.
    #[expect(unsafe_code, reason = "`Command` would change the user before it enters")]
    pub fn assume(self, command: &mut Command) {
        let Self { name, home, uid, gid, groups } = self;
        command.env("HOME", home).env("USER", &name).env("LOGNAME", &name);
        let change = move || -> io::Result<()> {
            set_thread_groups(&groups)?;
            set_thread_res_gid(gid, gid, gid)?;
            Ok(set_thread_res_uid(uid, uid, uid)?)
        };
        // SAFETY: the closure makes three system calls in a process of one thread, and allocates nothing.
        unsafe { command.pre_exec(change) };
    }
}
