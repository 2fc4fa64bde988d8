//! The cgwarden agent.
