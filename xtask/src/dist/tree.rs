//! What every package installs below its prefix.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result};
use flate2::Compression;
use flate2::read::GzEncoder;
use xshell::{Shell, cmd};

use crate::architecture::Architecture;
use crate::workspace;

pub const CONFIG: &str = "deploy/systemd/config.toml";

const PROGRAM: &str = "bin/cgwarden";

const DOCUMENTS: [&str; 8] = [
    "README.md",
    "LICENSE-APACHE",
    "LICENSE-GPL-2.0",
    "LICENSE-MIT",
    CONFIG,
    "deploy/prometheus/alerts.yml",
    "deploy/prometheus/rules.yml",
    "deploy/grafana/dashboard.json",
];

/// A build of cgwarden.
#[derive(Clone, Copy)]
pub struct Program<'a> {
    /// What it is for.
    pub architecture: Architecture,
    /// The program itself.
    pub binary: &'a Path,
    /// One that runs on this machine, and so can write the man pages and completions.
    pub native: &'a Path,
}

/// Files by their paths below the prefix.
pub struct Tree(BTreeMap<String, Vec<u8>>);

impl Tree {
    /// The files around `binary`, for an installation in `prefix`.
    pub fn of(Program { binary, native, .. }: Program, prefix: &str) -> Result<Self> {
        let sh = workspace::shell()?;
        let unit = sh.read_file("deploy/systemd/cgwarden.service")?;
        let unit = unit.replace("/usr/bin/", &format!("{prefix}/bin/"));
        let mut tree = Self(BTreeMap::from([
            (PROGRAM.into(), sh.read_binary_file(binary)?),
            ("lib/systemd/system/cgwarden.service".into(), unit.into()),
        ]));
        tree.copy(&sh, DOCUMENTS, "share/doc/cgwarden")?;
        tree.copy(&sh, sh.read_dir("docs")?, "share/doc/cgwarden/docs")?;
        tree.add_completions(&sh, native, prefix)?;
        tree.add_man_pages(&sh, native)?;
        Ok(tree)
    }

    fn add_completions(&mut self, sh: &Shell, binary: &Path, prefix: &str) -> Result<()> {
        let zsh = if prefix == "/usr" { "vendor-completions" } else { "site-functions" };
        for (shell, path) in [
            ("bash", "bash-completion/completions/cgwarden"),
            ("fish", "fish/vendor_completions.d/cgwarden.fish"),
            ("zsh", &format!("zsh/{zsh}/_cgwarden")),
        ] {
            let script = cmd!(sh, "{binary} completions {shell}").output()?.stdout;
            self.0.insert(format!("share/{path}"), script);
        }
        Ok(())
    }

    fn add_man_pages(&mut self, sh: &Shell, binary: &Path) -> Result<()> {
        let scratch = tempfile::tempdir()?;
        let dir = scratch.path();
        cmd!(sh, "{binary} manual {dir}").quiet().run()?;
        for page in sh.read_dir(dir)? {
            let mut packed = Vec::new();
            GzEncoder::new(&*sh.read_binary_file(&page)?, Compression::best())
                .read_to_end(&mut packed)?;
            let name = page.strip_prefix(dir)?.display();
            self.0.insert(format!("share/man/man1/{name}.gz"), packed);
        }
        Ok(())
    }

    fn copy(
        &mut self,
        sh: &Shell,
        files: impl IntoIterator<Item = impl AsRef<Path>>,
        folder: &str,
    ) -> Result<()> {
        for file in files {
            let name = file.as_ref().file_name().context("a file has no name")?.display();
            self.0.insert(format!("{folder}/{name}"), sh.read_binary_file(&file)?);
        }
        Ok(())
    }

    /// Each file's path, mode and contents.
    pub fn files(&self) -> impl Iterator<Item = (&str, u32, &[u8])> {
        let mode = |path| if path == PROGRAM { 0o755 } else { 0o644 };
        self.0.iter().map(move |(path, contents)| (&**path, mode(path), &**contents))
    }
}
