//! The constants that the agent sets before loading. They are frozen, so the verifier knows their
//! values: offsets become immediates, and branches for other kernels are dropped.

use cgwarden_common::maps::{Layout, Settings};

// SAFETY: all its fields are integers.
#[unsafe(no_mangle)]
pub static LAYOUT: Layout = unsafe { core::mem::zeroed() };

// SAFETY: all its fields are integers.
#[unsafe(no_mangle)]
pub static SETTINGS: Settings = unsafe { core::mem::zeroed() };

/// Reads a constant, without letting the compiler assume the value that it was built with.
#[inline(always)]
pub fn load(constant: &'static u32) -> u32 {
    // SAFETY: it is a reference.
    unsafe { core::ptr::read_volatile(constant) }
}

/// A field of the running kernel's [`Layout`].
macro_rules! layout {
    ($($field:tt)+) => {
        $crate::settings::load(&$crate::settings::LAYOUT.$($field)+)
    };
}

/// A field of the agent's [`Settings`].
macro_rules! setting {
    ($($field:tt)+) => {
        $crate::settings::load(&$crate::settings::SETTINGS.$($field)+)
    };
}

pub(crate) use {layout, setting};
