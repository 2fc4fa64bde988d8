//! `cgwarden config check`.

use std::fs;

use serde_json::{Value, json};

use crate::{Folder, effective};

const EXAMPLE: &str = r#"
[node]
capacity = { cpu = "8", memory = "30Gi", "example.com/gpu" = "2" }

[profile.small]
cpu = "500m"
memory = "256Mi"

[queue.etl]
weight = 2
min = { memory = "4Gi" }
max = { cpu = "6" }

[[rule]]
match = "/batch/*"
queue = "etl"
profile = "small"
limits = { memory = "64Mi" }
autoscale = { max = { cpu = "2", memory = "512Mi" } }
"#;

#[test]
fn a_good_file_gets_one_line() {
    let outcome = Folder::with(&[("c.toml", EXAMPLE)]).config(&["check", "--config=c.toml"], 0);
    assert_eq!(outcome.stdout, "c.toml is good: 5 resource types, 2 profiles, 2 queues, 1 rule\n");
}

#[test]
fn a_limit_that_overrides_a_profile_takes_the_request_along() {
    let amounts = json!({ "cpu_millicores": 500, "memory_bytes": 64 << 20 });
    let size = json!({ "requests": amounts, "limits": amounts });
    assert_eq!(effective(EXAMPLE)["rules"][0]["size"], size);
}

#[test]
fn every_mistake_is_reported_with_its_line_and_a_hint() {
    let text =
        EXAMPLE.replace("256Mi", "256m").replace("weight", "wieght").replace("\"etl", "\"elt");
    let folder = Folder::with(&[("c.toml", &text)]);
    assert_eq!(
        folder.config(&["check", "c.toml"], 1).stderr,
        "c.toml:7: `256m` is not an amount of memory: `m` means thousandths. Write it as in 512Mi \
         or 2G\n\
         c.toml:10: unknown key `wieght`. Did you mean `weight`?\n\
         c.toml:16: there is no queue `elt`. Did you mean `etl`?\n"
    );
    let verdict = folder.config(&["check", "c.toml", "--json"], 1).stdout;
    let verdict: Value = serde_json::from_str(&verdict).unwrap();
    assert_eq!((&verdict["valid"], &verdict["mistakes"][2]["line"]), (&json!(false), &json!(16)));
}

#[test]
fn a_missing_or_endless_file_cannot_be_checked() {
    let folder = Folder::with(&[]);
    assert!(folder.config(&["check", "c.toml"], 2).stderr.contains("c.toml"));
    assert!(folder.config(&["check", "/dev/zero"], 2).stderr.contains("larger than 1 MiB"));
}

#[test]
fn the_examples_in_the_manual_are_good() {
    let mut examples = 0;
    for page in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs")).unwrap() {
        let path = page.unwrap().path();
        if path.extension().is_some_and(|extension| extension == "md") {
            for block in fs::read_to_string(&path).unwrap().split("```toml\n").skip(1) {
                effective(block.split_once("```").unwrap().0);
                examples += 1;
            }
        }
    }
    assert!(examples > 0);
}
