//! The `[placement]` and `[sub_cluster.NAME]` tables.

use std::collections::BTreeSet;
use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use hyper::Uri;
use hyper::http::uri::Authority;

use super::entry::Entry;
use super::queues::parse_weight;
use crate::policy::placement::Settings;
use crate::policy::queue::Weight;

const USUAL_PORT: u16 = 9747;
const USUAL_NAMESPACE: &str = "cgwarden";

#[derive(Clone, Debug)]
pub struct Placement {
    pub settings: Settings,
    /// How long the agents have to answer.
    pub timeout: Duration,
    /// In the order of the file.
    pub sub_clusters: Vec<SubCluster>,
}

impl Default for Placement {
    fn default() -> Self {
        Self {
            settings: Settings::default(),
            timeout: Duration::from_secs(3),
            sub_clusters: vec![],
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SubCluster {
    pub name: String,
    pub weight: Weight,
    pub members: Members,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Members {
    Agents(Vec<AgentUrl>),
    /// The agents that the chart has put in `namespace`.
    Kubernetes {
        context: String,
        namespace: String,
    },
}

/// Where an agent listens. It displays as the node's name: its host, with any unusual port.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct AgentUrl {
    pub host: String,
    pub port: u16,
}

impl FromStr for AgentUrl {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let flawed = |flaw| format!("`{text}` {flaw}. Write it as in http://node1:9747");
        let lower = text.trim().to_ascii_lowercase();
        let whole = if lower.contains("://") { lower } else { format!("http://{lower}") };
        let url: Uri = whole.parse().map_err(|_| flawed("is not a URL"))?;
        let (host, authority) = (url.host().unwrap_or(""), url.authority().map(Authority::as_str));
        let port = match authority.and_then(|it| it.strip_prefix(host)) {
            Some("") => Some(USUAL_PORT),
            rest => rest.and_then(|it| it.strip_prefix(':')?.parse().ok()),
        };
        match port.filter(|port| *port > 0 && !host.is_empty()) {
            _ if url.scheme_str() != Some("http") => {
                Err(flawed("is not plain HTTP, as agents are"))
            }
            _ if url.path() != "/" || url.query().is_some() => Err(flawed("has a path")),
            Some(port) => Ok(Self { host: host.to_owned(), port }),
            None => Err(flawed("is not a host and a port")),
        }
    }
}

impl fmt::Display for AgentUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if *port == USUAL_PORT { f.write_str(host) } else { write!(f, "{host}:{port}") }
    }
}

pub fn read(table: Entry, sub_clusters: Entry) -> Placement {
    let [headroom_blend, pending_threshold, max_age, timeout] =
        table.fields(["headroom_blend", "pending_threshold", "max_age", "timeout"]);
    let Placement { settings: usual, timeout: usual_timeout, .. } = Placement::default();
    let settings = Settings {
        headroom_blend: number(headroom_blend, 0.0..=1.0).unwrap_or(usual.headroom_blend),
        pending_threshold: number(pending_threshold, 0.001..=1e3)
            .unwrap_or(usual.pending_threshold),
        max_age: max_age.duration().unwrap_or(usual.max_age),
    };
    let mut seen = BTreeSet::new();
    Placement {
        settings,
        timeout: timeout.duration().unwrap_or(usual_timeout),
        sub_clusters: (sub_clusters.entries().into_iter())
            .filter_map(|table| sub_cluster(table, &mut seen))
            .collect(),
    }
}

/// `seen` holds the members so far. One that came twice would have its room counted twice.
fn sub_cluster(table: Entry, seen: &mut BTreeSet<String>) -> Option<SubCluster> {
    let [weight, agents, context, namespace] =
        table.fields(["weight", "agents", "context", "namespace"]);
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    if table.key.is_empty() || !table.key.chars().all(is_plain) {
        table.report("a sub-cluster's name has only letters, digits and `-_.`");
    }
    let mut once = |member: String| match seen.replace(member) {
        Some(member) => Err(format!("{member} is listed twice. Keep one")),
        None => Ok(()),
    };
    let weight = weight.read(parse_weight).unwrap_or_default();
    let members = if agents.is_present() {
        for other in [context, namespace].into_iter().filter(|it| it.is_present()) {
            other.report(format!("`{}` is for Kubernetes. Leave out that or `agents`", other.key));
        }
        let mut agent = |text: &str| {
            let url: AgentUrl = text.parse()?;
            once(format!("the agent {url}")).map(|()| url)
        };
        let items = agents.items("['http://node1:9747']");
        Members::Agents(items.into_iter().filter_map(|item| item.read(&mut agent)).collect())
    } else {
        if table.is_table() && !context.is_present() {
            table.report(format!("the sub-cluster `{}` needs `agents` or `context`", table.key));
        }
        let namespace = namespace.read(parse_namespace).unwrap_or(USUAL_NAMESPACE.to_owned());
        let context =
            context.read(|it| once(format!("the context {it}")).map(|()| it.to_owned()))?;
        Members::Kubernetes { context, namespace }
    };
    Some(SubCluster { name: table.key.to_owned(), weight, members })
}

pub fn parse_namespace(text: &str) -> Result<String, String> {
    let name = text.trim().to_ascii_lowercase();
    if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-') {
        return Err(format!("`{text}` is not a namespace, which has letters, digits and `-`"));
    }
    Ok(name)
}

fn number(entry: Entry, range: RangeInclusive<f64>) -> Option<f64> {
    entry.read(|text| {
        text.parse().ok().filter(|number| range.contains(number)).ok_or_else(|| {
            let (key, least, most) = (entry.key, range.start(), range.end());
            format!("{key} cannot be `{text}`: it must be a number from {least} to {most}")
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;

    #[test]
    fn a_sub_cluster_is_a_list_of_agents_or_a_context() {
        let text = "sub_cluster.west = { context = 'prod', weight = 0.5 }
            sub_cluster.east.agents = [' HTTP://Node1:9747/ ', 'node2', '[::1]:80']";
        let [west, east] = Config::parse(text).unwrap().placement.sub_clusters.try_into().unwrap();
        let members = Members::Kubernetes { context: "prod".into(), namespace: "cgwarden".into() };
        assert_eq!(west, SubCluster { name: "west".into(), weight: Weight(500), members });
        let Members::Agents(agents) = east.members else { panic!("{east:?}") };
        assert!(agents.iter().map(ToString::to_string).eq(["node1", "node2", "[::1]:80"]));
    }

    #[test]
    fn a_mistake_is_reported_once_with_its_line() {
        for (text, line, words) in [
            ("[placement]\nheadroom_blend = 1.5", 2, "from 0 to 1"),
            ("[placement]\npending_threshold = nan", 2, "from 0.001"),
            ("[placement]\nmax_ag = '1s'", 2, "mean `max_age`?"),
            ("\n[sub_cluster.a]\nweight = 1", 2, "needs `agents` or `context`"),
            ("sub_cluster.a = 1", 1, "must be a table"),
            ("[sub_cluster.'a/b']\ncontext = 'c'", 1, "only letters"),
            ("[sub_cluster.a]\nagents = ['b']\ncontext = 'c'", 3, "for Kubernetes"),
            ("[sub_cluster.a]\nagents = ['b']\nweight = -0.1", 3, "not a weight"),
            ("[sub_cluster.a]\nagents = 'b'", 2, "a list"),
            ("[sub_cluster.a]\nagents = [\n'b',\n'https://c']", 4, "plain HTTP"),
            ("[sub_cluster.a]\nagents = ['b/metrics']", 2, "has a path"),
            ("[sub_cluster.a]\nagents = ['b:97470']", 2, "a host and a port"),
            ("[sub_cluster.a]\nagents = ['me@b']", 2, "a host and a port"),
            ("[sub_cluster.a]\nagents = ['b c']", 2, "not a URL"),
            ("sub_cluster.a.agents = ['n']\nsub_cluster.b.agents = ['N:9747']", 2, "twice"),
            ("sub_cluster.a.context = 'c'\nsub_cluster.b.context = 'c'", 2, "twice"),
            ("[sub_cluster.a]\ncontext = 'c'\nnamespace = '../x'", 3, "not a namespace"),
        ] {
            let mistakes = Config::parse(text).unwrap_err();
            let [mistake] = &mistakes[..] else { panic!("{text}: {mistakes:?}") };
            assert!(mistake.message.contains(words) && mistake.line == line, "{text}: {mistake:?}");
        }
    }
}
