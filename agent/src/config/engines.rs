//! The `[docker]` and `[podman]` tables.

use std::path::{Path, PathBuf};

use cgwarden_common::model::Runtime;

use super::entry::Entry;

/// The sockets that the file names.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Engines {
    docker: Option<PathBuf>,
    podman: Option<PathBuf>,
}

impl Engines {
    pub fn socket(&self, engine: Runtime) -> &Path {
        match engine {
            Runtime::Podman => self.podman.as_deref().unwrap_or("/run/podman/podman.sock".as_ref()),
            _ => self.docker.as_deref().unwrap_or("/run/docker.sock".as_ref()),
        }
    }
}

pub fn read(tables: [Entry; 2]) -> Engines {
    let [docker, podman] = tables.map(|table| {
        let [socket] = table.fields(["socket"]);
        socket.read(|text| {
            let path = Path::new(text.strip_prefix("unix://").unwrap_or(text));
            let path = Some(path.to_owned()).filter(|it| it.is_absolute());
            path.ok_or("`socket` must be the whole path of a Unix socket, as in '/run/docker.sock'")
        })
    });
    Engines { docker, podman }
}
