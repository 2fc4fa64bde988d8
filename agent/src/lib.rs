//! The cgwarden node agent.
//!
//! The modules are layered, and each imports only from the groups below its own. The supported
//! interfaces are the command line and the HTTP API, so the library offers only [`main`].

#[cfg(any(test, fuzzing))]
pub mod fuzz;

mod cli;

mod tui;

mod api;

mod answers;
mod runtime;

mod calculator;
mod fleet;
mod identity;
mod owner;
mod store;

mod control;

mod config;

mod diff;
mod event;
mod policy;
mod recording;
mod words;

mod kernel;

pub use cli::main;
