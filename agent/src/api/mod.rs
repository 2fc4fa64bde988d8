//! The agent's HTTP API, and the client that the commands use it through.

mod client;
mod control;
mod error;
mod history;
mod routes;
mod socket;

pub use self::client::{Client, ClientError};
pub use self::routes::router;
pub use self::socket::{DEFAULT_SOCKET, Socket};
