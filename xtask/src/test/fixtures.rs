//! What only some tests need, and is too large to give to all. A module's name asks for it.

use std::path::{self, PathBuf};

use anyhow::Result;

use super::Options;
use crate::workspace::{self, Binaries};
use crate::{dist, setup};

fn any_in(module: &str, tests: &[String]) -> bool {
    tests.iter().any(|test| test.rsplit("::").skip(1).any(|name| name == module))
}

/// The folder of Prometheus's programs, if one of `tests` needs them.
pub fn prometheus(tests: &[String]) -> Result<Option<PathBuf>> {
    any_in("prometheus", tests).then(setup::prometheus).transpose()
}

/// The further files of a guest that runs `tests`, by path.
pub fn for_guest(
    tests: &[String],
    binaries: &Binaries,
    options: &Options,
) -> Result<Vec<(&'static str, Vec<u8>)>> {
    let (mut files, scratch) = (Vec::new(), tempfile::tempdir()?);
    if let Some(dir) = prometheus(tests)? {
        files.push(("/bin/prometheus", dir.join("prometheus")));
        files.push(("/bin/promtool", dir.join("promtool")));
    }
    if any_in("package", tests) {
        let deb = match &options.deb {
            Some(named) => path::absolute(named)?,
            None => dist::deb(binaries.get("cgwarden")?, "none", scratch.path())?,
        };
        files.push(("/cgwarden.deb", deb));
    }
    let sh = workspace::shell()?;
    files.into_iter().map(|(path, source)| Ok((path, sh.read_binary_file(source)?))).collect()
}
