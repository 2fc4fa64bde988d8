//! The agent's HTTP API, and the client that the commands use it through.

mod access;
mod advice;
mod client;
mod control;
mod error;
mod extender;
mod headroom;
mod history;
mod input;
mod metrics;
mod public;
mod recording;
mod routes;
mod serve;
mod socket;
mod survey;

pub use self::client::{Client, ClientError};
pub use self::control::request_entry;
pub use self::extender::Extender;
pub use self::headroom::{HeadroomQuery, HeadroomReport};
pub use self::history::Pages;
pub use self::public::{bind, listen, public};
pub use self::routes::router;
pub use self::serve::{Allowance, serve};
pub use self::socket::{DEFAULT_SOCKET, Socket};
pub use self::survey::{FetchError, Reports, survey};
