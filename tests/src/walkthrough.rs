//! Following a page of the manual as a reader would.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::{Output, Process};

/// Does in `dir` what `page` says, and returns all that was printed. A block that starts with `# NAME` is
/// saved under that name, and each line after a `$` is run. It must succeed, unless it ends in `# fails`.
#[track_caller]
pub fn follow(page: &str, dir: &Path) -> String {
    let mut printed = String::new();
    for block in page.replace("\\\n", "").split("```").skip(1).step_by(2) {
        let (language, text) = block.split_once('\n').expect("a block has lines");
        if let Some(name) = text.lines().next().and_then(|line| line.strip_prefix("# ")) {
            fs::write(dir.join(name), text).expect("the folder is writable");
        }
        let typed = text.lines().filter_map(|line| line.strip_prefix("$ "));
        for line in typed.filter(|_| language == "console") {
            let mut shell = Command::new("sh");
            shell
                .args(["-c", &format!("exec 2>&1; sudo() {{ \"$@\"; }}; {line}")])
                .current_dir(dir);
            let Output { status, stdout, .. } = Process::spawn(shell).wait();
            println!("$ {line}\n{stdout}");
            assert_eq!(status != 0, line.ends_with("# fails"), "it exited with {status}");
            printed += &stdout;
        }
    }
    printed
}
