//! What the kernel programs and the agent share: the layout of the maps and, behind the `user`
//! feature, the resource model that those maps are drained into.
//!
//! It is a part of cgwarden, which asks for its exact version. It promises other users nothing.

#![cfg_attr(not(feature = "user"), no_std)]

#[doc(hidden)]
pub mod maps;
#[cfg(feature = "user")]
#[doc(hidden)]
pub mod model;
