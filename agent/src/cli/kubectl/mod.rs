//! `kubectl cgwarden`: this program under the name `kubectl-cgwarden`.
//!
//! It leaves every call to kubectl itself, and so has the caller's own context, credentials and rights.

mod client;
mod restore;

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{ExitCode, Stdio};

use anyhow::{Context, Result, bail};
use clap::{CommandFactory, Parser};

use self::client::Kubectl;
use super::{Cli, Status, output, why};
use crate::fleet::AGENT_LABELS;

const NAME: &str = "kubectl-cgwarden";

/// Run cgwarden's commands in the agent of a pod's node
#[derive(Parser)]
#[command(name = NAME, bin_name = "kubectl cgwarden", version, max_term_width = 100)]
#[command(after_help = "Examples:
  kubectl cgwarden why web-0 --html incident.html
  kubectl cgwarden top web-0 -n shop
  kubectl cgwarden events web-0 -c app --kind resized
  kubectl cgwarden resize web-0 --set memory=1Gi
  kubectl cgwarden history node/worker-3 --oom
  kubectl cgwarden restore --all -n shop --dry-run")]
struct Args {
    /// One of cgwarden's commands, or `restore`, which gives pods their first sizes and needs no agent
    command: String,
    /// A pod, or node/NAME, and then the command's own arguments
    #[arg(value_name = "POD", allow_hyphen_values = true, trailing_var_arg = true)]
    rest: Vec<String>,
    /// One container of the pod
    #[arg(long, short)]
    container: Option<String>,
    /// Where the agents are [default: any namespace, or `cgwarden` if you may not list all pods]
    #[arg(long, value_name = "NAMESPACE")]
    agent_namespace: Option<String>,
    #[command(flatten)]
    kubectl: Kubectl,
}

pub fn is_called() -> bool {
    let program = std::env::args_os().next();
    program.is_some_and(|it| Path::new(&it).file_name().is_some_and(|it| it == NAME))
}

pub fn main() -> ExitCode {
    match run(Args::parse_from(own_flags_first(std::env::args_os()))) {
        Ok(status) => status.into(),
        Err(error) if output::is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            output::remark(format_args!("kubectl cgwarden: {error:#}"));
            Status::Unable.into()
        }
    }
}

/// People put `-n` anywhere, also among the arguments that are passed on.
fn own_flags_first(arguments: impl IntoIterator<Item = OsString>) -> Vec<OsString> {
    let spellings = |it: &clap::Arg| {
        [it.get_long().map(|it| format!("--{it}")), it.get_short().map(|it| format!("-{it}"))]
    };
    let flags = Vec::from_iter(Args::command().get_arguments().flat_map(spellings).flatten());
    let mut arguments = arguments.into_iter();
    let (mut own, mut others) = (Vec::from_iter(arguments.next()), Vec::new());
    while let Some(argument) = arguments.next() {
        let text = argument.to_string_lossy().into_owned();
        match text.split_once('=') {
            None if flags.contains(&text) => {
                own.extend([argument].into_iter().chain(arguments.next()))
            }
            Some((flag, _)) if flags.iter().any(|it| it == flag) => own.push(argument),
            _ => others.push(argument),
        }
    }
    if others.len() > 1 {
        others.insert(1, "--".into());
    }
    [own, others].concat()
}

fn run(args: Args) -> Result<Status> {
    let Args { command, rest, container, agent_namespace, kubectl } = args;
    if command == restore::COMMAND {
        return restore::run(&kubectl, container.as_deref(), rest);
    }
    let mut cli = Cli::command();
    let is_offered = |it: &&mut clap::Command| {
        !it.is_hide_set() && !["daemon", "extender", "run"].contains(&it.get_name())
    };
    let Some(known) = cli.find_subcommand_mut(&command).filter(is_offered) else {
        bail!(
            "`{command}` is no command for a node's agent. `kubectl cgwarden --help` has examples"
        );
    };
    if rest.iter().any(|it| it == "--help" || it == "-h") {
        return Ok(known.print_help().map(|()| Status::Yes)?);
    }
    let Some((target, flags)) = rest.split_first().filter(|(it, _)| !it.starts_with('-')) else {
        bail!("name a pod, or a node as in node/NAME, straight after `{command}`");
    };

    let takes_name =
        known.get_positionals().any(|it| it.get_value_names().is_some_and(|it| it == ["NAME"]));
    let (node, name) = match target.split_once('/') {
        Some(("node" | "nodes" | "no", node)) => (node.to_owned(), None),
        _ => {
            let (node, name) = locate(&kubectl, target, container, command == "resize")?;
            (node, takes_name.then_some(name))
        }
    };
    let (namespace, agent) = find_agent(&kubectl, agent_namespace.as_deref(), &node)?;
    let mut exec = kubectl.command(Some(&namespace));
    exec.args(["exec", &agent, "--container=agent"]);
    if command == "top" && io::stdin().is_terminal() {
        exec.args(["--stdin", "--tty"]);
    }
    exec.args(["--", "cgwarden", &command]).args(name);
    let (flags, page) = with_page_printed(flags);
    let Some(page) = page else { return Err(exec.args(flags).exec()).context(client::MISSING) };
    let answer = exec.args(flags).stderr(Stdio::inherit()).output().context(client::MISSING)?;
    if !answer.status.success() {
        return Ok(Status::Unable);
    }
    std::fs::write(&page, answer.stdout).with_context(|| format!("cannot write {page}"))?;
    Ok(Status::Yes)
}

/// The file of `why --html` belongs on the caller's machine, so the agent is to print the page.
fn with_page_printed(flags: &[String]) -> (Vec<String>, Option<String>) {
    let split = |it: &String| match it.strip_prefix("--html=") {
        Some(file) => vec!["--html".to_owned(), file.to_owned()],
        None => vec![it.clone()],
    };
    let mut flags = Vec::from_iter(flags.iter().flat_map(split));
    let file =
        flags.iter_mut().skip_while(|it| *it != "--html").nth(1).filter(|it| *it != why::STDOUT);
    let file = file.map(|it| std::mem::replace(it, why::STDOUT.to_owned()));
    (flags, file)
}

/// A pod's node, and what the agent there calls it or its container.
fn locate(
    kubectl: &Kubectl,
    pod: &str,
    container: Option<String>,
    needs_one: bool,
) -> Result<(String, String)> {
    let (node, pod) = kubectl.pod(pod)?;
    let node = node.with_context(|| format!("{} has no node yet", pod.name))?;
    let names = Vec::from_iter(pod.containers.iter().map(|it| &*it.name));
    let container = match (container.as_deref(), &names[..]) {
        (Some(named), _) if names.contains(&named) => Some(named),
        (None, _) if !needs_one => None,
        (None, [only]) => Some(*only),
        _ => bail!("choose one of its containers with -c: {}", names.join(", ")),
    };
    let parts = [&*pod.namespace, &*pod.name].into_iter().chain(container);
    Ok((node, Vec::from_iter(parts).join("/")))
}

/// Its namespace and its name.
fn find_agent(kubectl: &Kubectl, namespace: Option<&str>, node: &str) -> Result<(String, String)> {
    let selectors = [
        format!("--selector={AGENT_LABELS}"),
        format!("--field-selector=spec.nodeName={node},status.phase=Running"),
    ];
    let agents = match namespace {
        Some(_) => kubectl.pods(namespace, &selectors)?,
        None => (kubectl.pods(None, &[&selectors[..], &["--all-namespaces".into()]].concat()))
            .or_else(|_| kubectl.pods(Some("cgwarden"), &selectors))?,
    };
    // Any pod can carry the labels, but few may have the node's processes in sight.
    let mut agents = agents
        .into_iter()
        .filter(|it| it.spec.as_ref().is_some_and(|it| it.host_pid == Some(true)));
    let agent = agents.find(|it| it.metadata.deletion_timestamp.is_none()).map(|it| it.metadata);
    let agent = agent.and_then(|it| it.namespace.zip(it.name));
    agent.with_context(|| {
        format!("no agent runs on the node {node}. If it is elsewhere, give --agent-namespace")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kubectl_s_flags_are_taken_wherever_they_stand() {
        let line = "kubectl-cgwarden events web --kind resized -n shop --container=app --help";
        let args = Args::parse_from(own_flags_first(line.split(' ').map(OsString::from)));
        assert_eq!(args.rest, ["web", "--kind", "resized", "--help"]);
        assert_eq!([args.container.unwrap(), args.kubectl.namespace.unwrap()], ["app", "shop"]);
    }
}
