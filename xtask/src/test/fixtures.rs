//! What only some tests need, and is too large to give to all. A module's name asks for it.

use std::path::{self, PathBuf};

use anyhow::Result;

use super::Options;
use crate::architecture::Architecture::Amd64;
use crate::setup::{self, peers};
use crate::workspace::{self, Binaries};
use crate::{dist, rootfs};

fn any_in(module: &str, tests: &[String]) -> bool {
    tests.iter().any(|test| test.rsplit("::").skip(1).any(|name| name == module))
}

/// The folder of Prometheus's programs, if one of `tests` needs them.
pub fn prometheus(tests: &[String]) -> Result<Option<PathBuf>> {
    any_in("prometheus", tests).then(setup::prometheus).transpose()
}

/// The folder of YARN's jars, if one of `tests` needs them.
pub fn yarn(tests: &[String]) -> Result<Option<PathBuf>> {
    any_in("yarn", tests).then(peers::yarn_jars).transpose()
}

/// Whether one of `tests` needs the last release, and so the git history.
pub fn need_release(tests: &[String]) -> bool {
    any_in("released", tests)
}

/// The further files of a guest that runs `tests`, by path.
pub fn for_guest(
    tests: &[String],
    binaries: &Binaries,
    options: &Options,
) -> Result<Vec<(String, Vec<u8>)>> {
    let (mut files, scratch) = (Vec::new(), tempfile::tempdir()?);
    if let Some(dir) = prometheus(tests)? {
        files.extend(["prometheus", "promtool"].map(|it| (format!("/bin/{it}"), dir.join(it))));
    }
    if any_in("peers", tests) {
        for (name, program) in [("cadvisor", peers::cadvisor()?), ("below", peers::below()?)] {
            let libraries = rootfs::libraries(&program)?.into_iter();
            files.extend(libraries.map(|library| (library.clone(), library.into())));
            files.push((format!("/bin/{name}"), program));
        }
    }
    if need_release(tests) {
        files.push(("/released/cgwarden".to_owned(), setup::release()?));
    }
    if any_in("package", tests) || any_in("walkthrough", tests) {
        let deb = match &options.deb {
            Some(named) => path::absolute(named)?,
            None => {
                let binary = binaries.get("cgwarden")?;
                let program = dist::Program { architecture: Amd64, binary, native: binary };
                dist::deb(program, "none", scratch.path())?
            }
        };
        files.push(("/cgwarden.deb".to_owned(), deb));
    }
    let sh = workspace::shell()?;
    files.into_iter().map(|(path, source)| Ok((path, sh.read_binary_file(source)?))).collect()
}
