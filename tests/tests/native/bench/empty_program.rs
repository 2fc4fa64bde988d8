//! The least that any program on `sched_stat_runtime` can cost.

#![expect(unsafe_code, reason = "two instructions need no loader")]

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

const BPF_PROG_LOAD: libc::c_long = 5;
const BPF_RAW_TRACEPOINT_OPEN: libc::c_long = 17;
const BPF_PROG_TYPE_RAW_TRACEPOINT: u32 = 17;

/// `r0 = 0; exit`.
const INSTRUCTIONS: [[u8; 8]; 2] = [[0xb7, 0, 0, 0, 0, 0, 0, 0], [0x95, 0, 0, 0, 0, 0, 0, 0]];

#[repr(C)]
struct Load {
    prog_type: u32,
    insn_cnt: u32,
    insns: u64,
    license: u64,
}

#[repr(C)]
struct Open {
    name: u64,
    prog_fd: i32,
    padding: u32,
}

/// It stays attached until the descriptor is closed.
pub fn attach() -> OwnedFd {
    let instructions = INSTRUCTIONS;
    let load = Load {
        prog_type: BPF_PROG_TYPE_RAW_TRACEPOINT,
        insn_cnt: instructions.len() as u32,
        insns: instructions.as_ptr() as u64,
        license: c"GPL".as_ptr() as u64,
    };
    let program = bpf(BPF_PROG_LOAD, &load);
    let name = c"sched_stat_runtime".as_ptr() as u64;
    bpf(BPF_RAW_TRACEPOINT_OPEN, &Open { name, prog_fd: program.as_raw_fd(), padding: 0 })
}

fn bpf<T>(command: libc::c_long, request: &T) -> OwnedFd {
    // SAFETY: both commands only read the request and what it points to.
    let result = unsafe { libc::syscall(libc::SYS_bpf, command, request, size_of::<T>()) };
    assert!(result >= 0, "bpf({command}): {}", io::Error::last_os_error());
    // SAFETY: both return a new descriptor.
    unsafe { OwnedFd::from_raw_fd(result as i32) }
}
