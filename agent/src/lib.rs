//! The cgwarden node agent.
//!
//! The modules are layered: each imports only from those in later groups.

mod kernel;
