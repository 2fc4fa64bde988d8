//! The cgwarden node agent.
//!
//! The modules are layered, and each imports only from the groups below its own. The supported
//! interfaces are the command line, the HTTP API and [`model`], which is their JSON.

mod cli;

mod tui;

mod api;

mod controller;

mod calculator;
mod config;
mod fleet;
mod identity;
mod owner;
mod store;

mod diff;
mod kernel;
mod policy;
mod words;

pub use cgwarden_common::model;
pub use cli::main;
