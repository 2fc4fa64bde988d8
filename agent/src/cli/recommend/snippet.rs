//! Advice in the words of whoever owns the limits.

use cgwarden_common::model::{Limit, Printable, Resource, Size};
use serde_json::json;

use crate::kernel::cgroupfs::{cpu_shares, cpu_weight};
use crate::policy::advice::Advice;
use crate::policy::workload::Workload;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// A rule for cgwarden's configuration
    Rule,
    /// A drop-in for a unit
    Systemd,
    /// Flags of `docker run`, `docker update` or Podman
    Docker,
    /// A patch for the pod template
    Kubernetes,
    /// Flags of `cgwarden run`
    Run,
}

pub fn of(Advice { workload, recommended: size, .. }: &Advice, format: Option<Format>) -> String {
    let (kind, name) = workload.parts();
    let usual = match kind {
        "unit" => Format::Systemd,
        "docker" | "podman" | "compose" => Format::Docker,
        "run" => Format::Run,
        _ if workload.as_pod().is_some() => Format::Kubernetes,
        _ => Format::Rule,
    };
    match format.unwrap_or(usual) {
        Format::Rule => rule(workload, size),
        Format::Systemd => drop_in(if kind == "unit" { name } else { "UNIT" }, size),
        Format::Docker => docker(size),
        Format::Kubernetes => patch(workload, size),
        Format::Run => format!("--request {} --limit {}", size.requests, size.limits),
    }
}

/// For a line that may be pasted into a shell.
fn word(text: &str) -> String {
    let shown = Printable::from(text).to_string();
    shlex::try_quote(&shown).map_or_else(|_| shown.clone(), Into::into)
}

/// A string of TOML, JSON and YAML alike.
fn string(text: &str) -> String {
    let escape =
        |it: char| if it.is_control() { format!("\\u{:04x}", u32::from(it)) } else { it.into() };
    json!(text).to_string().chars().map(escape).collect()
}

fn limit(size: &Size, of: &Resource) -> Option<u64> {
    size.limits.get(of).and_then(Limit::amount)
}

/// As in `cpu = "1", memory = "1Gi"`, for the types that have an amount.
fn amounts(between: &str, amount: impl Fn(&Resource) -> Option<u64>) -> String {
    let each = [Resource::Cpu, Resource::Memory]
        .map(|of| Some(format!("{of}{between}\"{}\"", of.spell(amount(&of)?))));
    Vec::from_iter(each.into_iter().flatten()).join(", ")
}

fn rule(workload: &Workload, size: &Size) -> String {
    let pattern = |text: &str| string(&globset::escape(text));
    let selector = match workload.parts() {
        ("unit", name) => format!("unit = {}", pattern(name)),
        ("docker" | "podman", name) => format!("container = {}", pattern(name)),
        ("compose", name) => {
            let (project, service) = name.split_once('/').unwrap_or_default();
            let [project, service] = [project, service].map(pattern);
            format!(
                r#"label = {{ "com.docker.compose.project" = {project}, "com.docker.compose.service" = {service} }}"#
            )
        }
        ("cgroup", path) => format!("match = {}", pattern(&format!("/{path}"))),
        _ => r#"match = "/PATH""#.into(),
    };
    let (requests, limits) =
        (amounts(" = ", |of| size.requests.get(of)), amounts(" = ", |of| limit(size, of)));
    format!("[[rule]]\n{selector}\nrequests = {{ {requests} }}\nlimits = {{ {limits} }}")
}

fn drop_in(unit: &str, size: &Size) -> String {
    let section = if unit.ends_with(".scope") { "Scope" } else { "Service" };
    let lines = [
        Some(format!("# systemctl edit {}\n[{section}]", word(unit))),
        size.requests.get(&Resource::Cpu).map(|it| format!("CPUWeight={}", cpu_weight(it))),
        limit(size, &Resource::Cpu).map(|it| format!("CPUQuota={}%", it.div_ceil(10))),
        size.requests
            .get(&Resource::Memory)
            .map(|it| format!("MemoryLow={}M", it.div_ceil(1 << 20))),
        limit(size, &Resource::Memory).map(|it| format!("MemoryMax={}M", it.div_ceil(1 << 20))),
    ];
    Vec::from_iter(lines.into_iter().flatten()).join("\n")
}

fn docker(size: &Size) -> String {
    // Docker refuses less than 6 MiB.
    let mib = |bytes: u64| bytes.div_ceil(1 << 20).max(6);
    let flags = [
        size.requests.get(&Resource::Cpu).map(|it| format!("--cpu-shares {}", cpu_shares(it))),
        limit(size, &Resource::Cpu).map(|it| format!("--cpus {}", it as f64 / 1e3)),
        size.requests.get(&Resource::Memory).map(|it| format!("--memory-reservation {}m", mib(it))),
        limit(size, &Resource::Memory)
            .map(|it| format!("--memory {0}m --memory-swap {1}m", mib(it), 2 * mib(it))),
    ];
    Vec::from_iter(flags.into_iter().flatten()).join(" ")
}

fn patch(workload: &Workload, size: &Size) -> String {
    let (kind, namespace, name, container) = match workload.as_pod() {
        Some(pod) => (pod.kind, pod.namespace, pod.name, pod.container),
        None => ("deployment", "NAMESPACE", "NAME", "CONTAINER"),
    };
    let (way, flag): (&[_], _) = match kind {
        "pod" => (&["spec"], " --subresource resize"),
        "cronjob" => (&["spec", "jobTemplate", "spec", "template", "spec"], ""),
        _ => (&["spec", "template", "spec"], ""),
    };
    let mut lines = vec![format!(
        "# kubectl patch {} {} -n {}{flag} --patch-file FILE",
        word(kind),
        word(name),
        word(namespace)
    )];
    lines
        .extend(way.iter().enumerate().map(|(depth, key)| format!("{}{key}:", "  ".repeat(depth))));
    let inner = [
        "containers:".into(),
        format!("  - name: {}", string(container)),
        "    resources:".into(),
        format!("      requests: {{ {} }}", amounts(": ", |of| size.requests.get(of))),
        format!("      limits: {{ {} }}", amounts(": ", |of| limit(size, of))),
    ];
    lines.extend(inner.iter().map(|it| format!("{}{it}", "  ".repeat(way.len()))));
    lines.join("\n")
}

#[cfg(test)]
mod tests {
    use cgwarden_common::model::Sample;

    use super::*;
    use crate::config::Config;

    fn size() -> Size {
        Size {
            requests: "cpu=250m,memory=100Mi".parse().unwrap(),
            limits: "cpu=max,memory=1Gi".parse().unwrap(),
        }
    }

    #[test]
    fn a_rule_selects_its_cgroup_alone_whatever_that_is_called() {
        for path in [r"/a\x2db/[x]*", "/it's \"{a,b}\"\u{1b}\u{7f}"] {
            let config =
                Config::parse(&rule(&Workload::of_path(&path.parse().unwrap()), &size())).unwrap();
            let selects = |path: &str| {
                config.rules[0].selector.matches(&Sample::new(path.parse().unwrap(), 1))
            };
            assert!(selects(path) && !selects(r"/a\x2db/xy"), "{path}");
            assert_eq!(config.rules[0].size.requests, size().requests);
        }
    }

    #[test]
    fn each_owner_gets_its_own_words() {
        let cron = patch(&Workload("cronjob/shop/report/app".into()), &size());
        insta::assert_snapshot!(
            [drop_in(r"a\x2db.service", &size()), docker(&size()), cron].join("\n\n")
        );
    }
}
