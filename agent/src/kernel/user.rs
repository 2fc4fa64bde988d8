//! Users and groups, and running a command as another with no PAM session to move it out of its container.
//!
//! This asks the system's own tools, since a static program cannot load the modules that know of LDAP.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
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

/// A user's name, and those of their groups.
pub struct Account {
    pub name: String,
    pub groups: Vec<String>,
}

fn ask_about(user: &str, program: &str, arguments: &[&str]) -> Result<String> {
    let output = Command::new(program).args(arguments).output();
    let output = output.with_context(|| format!("cannot run `{program}` to look up a user"))?;
    ensure!(output.status.success(), "there is no user {user:?}");
    Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

impl Account {
    pub fn of(uid: u32) -> Result<Self> {
        // The sign keeps it from being taken for a name.
        let id = |flags| ask_about(&uid.to_string(), "id", &[flags, "--", &format!("+{uid}")]);
        Ok(Self {
            name: id("-un")?,
            groups: id("-Gnz")?.split_terminator('\0').map(Into::into).collect(),
        })
    }
}

/// Lets a group use a socket, or else only its owner.
pub fn share(socket: &Path, group: Option<&str>) -> Result<()> {
    fs::set_permissions(socket, Permissions::from_mode(0o600))?;
    let Some(group) = group else { return Ok(()) };
    let output = Command::new("chgrp")
        .args(["--", group])
        .arg(socket)
        .output()
        .context("cannot run `chgrp`")?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(fs::set_permissions(socket, Permissions::from_mode(0o660))?)
}

impl User {
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn look_up(name: &str) -> Result<Self> {
        let ask = |program: &str, arguments: &[&str]| ask_about(name, program, arguments);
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
