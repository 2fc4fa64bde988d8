//! The manners of the real binary, as far as they show without root.

#![cfg(test)]

use std::process::Command;
use std::{fs, io};

use serde_json::Value;

fn cgwarden(arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_cgwarden"));
    command.args(arguments.split(' '));
    command
}

#[test]
fn bash_completes_commands_and_flags_but_not_the_hidden_ones() {
    let script = String::from_utf8(cgwarden("completions bash").output().unwrap().stdout).unwrap();
    let complete = |words: &str| {
        let ask = format!(
            r#"{script}
            COMP_WORDS=(cgwarden {words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
            _cgwarden cgwarden "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"; echo -n "${{COMPREPLY[@]}}""#
        );
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, ask).unwrap();
        String::from_utf8(Command::new("bash").arg(file.path()).output().unwrap().stdout).unwrap()
    };

    assert_eq!(complete("res"), "resize resume");
    assert_eq!(complete("stat --log-format j"), "json");
    assert_eq!(complete("man"), "");
}

#[test]
fn each_command_gets_a_man_page_with_its_examples() {
    let dir = tempfile::tempdir().unwrap();

    assert!(cgwarden("manual man1").current_dir(&dir).status().unwrap().success());

    let page = |name| fs::read_to_string(dir.path().join("man1").join(name));
    assert!(page("cgwarden.1").unwrap().contains(r"cgwarden\-resize(1)"));
    assert!(page("cgwarden-config-check.1").unwrap().contains("cgwarden config check new.toml"));
    assert!(page("cgwarden-manual.1").is_err());
}

#[test]
fn a_closed_pipe_ends_a_command_quietly() {
    for arguments in ["--help", "completions zsh", "config check /dev/null --show"] {
        let (_, writer) = io::pipe().unwrap();
        let output = cgwarden(arguments).stdout(writer).output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{arguments}: {output:?}");
    }
}

#[test]
fn a_log_in_json_holds_the_fatal_error_too() {
    let output = cgwarden("config check /no/such.toml --log-format JSON").output().unwrap();

    let line: Value = serde_json::from_slice(&output.stderr).unwrap();
    assert_eq!((output.status.code(), &line["level"]), (Some(2), &"ERROR".into()));
    assert!(line["message"].as_str().unwrap().contains("/no/such.toml"));
}

#[test]
fn an_empty_variable_counts_as_unset() {
    let mut check = cgwarden("config check /dev/null");
    for name in ["CONFIG", "SOCKET", "STATE_DIR", "LOG_LEVEL", "LOG_FORMAT"] {
        check.env(format!("CGWARDEN_{name}"), "");
    }
    let output = check.output().unwrap();
    assert!(output.status.success(), "{output:?}");
}

#[test]
fn an_empty_answer_about_the_past_has_its_reason() {
    let dir = tempfile::tempdir().unwrap();
    for (arguments, status, words) in [
        ("history --state-dir . --oom", 0, "no records match"),
        ("history --state-dir mistyped", 2, "cannot read the state folder mistyped"),
        ("events --state-dir . --after 7", 0, "past the latest"),
    ] {
        let output = cgwarden(arguments).current_dir(&dir).output().unwrap();
        assert_eq!(output.status.code(), Some(status), "{output:?}");
        assert!(String::from_utf8_lossy(&output.stderr).contains(words), "{output:?}");
    }
}
