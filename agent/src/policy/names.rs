//! Which cgroups a name stands for.

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use cgwarden_common::model::{CgroupPath, Identity, Printable, Role};

use super::workload::{Workload, engine_name};

/// How many candidates are shown.
const MAX_CANDIDATES: usize = 10;

/// An id that is cut shorter than this could be a word.
const SHORTEST_ID: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Match {
    Exact,
    InAnotherCase,
    StartOfId,
}

/// Those of `candidates` that `text` fits best.
pub fn closest<K, I: Borrow<Identity>>(
    text: &str,
    candidates: impl IntoIterator<Item = (K, I)>,
) -> Vec<(K, I)> {
    let each = candidates.into_iter().filter_map(|it| Some((fit(it.1.borrow(), text)?, it)));
    let matches = Vec::from_iter(each);
    let best = matches.iter().map(|(fit, _)| *fit).min();
    matches.into_iter().filter(|(fit, _)| Some(*fit) == best).map(|(_, it)| it).collect()
}

pub type Candidate = (CgroupPath, Arc<Identity>);

/// A name, and the cgroups that it could mean.
#[derive(Debug, thiserror::Error)]
pub struct Ambiguous(pub String, pub Vec<Candidate>);

/// The containers of one workload may share a name, as the replicas of a Compose service do.
pub fn one_workload(name: &str, found: Vec<Candidate>) -> Result<Vec<CgroupPath>, Ambiguous> {
    let found = BTreeMap::from_iter(found);
    let workload = |(cgroup, it): (&CgroupPath, &Arc<Identity>)| match (Workload::of(it), &it.names)
    {
        (_, Some(names)) => names.to_string(),
        (Some(workload), _) if it.unit.is_none() => workload.to_string(),
        _ => cgroup.to_string(),
    };
    let distinct =
        BTreeMap::from_iter(found.iter().map(|it| (workload(it), (it.0.clone(), it.1.clone()))));
    if distinct.len() > 1 {
        return Err(Ambiguous(name.to_owned(), distinct.into_values().collect()));
    }
    Ok(found.into_keys().collect())
}

impl fmt::Display for Ambiguous {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(name, found) = self;
        write!(f, "{} is ambiguous. Give one of these paths:", Printable::from(&**name))?;
        for (cgroup, identity) in found.iter().take(MAX_CANDIDATES) {
            write!(f, "\n  {cgroup} ({})", Printable::from(&*identity.name))?;
        }
        match found.len().saturating_sub(MAX_CANDIDATES) {
            0 => Ok(()),
            more => write!(f, "\n  and {more} more"),
        }
    }
}

fn fit(identity: &Identity, text: &str) -> Option<Match> {
    let id = identity.container_id.as_deref().filter(|_| identity.role == Role::Container);
    let unit = identity.unit.as_deref();
    let mut names = vec![identity.name.clone()];
    names.extend(
        [unit, unit.and_then(|it| it.strip_suffix(".service")), id]
            .into_iter()
            .flatten()
            .map(str::to_owned),
    );
    names.extend(
        identity.pod.iter().filter(|_| identity.role == Role::Pod).map(|it| it.uid.clone()),
    );
    names.extend(
        identity.engine.iter().flat_map(|it| [it.compose_service.clone(), it.compose()]).flatten(),
    );
    if let Some((engine, id)) = identity.in_engine() {
        let engine = engine_name(Some(engine));
        names.extend([format!("{engine}/{id:.12}"), format!("{engine}/{}", identity.name)]);
    }
    let lower = text.to_lowercase();
    if names.iter().any(|it| it == text) {
        Some(Match::Exact)
    } else if names.iter().any(|it| it.to_lowercase() == lower) {
        Some(Match::InAnotherCase)
    } else {
        id.filter(|id| lower.len() >= SHORTEST_ID && id.starts_with(&lower))
            .and(Some(Match::StartOfId))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn found(text: &str) -> Vec<usize> {
        let container = |name: &str, id: &str| {
            json!({
                "name": name, "container_name": name, "role": "container", "runtime": "docker",
                "container_id": id.repeat(8), "compose_project": "shop", "compose_service": "db",
            })
        };
        let all = [
            json!({ "name": "web.service", "role": "unit", "unit": "web.service" }),
            container("web", "cafe0123"),
            container("cafe", "beef4567"),
            json!({ "name": "podman/conmon-beef", "role": "monitor", "container_id": "beef4567".repeat(8) }),
        ];
        let all = all.map(|it| serde_json::from_value::<Identity>(it).unwrap());
        closest(text, all.into_iter().enumerate()).into_iter().map(|(index, _)| index).collect()
    }

    #[test]
    fn a_name_finds_all_that_it_fits_best() {
        for (text, expected) in [
            ("web.service", &[0][..]),
            ("WEB.service", &[0]),
            ("web", &[0, 1]),
            ("docker/web", &[1]),
            ("docker/cafe0123cafe", &[1]),
            ("cafe", &[2]),
            ("CAFE01", &[1]),
            ("beef45", &[2]),
            ("shop/db", &[1, 2]),
            ("bee", &[]),
        ] {
            assert_eq!(found(text), expected, "{text}");
        }
    }
}
