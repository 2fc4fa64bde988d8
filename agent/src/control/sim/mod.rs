//! The real controller, run against a fake kernel, owners, store and clock.
//!
//! `schedules` and `pod_schedules` let proptest choose what happens and in which order, `scenarios` tells one story for
//! each behaviour, `mixes` runs random loads on a small node that kills, and `bench` replays a week of
//! load. [`Checker`] watches every step of all but the last.

mod bench;
mod checker;
mod commands;
mod executor;
mod kernel;
mod kubelet;
mod mixes;
mod owners;
mod pod_schedules;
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

fn is_full() -> bool {
    std::env::var("CGWARDEN_TEST_EFFORT").is_ok_and(|effort| effort == "full")
}
