//! The second process.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io::{self, BufRead, Write};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::{fs, thread};

use super::{PATIENCE, SET, lift};

/// The guardian's own life, which ends with the agent's.
pub fn keep_watch() -> io::Result<()> {
    // Under a name of its own, `pkill cgwarden` spares it. Both are mere precautions.
    let _ = rustix::thread::set_name(c"cgw-guardian");
    let _ = fs::write("/proc/self/oom_score_adj", "-1000");
    let (sender, messages) = mpsc::channel();
    thread::Builder::new().spawn(move || {
        io::stdin().lock().split(0).map_while(Result::ok).try_for_each(|it| sender.send(it))
    })?;
    io::stdout().write_all(b"\n")?;

    let mut set = BTreeSet::new();
    loop {
        match messages.recv_timeout(PATIENCE) {
            Ok(message) => {
                let Some((&verb, file)) = message.split_first() else { continue };
                let file = PathBuf::from(OsString::from_vec(file.to_vec()));
                if verb == SET {
                    set.insert(file)
                } else {
                    set.remove(&file)
                };
            }
            Err(silence) => {
                set.iter().for_each(|file| lift(file));
                if silence == RecvTimeoutError::Disconnected {
                    return Ok(());
                }
            }
        }
    }
}
