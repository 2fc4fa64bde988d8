//! Makes the `bpf` system call fail for a while, as it does when the kernel is short of memory.

#![expect(unsafe_code, reason = "seccomp's notifications have no safe wrapper here")]

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{io, mem, thread};

/// A switch for the processes that this thread starts from now on.
pub struct BpfOutage(Arc<AtomicBool>);

impl BpfOutage {
    /// Installs it, switched off.
    #[track_caller]
    pub fn install() -> Self {
        crate::machine().require_guest("filter system calls");
        let (listener, is_on) = (listen(), Arc::new(AtomicBool::new(false)));
        let outage = Self(Arc::clone(&is_on));
        thread::spawn(move || {
            loop {
                answer(listener, &is_on);
            }
        });
        outage
    }

    /// Begins or ends the outage.
    pub fn set(&self, is_on: bool) {
        self.0.store(is_on, Ordering::SeqCst);
    }
}

/// Sends each `bpf` call to the descriptor that is returned.
fn listen() -> i32 {
    let step = |code: u32, jf, k| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut filter = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ, 1, libc::SYS_bpf as u32),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_USER_NOTIF),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    let (mode, flags) = (libc::SECCOMP_SET_MODE_FILTER, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER);
    // SAFETY: the kernel only reads the program, which outlives the call.
    let listener = unsafe { libc::syscall(libc::SYS_seccomp, mode, flags, &raw const program) };
    assert!(listener >= 0, "cannot install the filter: {}", io::Error::last_os_error());
    listener as i32
}

fn answer(listener: i32, is_on: &AtomicBool) {
    // SAFETY: it is made of integers, and the kernel wants it zeroed.
    let mut call: libc::seccomp_notif = unsafe { mem::zeroed() };
    // SAFETY: the request writes one `seccomp_notif`.
    if unsafe { libc::ioctl(listener, libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut call) } < 0 {
        return;
    }
    let (error, flags) = match is_on.load(Ordering::SeqCst) {
        true => (-libc::ENOMEM, 0),
        false => (0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
    };
    let mut reply = libc::seccomp_notif_resp { id: call.id, val: 0, error, flags };
    // SAFETY: the request reads one `seccomp_notif_resp`. It fails only if the caller has gone.
    unsafe { libc::ioctl(listener, libc::SECCOMP_IOCTL_NOTIF_SEND, &raw mut reply) };
}
