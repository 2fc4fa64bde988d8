//! Reads a whole per-CPU map in one system call. aya takes two for each key.

#![expect(unsafe_code, reason = "aya has no batch operations")]

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use cgwarden_common::maps::Key;

const BPF_MAP_LOOKUP_BATCH: libc::c_long = 24;

/// Bounds the buffers on machines with hundreds of CPUs.
const BUFFER_BYTES: usize = 1 << 20;

/// A batch must have room for the fullest bucket of the hash table.
const MIN_ENTRIES: usize = 64;

/// The `batch` member of `union bpf_attr`.
#[repr(C)]
#[derive(Default)]
struct Request {
    in_batch: u64,
    out_batch: u64,
    keys: u64,
    values: u64,
    count: u32,
    map_fd: u32,
    elem_flags: u64,
    flags: u64,
}

/// Buffers for maps from [`Key`] to `N` counters on each CPU.
pub struct Batch<const N: usize> {
    cpus: usize,
    keys: Vec<Key>,
    values: Vec<[u64; N]>,
}

impl<const N: usize> Batch<N> {
    /// `cpus` must be the number of possible CPUs, by which the kernel lays the values out.
    pub fn new(cpus: usize, capacity: usize) -> Self {
        let entries =
            (BUFFER_BYTES / (cpus * size_of::<[u64; N]>())).min(capacity).max(MIN_ENTRIES);
        Self { cpus, keys: vec![Key::NONE; entries], values: vec![[0; N]; entries * cpus] }
    }

    /// Gives `each` every key with its counters summed over the CPUs. `map` must have the key and
    /// value types that this is for, which aya checks when it makes its typed handle.
    pub fn sum(
        &mut self,
        map: BorrowedFd<'_>,
        mut each: impl FnMut(Key, [u64; N]),
    ) -> io::Result<()> {
        let mut bucket = 0_u32;
        let position = (&raw mut bucket) as u64;
        let mut request = Request {
            out_batch: position,
            map_fd: map.as_raw_fd().cast_unsigned(),
            ..Request::default()
        };
        loop {
            request.keys = self.keys.as_mut_ptr() as u64;
            request.values = self.values.as_mut_ptr() as u64;
            request.count = self.keys.len() as u32;
            // SAFETY: the kernel writes at most `count` keys and `count * cpus` values, which is
            // the size of the buffers, and a `u32` through `out_batch`.
            let result = unsafe {
                libc::syscall(
                    libc::SYS_bpf,
                    BPF_MAP_LOOKUP_BATCH,
                    &raw mut request,
                    size_of::<Request>(),
                )
            };
            let error = (result < 0).then(io::Error::last_os_error);
            let finished = match error {
                Some(error) if error.raw_os_error() != Some(libc::ENOENT) => return Err(error),
                _ => error.is_some(),
            };
            let entries = self.keys.iter().zip(self.values.chunks_exact(self.cpus));
            for (&key, per_cpu) in entries.take(request.count as usize) {
                each(key, sum(per_cpu));
            }
            if finished {
                return Ok(());
            }
            request.in_batch = position;
        }
    }
}

/// Sums each counter over the CPUs. Signed counters wrap to the right result.
pub fn sum<const N: usize>(per_cpu: &[[u64; N]]) -> [u64; N] {
    std::array::from_fn(|i| {
        per_cpu.iter().fold(0_u64, |sum, counters| sum.wrapping_add(counters[i]))
    })
}
