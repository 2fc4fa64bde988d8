//! systemd units.

use cgwarden_common::model::{Identity, Role};

use super::is_hex;

pub fn identify(segments: &[&str]) -> Option<Identity> {
    let (last, parents) = segments.split_last()?;
    // systemd puts an underscore before a name that could be taken for a cgroup's file.
    let unit = last.strip_prefix('_').unwrap_or(last);
    let stem = stem(unit)?;
    // A unit lies at the root, in a slice, or in the unit of another service manager.
    if parents.last().is_some_and(|parent| self::stem(parent).is_none()) {
        return None;
    }
    let mut identity = Identity::new(Role::Unit, unescape(unit));
    identity.unit = Some(unit.to_owned());
    identity.unit_instance = stem.split_once('@').map(|(_, instance)| unescape(instance));
    Some(identity)
}

/// A unit's name without its type, if it is of a type that has a cgroup.
fn stem(name: &str) -> Option<&str> {
    let (stem, kind) = name.rsplit_once('.')?;
    let is_valid = !stem.is_empty()
        && stem.chars().all(|c| c.is_ascii_alphanumeric() || r":-_.\@".contains(c))
        && matches!(kind, "slice" | "service" | "scope" | "socket" | "mount" | "swap");
    is_valid.then_some(stem)
}

/// Resolves each `\xNN`.
fn unescape(text: &str) -> String {
    let mut pieces = text.split(r"\x");
    let mut bytes = Vec::from(pieces.next().unwrap_or_default());
    for piece in pieces {
        let digits = piece.get(..2).filter(|digits| is_hex(digits, 2));
        match digits.and_then(|digits| u8::from_str_radix(digits, 16).ok()) {
            Some(byte) => bytes.extend([byte].into_iter().chain(piece.bytes().skip(2))),
            None => bytes.extend(r"\x".bytes().chain(piece.bytes())),
        }
    }
    String::from_utf8_lossy(&bytes).into_owned()
}
