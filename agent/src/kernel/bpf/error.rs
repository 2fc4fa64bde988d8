//! Why the kernel programs cannot run, and what to do about it.

use std::error::Error;
use std::io;

use super::btf::BTF_PATH;
use super::pins::ALL_PINS;

#[derive(Debug, thiserror::Error)]
pub enum BpfError {
    #[error(
        "not permitted to load BPF programs. Run as root (sudo), or with CAP_BPF and CAP_PERFMON"
    )]
    NotPermitted,
    #[error(
        "this kernel has no BTF ({BTF_PATH}: {0}). Boot one built with CONFIG_DEBUG_INFO_BTF=y; in a \
         container, mount /sys/kernel/btf"
    )]
    NoBtf(io::Error),
    #[error("cannot parse the kernel's BTF in {BTF_PATH}: {0}")]
    BadBtf(String),
    #[error(
        "this kernel lacks {0}. eBPF accounting needs Linux 5.10 or later with cgroups and CONFIG_MEMCG"
    )]
    Unsupported(String),
    #[error(
        "the kernel refused the BPF maps. Linux 5.10 counts them as locked memory, so raise that \
         limit (`ulimit -l unlimited`, LimitMEMLOCK=infinity) or add CAP_SYS_RESOURCE"
    )]
    LockedMemory,
    #[error(
        "the kernel is locked down for confidentiality, so no BPF program may read its memory. Boot \
         with lockdown=integrity"
    )]
    LockedDown,
    #[error("cannot {action}: {cause}")]
    Failed { action: String, cause: String },
    #[error(
        "what ends while no daemon runs gets no whole record, since nothing can be pinned in \
         {ALL_PINS}: {0}. Mount bpffs at /sys/fs/bpf, writable"
    )]
    NoPins(String),
    #[error("cgroups are removed so fast that the sweep keeps losing its place")]
    SweepLost,
}

impl BpfError {
    /// Whether only another kernel can help.
    pub fn is_permanent(&self) -> bool {
        matches!(self, Self::BadBtf(_) | Self::Unsupported(_) | Self::LockedDown)
    }
}

/// Says what was being attempted when a call to aya or the kernel failed.
pub(super) trait Attempt<T> {
    fn attempting(self, action: &str) -> Result<T, BpfError>;
}

impl<T, E: Error + 'static> Attempt<T> for Result<T, E> {
    fn attempting(self, action: &str) -> Result<T, BpfError> {
        self.map_err(|error| {
            let causes =
                || std::iter::successors(Some(&error as &dyn Error), |&cause| cause.source());
            let errno =
                causes().find_map(|cause| cause.downcast_ref::<io::Error>()?.raw_os_error());
            if errno == Some(libc::EPERM) {
                return BpfError::NotPermitted;
            }
            let cause = causes().map(ToString::to_string).collect::<Vec<_>>().join(": ");
            BpfError::Failed { action: action.to_owned(), cause }
        })
    }
}

impl<T> Attempt<T> for Option<T> {
    fn attempting(self, action: &str) -> Result<T, BpfError> {
        let cause = "it is not in the embedded BPF object".to_owned();
        self.ok_or_else(|| BpfError::Failed { action: action.to_owned(), cause })
    }
}
