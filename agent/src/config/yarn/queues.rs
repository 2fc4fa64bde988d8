//! What the queues of both schedulers have in common, and which scheduler's count.

use std::collections::BTreeMap;

use super::properties::{Properties, Property};
use super::report::Place;
use crate::config::queues::{MAX_WEIGHT, nearest_weight, weight_as_number};
use crate::policy::queue::{Queue, QueueName, Weight};

const CLASS: &str = "yarn.resourcemanager.scheduler.class";

/// With the root, or empty if no file describes any.
pub type Queues = BTreeMap<QueueName, Queue>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scheduler {
    Capacity,
    Fair,
    Other,
}

impl Scheduler {
    /// The one that is named. Otherwise Hadoop's default, unless only the fair scheduler has queues.
    pub fn selected(properties: &mut Properties, has_allocations: bool) -> Self {
        let Some(Property { value, place, .. }) = properties.take(CLASS) else {
            let is_fair = has_allocations && !super::capacity::has_queues(properties);
            return if is_fair { Self::Fair } else { Self::Capacity };
        };
        match value.rsplit('.').next() {
            Some("CapacityScheduler") => Self::Capacity,
            Some("FairScheduler") => Self::Fair,
            _ => {
                place.leave_out(format_args!("the queues of the scheduler {value}"));
                Self::Other
            }
        }
    }
}

/// The name of the queue `own` in `parent`, if it may be called so.
pub fn name(parent: Option<&QueueName>, own: &str, place: Place) -> Option<QueueName> {
    let parent = parent.filter(|it| !it.is_root());
    let path = parent.map_or_else(|| own.to_owned(), |parent| format!("{parent}.{own}"));
    let reason = match path.parse::<QueueName>() {
        Ok(name) if !name.is_root() => return Some(name),
        Ok(_) => "only the root may be called so".to_owned(),
        Err(error) => error.to_string(),
    };
    place.leave_out(format_args!("the queue `{path}` and all in it, because {reason}"));
    None
}

/// The nearest that a queue can have. A small weight must not become none.
pub fn weight(number: f64, place: Place) -> Weight {
    let weight = nearest_weight(if number > 0.0 { number.clamp(1e-3, MAX_WEIGHT) } else { 0.0 });
    let kept = weight_as_number(weight);
    if kept != number {
        place.note(format_args!("the weight {number} becomes {kept}"));
    }
    weight
}
