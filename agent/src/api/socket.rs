//! The daemon's socket, which only root may use.

use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, PermissionsExt};
use std::os::unix::net::UnixStream as BlockingStream;
use std::path::{Path, PathBuf};

use axum::serve::Listener;
use tokio::net::unix::SocketAddr;
use tokio::net::{UnixListener, UnixStream};

pub const DEFAULT_SOCKET: &str = "/run/cgwarden/api.sock";

#[derive(Debug, thiserror::Error)]
pub enum SocketError {
    #[error("another daemon is listening on {}. Stop it, or choose another --socket", .0.display())]
    InUse(PathBuf),
    #[error("cannot listen on {}: {cause}. Run as root, or choose another --socket", path.display())]
    Bind { path: PathBuf, cause: io::Error },
}

/// A listening socket, which is removed on drop.
pub struct Socket {
    listener: UnixListener,
    path: PathBuf,
}

impl Socket {
    pub fn bind(path: &Path) -> Result<Self, SocketError> {
        if BlockingStream::connect(path).is_ok() {
            return Err(SocketError::InUse(path.to_owned()));
        }
        let bind = || {
            if let Some(folder) = path.parent() {
                DirBuilder::new().recursive(true).mode(0o755).create(folder)?;
            }
            if fs::symlink_metadata(path).is_ok_and(|left| left.file_type().is_socket()) {
                fs::remove_file(path)?;
            }
            let listener = UnixListener::bind(path)?;
            fs::set_permissions(path, Permissions::from_mode(0o600))?;
            Ok(Self { listener, path: path.to_owned() })
        };
        bind().map_err(|cause| SocketError::Bind { path: path.to_owned(), cause })
    }
}

impl Listener for Socket {
    type Io = UnixStream;
    type Addr = SocketAddr;

    /// Checks the peer too, since the socket was open to all for an instant under a lax umask.
    async fn accept(&mut self) -> (UnixStream, SocketAddr) {
        let owner = rustix::process::geteuid().as_raw();
        loop {
            let (stream, address) = Listener::accept(&mut self.listener).await;
            if stream.peer_cred().is_ok_and(|peer| [0, owner].contains(&peer.uid())) {
                return (stream, address);
            }
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}
