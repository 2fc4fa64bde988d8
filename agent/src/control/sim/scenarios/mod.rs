//! One story for each behaviour of the controller.

mod autoscaling;
mod disks;
mod enforcement;
mod floors;
mod need;
mod opening;
mod pod_rescues;
mod pods;
mod queues;
mod resizing;
mod room;
mod rules;
mod workloads;

use super::commands::{act, config, launch, resize, set};
use super::store::Disk;
use super::world::Fault;
use super::{MIB, World, path, seconds};
use crate::control::{Action, ControlError, Effect, Input, Outcome, Role};

/// A node with this much memory.
fn node(mib: u64, rest: &str) -> World {
    World::daemon(&format!("node.capacity.memory = '{mib}Mi'\n{rest}"))
}
