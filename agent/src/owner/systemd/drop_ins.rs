//! Making a unit's size outlast a reload, and giving way when its administrator sets another.
//!
//! systemd keeps a property that is set in a drop-in, `50-KEY.conf`. Drop-ins apply in the order of
//! their names, so `override.conf` beats it, and one of the same name in `/etc` masks it. A link to it
//! whose name sorts after those makes it win. A note of what the unit's other files said at the time
//! then tells whether somebody has changed the limit there since.

use std::collections::BTreeMap;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::{Deserialize, Serialize};

use super::bus::{Unit, UnitFiles};

const RUNTIME: &str = "/run/systemd";
const PERSISTENT: &str = "/etc/systemd";

/// The drop-in that holds one property of one unit.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DropIn {
    pub unit: Unit,
    pub property: String,
    persists: bool,
    path: PathBuf,
    link: Option<PathBuf>,
    /// What each of the unit's other files assigns to the key.
    others: BTreeMap<PathBuf, Vec<String>>,
    /// What the property and this file were before the agent first wrote them.
    pub first: u64,
    first_text: Option<String>,
}

/// What is kept of one that has been written.
#[derive(Serialize, Deserialize)]
pub struct Note {
    #[serde(flatten)]
    pub drop_in: DropIn,
    text: String,
}

fn root(persists: bool) -> &'static Path {
    Path::new(if persists { PERSISTENT } else { RUNTIME })
}

/// What a property is called in a unit's file.
fn key_of(property: &str) -> &str {
    match property {
        "CPUQuotaPerSecUSec" => "CPUQuota",
        "CPUQuotaPeriodUSec" => "CPUQuotaPeriodSec",
        same => same,
    }
}

fn assignments(text: &str, key: &str) -> Vec<String> {
    let lines = text.lines().filter_map(|line| line.split_once('='));
    lines.filter(|(it, _)| it.trim() == key).map(|(_, value)| value.trim().to_owned()).collect()
}

/// The name for a link to the drop-in called `own`, if one of `others` would beat that.
fn link_name<'a>(own: &str, others: impl Iterator<Item = &'a Path>, key: &str) -> Option<String> {
    let names = others.filter_map(|it| it.file_name()?.to_str());
    let last = names.filter(|it| it.ends_with(".conf") && *it >= own).max()?;
    Some(format!("{last}.cgwarden-{key}.conf"))
}

/// The assignment that counts: the unit's file is read first, and then its drop-ins by name.
fn in_effect(files: &BTreeMap<PathBuf, Vec<String>>) -> Option<&String> {
    let order = |path: &Path| {
        let is_drop_in = path.extension() == Some("conf".as_ref());
        (
            is_drop_in,
            path.file_name().map(ToOwned::to_owned),
            path.starts_with(root(true).join("system.control")),
        )
    };
    files.iter().max_by_key(|(path, _)| order(path))?.1.last()
}

impl DropIn {
    pub fn plan(
        unit: &Unit,
        files: &UnitFiles,
        (property, value): (&str, u64),
        persists: bool,
    ) -> Self {
        let key = key_of(property);
        let name = format!("50-{key}.conf");
        let folder = if files.is_transient { "transient" } else { "system.control" };
        let dir = root(persists).join(folder).join(format!("{}.d", unit.name));
        let (unit, property, path) = (unit.clone(), property.to_owned(), dir.join(&name));
        let (link, others, first_text) = (None, BTreeMap::new(), fs::read_to_string(&path).ok());
        let mut new =
            Self { unit, property, persists, path, link, others, first: value, first_text };
        let [runtime, persistent] =
            [false, true].map(|it| Note::read(&new.note_path(it)).map(|it| it.drop_in));
        if let Some(earlier) = if persists { &persistent } else { &runtime } {
            new.first_text.clone_from(&earlier.first_text);
        }
        new.first = persistent.or(runtime).map_or(value, |it| it.first);
        new.others = new.others_among(&files.paths);
        new.link = link_name(&name, new.others.keys().map(|it| &**it), key).map(|it| dir.join(it));
        new
    }

    /// Where `systemctl set-property` keeps it.
    fn persistent_path(&self) -> PathBuf {
        let (unit, key) = (&self.unit.name, key_of(&self.property));
        root(true).join(format!("system.control/{unit}.d/50-{key}.conf"))
    }

    fn others_among(&self, paths: &[PathBuf]) -> BTreeMap<PathBuf, Vec<String>> {
        let is_own = |it: &Path| {
            it.parent() == self.path.parent()
                && (it == self.path || it.is_symlink() || Some(it) == self.link.as_deref())
        };
        // One that this masks is no longer among the unit's files.
        let masked = self.others.keys().filter(|it| it.file_name() == self.path.file_name());
        let paths = paths.iter().chain(masked).cloned().chain([self.persistent_path()]);
        let others = paths.filter(|it| !(is_own(it) || self.persists && it.starts_with(RUNTIME)));
        let each = others.filter_map(|path| {
            let text = fs::read(&path).ok()?;
            Some((path, assignments(&String::from_utf8_lossy(&text), key_of(&self.property))))
        });
        each.filter(|(_, values)| !values.is_empty()).collect()
    }

    fn note_path(&self, persists: bool) -> PathBuf {
        root(persists).join(format!("cgwarden/{}.{}.json", self.unit.name, self.property))
    }

    /// To be called before the property is set, so that no crash leaves it without its link.
    pub fn prepare(&self) -> io::Result<()> {
        let (Some(link), Some(dir), Some(name)) =
            (&self.link, self.path.parent(), self.path.file_name())
        else {
            return Ok(());
        };
        fs::create_dir_all(dir)?;
        symlink(name, link).or_else(|error| if link.is_symlink() { Ok(()) } else { Err(error) })
    }

    /// Takes note that the property has been set. Only a person's word is later than a change to the
    /// unit's files that has yet to be loaded.
    pub fn note(&self, is_by_hand: bool) -> io::Result<()> {
        if let Some(runtime) = Note::read(&self.note_path(false)).filter(|_| self.persists) {
            runtime.withdraw()?;
        }
        let (path, mut drop_in) = (self.note_path(self.persists), self.clone());
        if let Some(Note { drop_in: earlier, .. }) = Note::read(&path) {
            earlier.link.filter(|it| Some(it) != self.link.as_ref()).map_or(Ok(()), remove)?;
            drop_in.others = if is_by_hand { drop_in.others } else { earlier.others };
        }
        let note = Note { drop_in, text: fs::read_to_string(&self.path)? };
        fs::create_dir_all(root(self.persists).join("cgwarden"))?;
        let draft = path.with_extension("new");
        fs::write(&draft, serde_json::to_vec(&note)?)?;
        fs::rename(draft, path)
    }

    /// Takes back what would bring the agent's value back after a reboot.
    pub fn unpersist(&self) -> io::Result<()> {
        let Some(note) = Note::read(&self.note_path(true)) else { return Ok(()) };
        note.withdraw()?;
        let DropIn { path, first_text, .. } = note.drop_in;
        first_text.filter(|_| !path.exists()).map_or(Ok(()), |text| fs::write(path, text))
    }

    /// Removes the drop-in that setting the property until the next boot has made.
    pub fn remove_runtime(&self) -> io::Result<()> {
        let own = self.path.strip_prefix(root(self.persists)).map_err(io::Error::other)?;
        remove(root(false).join(own))
    }
}

impl Note {
    fn read(path: &Path) -> Option<Self> {
        serde_json::from_slice(&fs::read(path).ok()?).ok()
    }

    pub fn all() -> Vec<Self> {
        let dirs = [false, true].map(|persists| fs::read_dir(root(persists).join("cgwarden")));
        let paths = dirs.into_iter().flatten().flatten().flatten().map(|it| it.path());
        paths
            .filter(|it| it.extension() == Some("json".as_ref()))
            .filter_map(|it| Self::read(&it))
            .collect()
    }

    /// Whether it has gone, or `systemctl set-property` has put another value in force for good.
    pub fn is_replaced(&self) -> bool {
        let (own, path) = (&self.drop_in, self.drop_in.persistent_path());
        !own.path.exists() || own.others_among(&[]).get(&path) != own.others.get(&path)
    }

    /// Whether the unit's own files come to another value than they did.
    pub fn is_outdated(&self, files: &UnitFiles) -> bool {
        in_effect(&self.drop_in.others_among(&files.paths)) != in_effect(&self.drop_in.others)
    }

    /// Removes all that it has left, but for a drop-in that somebody else has written since.
    pub fn withdraw(&self) -> io::Result<()> {
        let own = &self.drop_in;
        own.link.clone().map_or(Ok(()), remove)?;
        if fs::read_to_string(&own.path).is_ok_and(|text| text == self.text) {
            remove(own.path.clone())?;
        }
        remove(own.note_path(own.persists))
    }
}

fn remove(path: PathBuf) -> io::Result<()> {
    fs::remove_file(path)
        .or_else(|it| if it.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(it) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_sorts_after_whatever_would_beat_or_mask_the_drop_in() {
        for (others, link) in [
            (&["/lib/web.service", "/etc/web.service.d/10-a.conf"][..], None),
            (&["/etc/50-MemoryMax.conf"], Some("50-MemoryMax.conf.cgwarden-MemoryMax.conf")),
            (&["/a/~z.conf", "/b/override.conf"], Some("~z.conf.cgwarden-MemoryMax.conf")),
        ] {
            let name = link_name("50-MemoryMax.conf", others.iter().map(Path::new), "MemoryMax");
            assert_eq!(name.as_deref(), link);
        }
    }

    #[test]
    fn only_the_last_assignment_counts() {
        let last = |files: &[(&str, &str)]| {
            let files = files
                .iter()
                .map(|(path, value)| (path.into(), vec!["1M".into(), value.to_string()]));
            in_effect(&files.collect()).cloned().unwrap()
        };
        assert_eq!(
            last(&[("/usr/web.service", "64M"), ("/etc/web.service.d/10.conf", "2G")]),
            "2G"
        );
        assert_eq!(last(&[("/a/override.conf", "64M"), ("/b/10.conf", "2G")]), "64M");
    }

    #[test]
    fn spaces_and_line_ends_are_no_change_to_a_limit() {
        let text =
            "[Service]\r\n#MemoryMax=1G\r\n MemoryMax = 64M \r\nMemorySwapMax=0\r\nMemoryMax=";
        assert_eq!(assignments(text, "MemoryMax"), ["64M", ""]);
    }
}
