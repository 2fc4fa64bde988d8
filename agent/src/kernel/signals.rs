//! Passing this process's signals on to a child, so that the child behaves as if run directly.

#![expect(unsafe_code, reason = "only a raw handler learns who sent a signal")]

use std::sync::atomic::{AtomicI32, Ordering::SeqCst};
use std::{io, mem, ptr};

use libc::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, c_int};

/// The child's process id. A handler can use nothing richer than an atomic, so none is 0.
static CHILD: AtomicI32 = AtomicI32::new(0);
/// The last signal that came while there was no child, or 0.
static HELD: AtomicI32 = AtomicI32::new(0);

/// Proof that the signals which would end this process are caught instead.
#[derive(Debug)]
pub struct Relay(());

impl Relay {
    /// Starts to catch signals. One that is ignored, as under `nohup`, stays so for the child too.
    pub fn install() -> io::Result<Self> {
        for signal in [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2] {
            // SAFETY: zeroes are a valid `sigaction`, and `relay` is async-signal-safe.
            let failed = unsafe {
                let (mut old, mut new): (libc::sigaction, libc::sigaction) = mem::zeroed();
                new.sa_sigaction = relay as *const () as libc::sighandler_t;
                new.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
                libc::sigaction(signal, ptr::null(), &raw mut old) != 0
                    || old.sa_sigaction != libc::SIG_IGN
                        && libc::sigaction(signal, &raw const new, ptr::null_mut()) != 0
            };
            if failed {
                return Err(io::Error::last_os_error());
            }
        }
        Ok(Self(()))
    }

    /// Sends signals to `child` from now on, or to nobody. It also gets one that came too early.
    pub fn forward_to(&self, child: Option<u32>) {
        CHILD.store(child.map_or(0, u32::cast_signed), SeqCst);
        deliver();
    }

    /// Whether a signal has come that there is no child to take.
    pub fn holds_signal(&self) -> bool {
        HELD.load(SeqCst) != 0
    }
}

extern "C" fn relay(signal: c_int, info: &libc::siginfo_t, _: *mut libc::c_void) {
    // The terminal's keys signal the whole process group, so the child has had this one already.
    let from_keyboard = matches!(signal, SIGINT | SIGQUIT) && info.si_code == libc::SI_KERNEL;
    if !from_keyboard || CHILD.load(SeqCst) == 0 {
        HELD.store(signal, SeqCst);
        deliver();
    }
}

fn deliver() {
    use rustix::io::Errno;
    use rustix::process::{Pid, Signal, kill_process};

    if let Some(child) = Pid::from_raw(CHILD.load(SeqCst))
        && let Some(signal) = Signal::from_named_raw(HELD.swap(0, SeqCst))
        && kill_process(child, signal) == Err(Errno::SRCH)
    {
        // The child has just been reaped, so the signal is for this process.
        HELD.store(signal.as_raw(), SeqCst);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signal_for_a_child_that_is_already_reaped_is_held() {
        let relay = Relay(());
        // Process ids end at 2^22, so nobody has this one.
        relay.forward_to(Some(1 << 30));

        HELD.store(SIGTERM, SeqCst);
        deliver();
        relay.forward_to(None);

        assert!(relay.holds_signal());
    }
}
