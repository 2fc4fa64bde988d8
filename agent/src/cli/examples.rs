//! Checks the examples in the help and in the manual against the product.

use std::fs;
use std::path::{Path, PathBuf};

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser, ValueEnum};

use super::Cli;
use crate::config::Config;
use crate::event::EventKind;

/// Parses each use of `cgwarden` in a line of shell, and returns how many there are.
#[track_caller]
fn check_shell(line: &str, place: &str) -> usize {
    let words = shlex::split(line).unwrap_or_else(|| panic!("{place}: bad quoting in {line}"));
    let commands = words
        .split(|word| ["|", "||", "&", "&&", ">", ">>", "2>"].contains(&word.as_str()))
        .map(|words| if words.first().is_some_and(|it| it == "sudo") { &words[1..] } else { words })
        .filter(|words| words.first().is_some_and(|program| program == "cgwarden"));
    let check = |words: &&[String]| match Cli::try_parse_from(*words) {
        Err(error) if error.kind() != ErrorKind::DisplayHelp => panic!("{place}: {line}\n{error}"),
        _ => {}
    };
    commands.inspect(check).count()
}

fn root() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/.."))
}

/// The README and the pages in `docs`, with their text.
fn pages() -> Vec<(PathBuf, String)> {
    let docs = root().join("docs").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let pages = docs.filter(|path| path.extension().is_some_and(|it| it == "md"));
    let read = |path| (PathBuf::clone(&path), fs::read_to_string(path).unwrap());
    pages.chain([root().join("README.md")]).map(read).collect()
}

fn blocks<'a>(page: &'a str, language: &'a str) -> impl Iterator<Item = &'a str> {
    let fenced = page.split("```").skip(1).step_by(2);
    fenced.filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
}

fn prose(page: &str) -> String {
    page.split("```").step_by(2).collect()
}

/// The anchor that GitHub gives a heading.
fn anchor(line: &str) -> Option<String> {
    let heading = line.strip_prefix('#')?.trim_start_matches('#').trim().to_lowercase();
    Some(heading.replace(' ', "-").replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), ""))
}

#[test]
fn every_command_has_examples_that_parse() {
    let mut commands = vec![Cli::command()];
    while let Some(command) = commands.pop() {
        let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
        let name = command.get_name();
        let examples: usize = help.lines().map(|line| check_shell(line, name)).sum();
        assert!(examples > 0 || command.is_hide_set(), "`{name}` has no example");
        commands.extend(command.get_subcommands().cloned());
    }
}

#[test]
fn every_command_line_in_the_manual_parses() {
    let mut checked = 0;
    for (path, page) in pages() {
        let page = page.replace("\\\n", "");
        let prompted = blocks(&page, "console").flat_map(str::lines);
        let typed = prompted.filter_map(|line| line.strip_prefix("$ "));
        for line in blocks(&page, "sh").flat_map(str::lines).chain(typed) {
            if line.contains("cgwarden ") {
                checked += check_shell(line, &path.to_string_lossy());
            }
        }
    }
    assert!(checked >= 20, "only {checked} were found");
}

#[test]
fn every_configuration_in_the_manual_is_good() {
    let mut checked = 0;
    for (path, page) in pages() {
        for block in blocks(&page, "toml") {
            Config::parse(block).unwrap_or_else(|wrong| panic!("{path:?}: {wrong:?} in\n{block}"));
            checked += 1;
        }
    }
    assert!(checked >= 3, "only {checked} were found");
}

#[test]
fn every_link_in_the_manual_leads_somewhere() {
    for (path, page) in pages() {
        let prose = prose(&page);
        let links = prose.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|link| !link.contains("://")) {
            let (file, section) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            assert!(target.exists(), "{path:?}: there is no {link}");
            let has_section =
                |text: String| text.lines().filter_map(anchor).any(|it| it == section);
            let is_found = section.is_empty() || fs::read_to_string(target).is_ok_and(has_section);
            assert!(is_found, "{path:?}: there is no section {link}");
        }
    }
}

#[test]
fn the_manual_lists_every_kind_of_event() {
    let page = fs::read_to_string(root().join("docs/history.md")).unwrap();
    let listed: String = page.lines().filter_map(|line| line.split('|').nth(1)).collect();
    for kind in EventKind::value_variants() {
        assert!(listed.contains(&format!("`{kind}`")), "docs/history.md lacks `{kind}`");
    }
}
