//! Nothing that a release offered has gone, as far as that shows without root. The guest tests'
//! module `interfaces` has the rest.

#![cfg(test)]

mod list;

use std::process::Command;

use self::list::List;

#[track_caller]
fn cgwarden(arguments: &[&str]) -> String {
    let mut command = Command::new(env!("CARGO_BIN_EXE_cgwarden"));
    let output = command.args(arguments).env_clear().output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// The entries under the headings of a help text that end in `heading`, each with its description.
fn entries(help: &str, heading: &str) -> Vec<String> {
    let (mut entries, mut is_inside) = (Vec::<String>::new(), false);
    for line in help.lines().filter(|line| !line.trim().is_empty()) {
        match (line.len() - line.trim_start().len(), entries.last_mut()) {
            (0, _) => is_inside = line.to_lowercase().ends_with(heading),
            _ if !is_inside => {}
            (7.., Some(entry)) => *entry += &format!("\n{}", line.trim()),
            _ => entries.push(line.trim().to_owned()),
        }
    }
    entries
}

/// The short form, variable and values that the help of a flag or an argument gives.
fn facts(entry: &str) -> Vec<String> {
    let flat = entry.replace('\n', " ");
    let between = |start, end| Some(flat.split_once(start)?.1.split_once(end)?.0);
    let usage = entry.lines().next().unwrap();
    let short = usage.split_once(", --").map(|(short, _)| short.to_owned());
    let takes_value = usage.contains(" <").then(|| "VALUE".to_owned());
    let variable = between("[env: ", '=').map(|name| format!("${name}"));
    let inline = between("[possible values: ", ']').into_iter().flat_map(|it| it.split(", "));
    let listed = entry.lines().filter_map(|line| line.strip_prefix("- ")?.split(':').next());
    let values = inline.chain(listed).map(|value| format!("={value}"));
    [short, takes_value, variable].into_iter().flatten().chain(values).collect()
}

/// Adds a command and those below it.
fn describe(command: &[&str], found: &mut List) {
    let help = cgwarden(&[command, &["--help"]].concat());
    let name = [&["cgwarden"], command].concat().join(" ");
    for (place, argument) in entries(&help, "arguments:").iter().enumerate() {
        found.add(&format!("{name} ARGUMENT{}", place + 1), facts(argument));
    }
    let global = entries(&help, "global options:");
    for option in entries(&help, "options:") {
        let flag = option.split_whitespace().find(|word| word.starts_with("--")).unwrap();
        found.add(&name, [flag]);
        let owner = if global.contains(&option) { "cgwarden" } else { &name };
        let facts = facts(&option);
        if !facts.is_empty() {
            found.add(&format!("{owner} {flag}"), facts);
        }
    }
    for entry in entries(&help, "commands:") {
        let below = entry.split_whitespace().next().unwrap();
        if below != "help" {
            describe(&[command, &[below]].concat(), found);
        }
    }
}

#[test]
fn every_released_command_flag_and_value_is_still_offered() {
    let mut found = List::default();
    describe(&[], &mut found);
    // It is hidden from the help.
    describe(&["manual"], &mut found);
    found.assert_keeps(&List::parse(include_str!("commands.txt")));
}

#[test]
fn every_released_configuration_key_is_still_accepted() {
    let file = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/interfaces/config.toml");
    assert!(cgwarden(&["config", "check", "--json", file]).contains(r#""valid":true"#));
}

#[test]
fn every_released_chart_value_is_still_there() {
    let (mut found, mut path) = (List::default(), Vec::new());
    for line in include_str!("../../../deploy/helm/cgwarden/values.yaml").lines() {
        let text = line.trim_start();
        if let Some((key, _)) = text.split_once(':').filter(|_| !text.starts_with(['#', '-'])) {
            path.truncate((line.len() - text.len()) / 2);
            path.push(key);
            found.add(path[0], (path.len() > 1).then(|| path[1..].join(".")));
        }
    }
    found.assert_keeps(&List::parse(include_str!("chart.txt")));
}
