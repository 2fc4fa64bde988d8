//! What the daemon serves to monitoring.

mod listening;
mod series;

/// The dashboard shows pressure, which v1 lacks.
mod v2 {
    mod prometheus;
}
