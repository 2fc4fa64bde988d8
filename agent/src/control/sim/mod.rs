//! The real controller, run against a fake kernel, owners, store and clock.
//!
//! `schedules` lets proptest choose what happens and in which order, `scenarios` tells one story for
//! each behaviour, and `bench` replays a week of load. [`Checker`] watches every step of the first two.

mod bench;
mod checker;
mod commands;
mod executor;
mod kernel;
mod owners;
mod scenarios;
mod schedules;
mod store;
mod world;

use cgwarden_common::model::{CgroupPath, Nanos};

use self::checker::Checker;
use self::world::World;

const MIB: u64 = 1 << 20;
const SECOND: u64 = 1_000_000_000;

fn path(text: &str) -> CgroupPath {
    text.parse().unwrap()
}

fn seconds(count: u64) -> Nanos {
    Nanos(count * SECOND)
}
