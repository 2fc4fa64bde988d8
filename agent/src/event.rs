pub use crate::store::{Event, EventKind};
