//! The second process.

use std::collections::BTreeSet;
use std::io::{self, BufRead, Write};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{fs, thread};

use super::brake::{BrakeFile, Mark};
use super::{HAND_OVER, LIFTED, MARK, SET};

/// How long the brakes stay after the agent's last word. A daemon that crashed is restarted sooner.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(5);

/// How long they stay after a daemon that was asked to stop, as it is for an upgrade.
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(15);

/// The guardian's own life, which ends soon after the agent's.
pub fn keep_watch() -> io::Result<()> {
    // Under a name of its own, `pkill cgwarden` spares it. Both are mere precautions.
    _ = rustix::thread::set_name(c"cgw-guardian");
    _ = fs::write("/proc/self/oom_score_adj", "-1000");
    let (sender, messages) = mpsc::channel();
    thread::Builder::new().spawn(move || {
        io::stdin().lock().split(0).map_while(Result::ok).try_for_each(|it| sender.send(it))
    })?;
    io::stdout().write_all(b"\n")?;

    let (mut brakes, mut mark) = (BTreeSet::new(), Mark::default());
    let (mut timeout, mut heard_at) = (SILENCE_TIMEOUT, Instant::now());
    loop {
        match messages.recv_timeout(timeout) {
            Ok(message) => {
                heard_at = Instant::now();
                match message.split_first() {
                    Some((&MARK, bytes)) => mark = Mark(bytes.to_vec()),
                    Some((&SET, dir)) => _ = brakes.insert(BrakeFile::from_bytes(dir)),
                    Some((&LIFTED, dir)) => _ = brakes.remove(&BrakeFile::from_bytes(dir)),
                    Some((&HAND_OVER, _)) => timeout = HANDOVER_TIMEOUT,
                    _ => {}
                }
            }
            Err(RecvTimeoutError::Timeout) => brakes.iter().for_each(|brake| _ = brake.lift(&mark)),
            Err(RecvTimeoutError::Disconnected) => break,
        }
    }
    brakes.retain(BrakeFile::exists);
    if !brakes.is_empty() {
        thread::sleep(timeout.saturating_sub(heard_at.elapsed()));
        brakes.iter().for_each(|brake| _ = brake.lift(&mark));
    }
    Ok(())
}
