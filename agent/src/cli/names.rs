//! The one resolver of every command: from what a person calls a cgroup, to its path.

use std::collections::BTreeMap;
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use cgwarden_common::model::{CgroupPath, Identity, PathError, Printable, Role};
use tokio::time::timeout;

use super::flags::Globals;
use super::past;
use crate::api::Client;
use crate::control::Name;
use crate::identity;
use crate::kernel::cgroupfs::Hierarchies;
use crate::owner::engine::{ENGINES, EngineClient};
use crate::policy::engine::EngineContainers;
use crate::policy::names::{Ambiguous, Candidate, closest, one_workload};
use crate::store::HistoryQuery;

const USUAL_MOUNT: &str = "/sys/fs/cgroup";
const MAX_NAME_BYTES: usize = 1024;

/// How long an engine gets to list its containers.
const ENGINE_TIMEOUT: Duration = Duration::from_secs(5);

/// How many of the latest cgroups that have had a name stand for it.
const MAX_ENDED: u32 = 200;

/// A cgroup, as a person calls it.
#[derive(Clone, Debug)]
pub enum Called {
    Path(CgroupPath),
    Name(String),
}

#[derive(Debug, thiserror::Error)]
pub enum CalledError {
    #[error(transparent)]
    Path(#[from] PathError),
    #[error("a name has 1 to {MAX_NAME_BYTES} bytes")]
    Length,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "there is no container named {}. Give a unit, the name or id of a container, a name from `run \
     --name`, namespace/pod/container, or a cgroup's path, which starts with `/`{}",
    Printable::from(&**name),
    hindrance.as_ref().map(|it| format!(". Names may be missing, as {it}")).unwrap_or_default()
)]
pub struct Unknown {
    name: String,
    hindrance: Option<String>,
}

impl FromStr for Called {
    type Err = CalledError;

    fn from_str(text: &str) -> Result<Self, CalledError> {
        match text.trim() {
            path if path.starts_with('/') => Ok(Self::Path(path.parse()?)),
            name if (1..=MAX_NAME_BYTES).contains(&name.len()) => Ok(Self::Name(name.to_owned())),
            _ => Err(CalledError::Length),
        }
    }
}

/// The cgroups that exist under these names.
pub async fn living(globals: &Globals, names: &[Called]) -> Result<Vec<CgroupPath>> {
    let mut all = Vec::new();
    for name in names {
        all.extend(match name {
            Called::Path(path) => vec![without_mount(globals, path)],
            Called::Name(name) => one_workload(name, find(globals, name).await?)?,
        });
    }
    Ok(all)
}

/// The one cgroup that a command is to change.
pub async fn exactly_one(globals: &Globals, name: &Called) -> Result<CgroupPath> {
    match name {
        Called::Path(path) => Ok(without_mount(globals, path)),
        Called::Name(name) => match &find(globals, name).await?[..] {
            [(cgroup, _)] => Ok(cgroup.clone()),
            several => bail!(Ambiguous(name.clone(), several.to_vec())),
        },
    }
}

/// The cgroups that have these names, and the latest that have had them.
/// Without a name, it is the `--subtree` if there is one.
pub async fn living_or_ended(globals: &Globals, names: &[Called]) -> Result<Vec<CgroupPath>> {
    if names.is_empty() {
        return Ok(Vec::from_iter(globals.subtree.clone()));
    }
    let mut all = Vec::new();
    for name in names {
        let Called::Name(text) = name else {
            all.extend(living(globals, std::slice::from_ref(name)).await?);
            continue;
        };
        let query =
            HistoryQuery { name: Some(text.clone()), limit: Some(MAX_ENDED), ..<_>::default() };
        let records = past::ask(globals, async |client| client.records(&query).await).await?;
        let ended = records.into_iter().filter_map(|it| Some((it.last.cgroup, it.last.identity?)));
        let found = match (find(globals, text).await, Vec::from_iter(ended)) {
            (Err(unknown), ended) if ended.is_empty() => return Err(unknown),
            (found, ended) => [found.unwrap_or_default(), ended].concat(),
        };
        all.extend(one_workload(text, closest(text, found))?);
    }
    Ok(all)
}

/// At least one. The daemon knows the pods' names, and the kernel the very latest cgroups.
async fn find(globals: &Globals, name: &str) -> Result<Vec<Candidate>> {
    let daemon = Client::daemon(&globals.socket).await.unwrap_or_default();
    let about = match &daemon {
        Some(daemon) => Some(daemon.about().await?),
        None => None,
    };
    let prefix =
        about.as_ref().and_then(|it| it.caller.as_ref()?.prefix.clone()).unwrap_or_default();
    let scope =
        about.filter(|_| globals.subtree.is_none()).map_or_else(|| globals.scope(), |it| it.scope);
    let all = Hierarchies::discover(&scope)?;
    // A member's own job comes first.
    for name in [&(prefix + name), name] {
        if let Ok(run) = name.parse::<Name>().map(|it| it.cgroup(all.subtree()))
            && all.contains(&run)
        {
            return Ok(vec![(run, Arc::new(Identity::new(Role::Run, name)))]);
        }
    }

    let paths = all.accounted().iter().flat_map(|it| it.walk(all.subtree()));
    let mut known = BTreeMap::from_iter(
        paths.filter_map(|(it, _)| Some((it.clone(), Arc::new(identity::of(&it)?)))),
    );
    if let Some(daemon) = daemon {
        for sample in daemon.latest().await?.cgroups {
            if let Some((identity, named)) = known.get_mut(&sample.cgroup).zip(sample.identity) {
                *identity = named;
            }
        }
    }
    // A slow engine must not hold up what it has no say in.
    let is_unit = known.values().any(|it| it.unit.as_deref() == Some(name));
    let hindrance = if is_unit { None } else { ask_engines(globals, &mut known).await? };
    let found = closest(name, known);
    if found.is_empty() {
        return Err(anyhow!(Unknown { name: name.to_owned(), hindrance }));
    }
    Ok(found)
}

/// Names the containers that have only their ids. Says why not, if an engine does not tell.
async fn ask_engines(
    globals: &Globals,
    known: &mut BTreeMap<CgroupPath, Arc<Identity>>,
) -> Result<Option<String>> {
    let mut hindrance = None;
    for engine in ENGINES {
        if !known.values().any(|it| it.awaits_engine() && it.runtime == Some(engine)) {
            continue;
        }
        let (client, config) = (EngineClient::new(engine), globals.load_config()?);
        match timeout(ENGINE_TIMEOUT, client.list(&config)).await.ok() {
            Some(Ok(running)) => {
                let by_id = running.into_iter().map(|(id, names)| (id, Arc::new(names))).collect();
                let containers = EngineContainers { by_id };
                for identity in known.values_mut() {
                    if let Some(named) = containers.name(identity) {
                        *identity = Arc::new(named);
                    }
                }
            }
            failed => {
                hindrance = Some(client.explain(&config, failed.and_then(Result::err)).to_string())
            }
        }
    }
    Ok(hindrance)
}

/// A path as the kernel gives it, from one that may name a folder.
fn without_mount(globals: &Globals, path: &CgroupPath) -> CgroupPath {
    let Ok(usual) = path.as_path().strip_prefix(USUAL_MOUNT) else { return path.clone() };
    // On v1 a hierarchy's folder comes next, or a link to that.
    let folder =
        usual.iter().next().and_then(|it| Path::new(USUAL_MOUNT).join(it).canonicalize().ok());
    let all = Hierarchies::discover(&globals.scope()).ok();
    let is_mount = folder.is_some_and(|it| {
        it.join("cgroup.procs").exists() && !Path::new(USUAL_MOUNT).join("cgroup.procs").exists()
            || all.is_some_and(|all| all.all().iter().any(|hierarchy| hierarchy.mount == it))
    });
    usual.iter().skip(usize::from(is_mount)).fold(CgroupPath::root(), |it, name| it.child(name))
}
