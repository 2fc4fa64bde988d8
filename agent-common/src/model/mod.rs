//! The resource model: what is known about each cgroup, in types that carry their units.
//!
//! These types are also the JSON of the command line and the API. A reading that is not known is
//! absent, never zero.

mod field;
mod identity;
mod notice;
mod path;
mod quantity;
mod readings;
mod resources;
mod size;
mod snapshot;
mod text;
mod units;

pub use field::{Field, FieldKind, Heading, Unit, Value};
pub use identity::{EngineNames, Identity, Pod, PodNames, Qos, Role, Runtime};
pub use notice::{Grower, Growth, Job, MemoryAtKill, Notice, OomKill, Record, Trigger};
pub use path::{CgroupPath, PathError};
pub use quantity::QuantityError;
pub use readings::{
    Arrivals, Bandwidth, Cpu, CpuSplit, Io, Memory, MemoryEvents, MemorySplit, Need, Pressure,
    ProcessTotals, Readings, Source,
};
pub use resources::{Amount, Limits, Resource, ResourceError, Resources};
pub use size::{Size, SizeError};
pub use snapshot::{Health, Hook, PassPeaks, Sample, SelfCheck, Snapshot};
pub use text::Printable;
pub use units::{Bytes, Limit, Millicores, Nanos};
