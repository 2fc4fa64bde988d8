//! The second process.

use std::collections::BTreeMap;
use std::io::{self, BufRead};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use super::brake::{BrakeFile, Mark};
use super::{HAND_OVER, LIFTED, MARK, SET};
use crate::runtime::helper;

/// How long the brakes stay after the agent's last word. A daemon that crashed is restarted sooner.
pub const SILENCE_TIMEOUT: Duration = Duration::from_secs(5);

/// How long they stay after a daemon that was asked to stop, as it is for an upgrade.
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(15);

/// The guardian's main loop. It returns once the agent has ended and its brakes are lifted.
pub fn keep_watch() -> io::Result<()> {
    let (sender, messages) = mpsc::channel();
    thread::Builder::new().spawn(move || {
        io::stdin().lock().split(0).map_while(Result::ok).try_for_each(|it| sender.send(it))
    })?;
    helper::ready(c"cgw-guardian")?;

    let (mut brakes, mut mark) = (BTreeMap::<_, BrakeFile>::new(), Mark::default());
    let (mut timeout, mut heard_at) = (SILENCE_TIMEOUT, Instant::now());
    // Lifts those whose time is up, and says when the next one's is.
    let lift_due = |brakes: &BTreeMap<_, BrakeFile>, mark: &Mark, timeout, silence: Duration| {
        let left = brakes.values().filter_map(|brake| {
            let left = brake.max_stall(timeout).checked_sub(silence);
            left.or_else(|| brake.lift(mark).ok().and(None))
        });
        left.min()
    };
    loop {
        let left = lift_due(&brakes, &mark, timeout, heard_at.elapsed());
        match messages.recv_timeout(left.unwrap_or(timeout)) {
            Ok(message) => {
                heard_at = Instant::now();
                let Some((&verb, bytes)) = message.split_first() else { continue };
                match (verb, BrakeFile::from_bytes(bytes)) {
                    (MARK, _) => mark = Mark(bytes.to_vec()),
                    (SET, Some(brake)) => drop(brakes.insert(brake.path(), brake)),
                    (LIFTED, Some(brake)) => drop(brakes.remove(&brake.path())),
                    (HAND_OVER, _) => timeout = HANDOVER_TIMEOUT,
                    _ => {}
                }
            }
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => break,
        }
    }
    brakes.retain(|path, _| path.exists());
    while let Some(left) = lift_due(&brakes, &mark, timeout, heard_at.elapsed()) {
        thread::sleep(left);
    }
    Ok(())
}
