//! `cgwarden config import`.

use serde_json::{Value, json};

use crate::{Folder, Outcome, effective};

const HADOOP: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/config/hadoop");
const PROFILES: &str = "resource-profiles.json";
const QUEUES: &str = "fair-scheduler.xml";
const DETECTS: &str = "yarn.nodemanager.resource.detect-hardware-capabilities";
const DEFAULT: &str = r#""default": { "memory-mb": 2048, "vcores": 2 }"#;

#[track_caller]
pub fn import(files: &[(&str, &str)], status: i32) -> Outcome {
    Folder::with(files).config(&["import", "."], status)
}

pub fn amounts(mebibytes: u64, cores: u64) -> Value {
    json!({ "memory_bytes": mebibytes << 20, "cpu_millicores": cores * 1000 })
}

pub fn properties(pairs: &[(&str, &str)]) -> String {
    let property = |(name, value): &(_, _)| format!("<property name='{name}' value='{value}'/>");
    format!("<configuration>{}</configuration>", pairs.iter().map(property).collect::<String>())
}

#[test]
fn a_hadoop_folder_gives_the_same_profiles_weights_and_bounds() {
    let toml = Folder::with(&[]).config(&["import", HADOOP], 0).stdout;
    let expected = r#"
        [node]
        capacity = { cpu = 16, memory = "64Gi", "yarn.io/gpu" = 4, scratch = "2T" }
        policy = "drf"
        [resource]
        cpu = { minimum = 1, step = 1, maximum = 8 }
        memory = { minimum = "512Mi", step = "256Mi", maximum = "16Gi" }
        "yarn.io/gpu" = { maximum = 2 }
        scratch = { minimum = "1G" }
        [profile]
        default = { cpu = 2, memory = "2Gi" }
        small = { cpu = 1, memory = "768Mi" }
        training = { cpu = 4, memory = "12Gi", "yarn.io/gpu" = 2, scratch = "50G" }
        [queue.default]
        policy = "fair"
        max = { cpu = 8, memory = "20Gi" }
        [queue.etl]
        weight = 2.5
        policy = "fair"
        min = { memory = "10000Mi" }
        max = { cpu = 12, memory = "32Gi" }
        [queue.etl.nightly]
        policy = "fifo"
        min = { cpu = 2, memory = "8Gi", scratch = "250G" }
        max = { cpu = 8, memory = "20Gi" }
        [queue.research]
        weight = 0
        policy = "fair"
        max = { cpu = 6, memory = "16Gi", "yarn.io/gpu" = 2, scratch = "100G" }
    "#;
    assert_eq!(effective(&toml), effective(expected));
}

#[test]
fn what_is_left_out_is_listed_twice_and_without_its_value() {
    let Outcome { stdout, stderr } = Folder::with(&[]).config(&["import", HADOOP], 0);
    let notes = stderr.replace(&format!("{HADOOP}/"), "");
    let expected = [
        "not carried over: 1 setting with no bearing on sizes or queues",
        "fair-scheduler.xml:9: not carried over: <maxRunningApps> of `etl`",
        "fair-scheduler.xml:13: not carried over: <aclSubmitApps> of `etl.nightly`",
        "fair-scheduler.xml:16: `research` has no queues in it, so it takes containers itself",
        "fair-scheduler.xml:22: not carried over: <queuePlacementPolicy>",
        "yarn-site.xml:23: not carried over: yarn.scheduler.maximum-allocation-mb, which \
         yarn.resource-types.memory-mb.maximum-allocation overrides",
    ];
    assert_eq!(notes.lines().collect::<Vec<_>>(), expected);
    assert!(stderr.lines().all(|note| stdout.contains(&format!("\n# {note}\n"))));
}

#[test]
fn profiles_alone_get_the_stock_bounds() {
    // YARN would drop the unit, and make it 2 MiB.
    let text = "\u{feff}{ \"default\": { \"memory-mb\": \"2Gi\", \"vcores\": 2 } }\r\n";
    let profiles = &effective(&import(&[(PROFILES, text)], 0).stdout)["profiles"];
    assert_eq!(profiles["default"]["limits"], amounts(2048, 2));
    assert_eq!(profiles["minimum"]["limits"], amounts(1024, 1));
    assert_eq!(profiles["maximum"]["limits"], amounts(8192, 4));
}

#[test]
fn only_a_stated_maximum_costs_a_profile() {
    let text = format!(r#"{{ {DEFAULT}, "big one": {{ "memory-mb": 32768, "vcores": 2 }} }}"#);
    let profiles = &effective(&import(&[(PROFILES, &text)], 0).stdout)["profiles"];
    assert_eq!(profiles["big one"]["limits"], amounts(32768, 2));

    let site = properties(&[("yarn.scheduler.maximum-allocation-mb", "4096")]);
    let outcome = import(&[(PROFILES, &text), ("yarn-site.xml", &site)], 0);
    assert!(outcome.stderr.contains("not carried over: the profile `big one`"));
    assert_eq!(effective(&outcome.stdout)["profiles"].get("big one"), None);
}

#[test]
fn a_node_s_amounts_keep_their_meaning_in_any_unit() {
    let site = properties(&[
        ("yarn.resource-types", "fine,coarse,plain,absent"),
        ("yarn.resource-types.fine.units", "m"),
        ("yarn.resource-types.coarse.units", "G"),
        ("yarn.nodemanager.resource-type.fine", "2"),
        ("yarn.nodemanager.resource-type.coarse", "5"),
        ("yarn.nodemanager.resource-type.plain", "1500m"),
        ("yarn.nodemanager.resource.memory-mb", "-1"),
        (DETECTS, "true"),
    ]);
    let outcome = import(&[("yarn-site.xml", &site)], 0);
    let capacity = json!({ "fine": 2000, "coarse": 5, "plain": 1, "absent": 0 });
    assert_eq!(effective(&outcome.stdout)["capacity"], capacity);
    for words in ["YARN's 1m", "is not 5G", "rounded down to 1", "states no absent"] {
        assert!(outcome.stderr.contains(words), "{}", outcome.stderr);
    }
}

#[test]
fn a_node_that_detects_nothing_has_what_yarn_gives_it() {
    let site = properties(&[("yarn.nodemanager.resource.memory-mb", "-1")]);
    assert_eq!(
        effective(&import(&[("yarn-site.xml", &site)], 0).stdout)["capacity"],
        amounts(8192, 8)
    );
}

#[test]
fn a_final_setting_is_not_overridden() {
    let name = "yarn.scheduler.maximum-allocation-mb";
    let site = format!(
        "<configuration><property><name>{name}</name><value>2048</value><final>true</final></property></configuration>"
    );
    let later = properties(&[(name, "4096")]);
    let outcome = import(&[("yarn-site.xml", &site), ("resource-types.xml", &later)], 0);
    assert_eq!(effective(&outcome.stdout)["resources"]["memory_bytes"]["maximum"], 2_u64 << 30);
    assert!(outcome.stderr.contains("made final"), "{}", outcome.stderr);
}

#[test]
fn gpus_are_counted_and_bounded_unless_only_the_node_can_tell() {
    let with = |devices| {
        let site = properties(&[
            ("yarn.resource-types", "yarn.io/gpu"),
            ("yarn.nodemanager.resource-plugins", "yarn.io/gpu"),
            ("yarn.nodemanager.resource-plugins.gpu.allowed-gpu-devices", devices),
        ]);
        let queue =
            "<allocations><queue name='a'><maxResources>50%</maxResources></queue></allocations>";
        let outcome = import(&[("yarn-site.xml", &site), (QUEUES, queue)], 0);
        (effective(&outcome.stdout)["queues"]["a"]["max"]["yarn.io/gpu"].take(), outcome.stderr)
    };
    assert_eq!([with("0:0,1:1,2:2,3:4").0, with("0:0").0], [2, 1]);
    let (most, notes) = with("auto");
    assert!(most.is_null() && notes.contains("only it can tell"), "{notes}");
}

#[test]
fn a_queue_that_changes_on_the_way_is_noted() {
    let text = "<allocations><queue name='a'>
        <weight>0.33333</weight><maxResources>vcores=0, memory-mb=50%</maxResources>
        <minResources>0 mb, 2 vcores</minResources><queue name='b&#10;[node]'/></queue>
        <defaultQueueSchedulingPolicy>drf</defaultQueueSchedulingPolicy></allocations>";
    let outcome = import(&[(QUEUES, text)], 0);
    let two = json!({ "cpu_millicores": 2000 });
    let queue = json!({ "weight": 0.333, "min": two, "max": two, "policy": "drf" });
    assert_eq!(effective(&outcome.stdout)["queues"]["a"], queue);
    for words in ["becomes 0.333", "50% of memory", "raised to its min", r"`a.b\n[node]`"] {
        assert!(outcome.stderr.contains(words), "{}", outcome.stderr);
    }
}

#[test]
fn what_yarn_would_refuse_stops_the_import() {
    let beside_default = |rest| format!("{{ {DEFAULT},\n{rest} }}");
    let queue = |body| format!("<allocations>\n<queue name='a'>{body}</queue></allocations>");
    let site = |name, value| properties(&[(name, value)]);
    for (file, text, words) in [
        (PROFILES, "{}".to_owned(), "named `default`"),
        (PROFILES, beside_default(r#""minimum": {}"#), ":2: a profile may not be named"),
        (PROFILES, beside_default(r#""maximum": {}"#), ":2: a profile may not be named"),
        (PROFILES, beside_default(r#""a": { "memory-mb": 1 }"#), ":2: YARN requires vcores"),
        (PROFILES, beside_default(r#""a": { "gpu": 1 }"#), ":2: there is no resource type `gpu`"),
        (PROFILES, beside_default(""), "line 2"),
        (QUEUES, queue("<weight>-1</weight>"), ":2: `-1` is not a weight"),
        (QUEUES, queue("<maxResources>101%</maxResources>"), "0% to 100%"),
        (QUEUES, queue("<minResources>1 gb</minResources>"), "1024 mb, 2 vcores"),
        (QUEUES, queue("<weight>"), "not XML"),
        ("yarn-site.xml", site("yarn.resource-types", "vcores"), "a type already"),
        ("yarn-site.xml", site("yarn.nodemanager.resource-type.a", "1K"), "not a unit"),
    ] {
        let Outcome { stdout, stderr } = import(&[(file, &text)], 1);
        assert!(stdout.is_empty() && stderr.contains(words), "{text}: {stderr}");
    }
    assert!(import(&[], 2).stderr.contains("holds none of"));
}
