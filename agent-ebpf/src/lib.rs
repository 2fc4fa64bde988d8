//! The kernel programs.
#![cfg(target_arch = "bpf")]
