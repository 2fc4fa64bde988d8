//! The `cgwarden` command.

fn main() {}
