//! What the daemon serves to monitoring.

mod listening;
mod prometheus;
mod series;
