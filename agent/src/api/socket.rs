//! The daemon's socket, which only root and the configured group may use.

use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, PermissionsExt};
use std::os::unix::net::UnixStream as BlockingStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use axum::serve::Listener;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::watch;
use tokio::task::spawn_blocking;

use crate::config::Config;
use crate::kernel::user;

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

/// Who has connected, as the kernel says.
#[derive(Clone, Copy, Debug)]
pub struct Credentials {
    pub uid: u32,
    /// It is 0 if that process is out of the daemon's sight.
    pub pid: u32,
}

impl Credentials {
    pub fn is_trusted(self) -> bool {
        [0, rustix::process::geteuid().as_raw()].contains(&self.uid)
    }
}

impl Socket {
    /// Keeps it open to the group that the configuration names, if any.
    pub fn follow(
        &self,
        mut config: watch::Receiver<Arc<Config>>,
    ) -> impl Future<Output = ()> + use<> {
        let (path, mut shared_with) = (self.path.clone(), None);
        config.mark_changed();
        async move {
            while config.changed().await.is_ok() {
                let group = config.borrow_and_update().access.group.clone();
                if group == shared_with {
                    continue;
                }
                let (path, wanted) = (path.clone(), group.clone());
                match spawn_blocking(move || user::share(&path, wanted.as_deref()))
                    .await
                    .map_err(Into::into)
                    .flatten()
                {
                    Ok(()) => shared_with = group,
                    Err(error) => tracing::error!("only root may use the socket: {error:#}"),
                }
            }
        }
    }
}

impl Listener for Socket {
    type Io = UnixStream;
    type Addr = Credentials;

    async fn accept(&mut self) -> (UnixStream, Credentials) {
        loop {
            let (stream, _) = Listener::accept(&mut self.listener).await;
            if let Ok(peer) = stream.peer_cred() {
                let pid = peer.pid().unwrap_or(0).cast_unsigned();
                return (stream, Credentials { uid: peer.uid(), pid });
            }
        }
    }

    fn local_addr(&self) -> io::Result<Credentials> {
        Ok(Credentials { uid: rustix::process::geteuid().as_raw(), pid: std::process::id() })
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}
