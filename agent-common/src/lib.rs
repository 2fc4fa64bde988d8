//! What the kernel programs and the agent share: the layout of the maps and, behind the `user`
//! feature, the resource model that those maps are drained into.

#![cfg_attr(not(feature = "user"), no_std)]

pub mod maps;
#[cfg(feature = "user")]
pub mod model;
