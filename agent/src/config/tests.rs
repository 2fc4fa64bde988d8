use super::*;
use crate::policy::queue::{Class, Policy, Weight};

fn rule_size(text: &str) -> String {
    Config::parse(text).unwrap().rules[0].size.to_string()
}

#[test]
fn the_packaged_file_only_observes_and_is_valid_with_its_examples_switched_on() {
    let packaged = include_str!("../../../deploy/systemd/config.toml");
    assert!(Config::parse(packaged).unwrap().rules.is_empty());

    let is_setting = |line: &&str| !line.starts_with(' ');
    let settings = packaged.lines().filter_map(|line| line.strip_prefix('#')).filter(is_setting);
    assert_eq!(Config::parse(&Vec::from_iter(settings).join("\n")).unwrap().rules.len(), 1);
}

#[test]
fn a_file_saved_on_windows_reads_like_any_other() {
    let text = "\u{feff}[[rule]]\r\nmatch = '/batch/*'\r\n\
                limits = { cpu = 1.5, memory = '64Mi', pids = 1_0 }\r\nrequests.cpu = '1'\r\n";
    assert_eq!(
        rule_size(text),
        "cpu=1500m,memory=64Mi,pids=10 (requests cpu=1,memory=64Mi,pids=10)"
    );
}

#[test]
fn a_duration_may_be_in_capitals() {
    assert_eq!(parse_duration(" 1MIN 30S 5MS"), parse_duration("90005ms"));
}

#[test]
fn a_byte_that_is_not_utf_8_is_placed() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, b"[node]\n# caf\xe9\n").unwrap();
    let error = Config::load(Some(file.path())).unwrap_err().to_string();
    assert!(error.contains("line 2"), "{error}");
}

#[test]
fn a_rule_that_cannot_work_as_meant_is_doubted() {
    let text = "node.capacity.memory = '1Gi'
        queue.a = { max.cpu = 1, b = {} }
        rule = [
            { match = '/fine', limits = { cpu = 64, memory = '1Gi' } },
            { match = '/free', limits.memory = '2Gi', class = 'opportunistic' },
            { match = '/fine/' },
            { match = '/sys/fs/cgroup/batch/*' },
            { match = '/large', limits.memory = '2Gi' },
            { match = '/queued', limits.cpu = 2, queue = 'a.b' },
        ]";
    let doubts = Config::parse(text).unwrap().doubts();
    let expected = ["earlier rule", "mount point", "the node has 1Gi", "the queue a may have 1"];
    assert_eq!(doubts.len(), expected.len(), "{doubts:?}");
    assert!(doubts.iter().zip(expected).all(|(doubt, words)| doubt.contains(words)), "{doubts:?}");
}

#[test]
fn an_amount_that_looks_like_a_slip_keeps_its_meaning_and_is_doubted() {
    let config = Config::parse("node.capacity.memory = 32\nprofile.a.swap = '1g'").unwrap();
    assert_eq!(config.node.capacity.to_string(), "memory=32");
    let [first, second] = &config.doubts()[..] else { panic!("{:?}", config.doubts()) };
    assert!(first.starts_with("line 1: memory=32 is 32 bytes") && second.ends_with("1Gi"));
}

#[test]
fn a_rule_overrides_its_profile_and_is_normalised() {
    let text = "resource.memory.step = '64Mi'
        profile.small = { cpu = '500m', memory = '256Mi', limits.cpu = 2 }
        rule = [{ match = '/a', profile = 'small', limits.memory = '100Mi' }]";
    assert_eq!(rule_size(text), "cpu=2,memory=128Mi (requests cpu=500m,memory=128Mi)");
}

#[test]
fn queues_nest_in_either_spelling() {
    let text = "node.policy = 'FIFO'
        queue.'etl.nightly'.weight = 0.001
        queue.etl.hourly.weight = 0
        queue.root.web = {}
        rule = [{ match = '/a', queue = 'root.etl.hourly', class = 'opportunistic' }]";
    let Config { queues, rules, .. } = Config::parse(text).unwrap();
    let weights: Vec<_> = queues.iter().map(|(name, it)| (name.as_str(), it.weight)).collect();
    let one = Weight::default();
    let nested = [("etl.hourly", Weight(0)), ("etl.nightly", Weight(1)), ("web", one)];
    assert_eq!(weights, [[("root", one), ("default", one), ("etl", one)], nested].concat());
    assert_eq!(queues.iter().next().unwrap().1.policy, Policy::Fifo);
    assert_eq!((rules[0].queue.as_str(), rules[0].class), ("etl.hourly", Class::Opportunistic));
}

#[test]
fn a_mistake_is_reported_once_with_its_line() {
    for (text, line, words) in [
        ("[[rule]]\nmatch = '/a'\nlimit = {}", 3, "unknown key `limit`. Did you mean `limits`?"),
        ("[[rule]]\nmatch = 'a'", 2, "starts with `/`"),
        ("[[rule]]\nmatch = '/a**'", 2, "whole segment"),
        ("\n[[rule]]\nlimits.cpu = 1", 2, "selects nothing"),
        ("[rule]\nmatch = '/a'", 1, "[[rule]]"),
        ("[[rule]]\nmatch = '/a'\n[rule.limits]\ncpu = 1\nmemory = '500m'", 5, "512Mi"),
        ("[[rule]]\nmatch = '/a'\n\nlimits.memroy = 1", 4, "Did you mean `memory`?"),
        ("[[rule]]\nmatch = '/a'\nlimits.cpu = 1\nrequests.cpu = 2", 4, "above the limit"),
        ("[[rule]]\nmatch = '/a'\nprofile = 'smal'\n[profile.small]", 3, "mean `small`?"),
        ("[[rule]]\nmatch = '/a'\nqueue = 'elt'\n[queue.etl]", 3, "mean `etl`?"),
        ("[[rule]]\nmatch = '/a'\nqueue = 'a'\n[queue.a.b]", 3, "has queues in it"),
        ("[[rule]]\nmatch = '/a'\n[queue.default.b]", 1, "has queues in it"),
        ("[[rule]]\nmatch = '/a'\nenforcement = 'pol'\ngrace = '1s'", 3, "mean `poll`?"),
        ("[[rule]]\nmatch = '/a'\nenforcement = 'Poll'", 3, "needs a memory limit"),
        ("[[rule]]\nmatch = '/a'\ngrace = '1s'", 3, "no grace"),
        ("[[rule]]\nmatch = '/a'\nvirtual_ratio = 2.1", 3, "only with"),
        (
            "[[rule]]\nmatch = '/a'\nenforcement = 'elastic'\nlimits.memory = '1Gi'\n\
             autoscale.max.memory = '2Gi'",
            3,
            "only under `strict`",
        ),
        ("[profile.a]\ncpu = '1m'\n[[rule]]\nmatch = '/a'\nprofile = 'a'", 2, "from 10m"),
        ("[profile.a]\ncpu = 5\n[resource.cpu]\nmaximum = 4", 2, "at most 4"),
        ("[profile.a]\ngpu = 1", 2, "node.capacity"),
        ("[profile.a]\nlimit.cpu = 1", 2, "mean `limits`?"),
        ("[profile.a]\ncpu = 1\nCPU = 1", 3, "twice"),
        ("[profile.a]\nmemory = 256Mi", 2, "quoted"),
        ("\n[profile.minimum]\ncpu = 1", 2, "generated"),
        ("[resource.cpu]\nminimum = 2\nmaximum = 1", 2, "above the maximum"),
        ("node.capacity.gpu = -1\nprofile.a.gpu = 1", 1, "negative"),
        ("[accounting]\ninterval = '1ms'", 2, "at least 10ms"),
        ("[node]\nconfirm_timeout = 30", 2, "10s"),
        ("[node]\nconfirm_timeout = '5M'", 2, "minutes or months"),
        ("[node.capacity]\nmemroy = '1Gi'", 2, "mean `memory`?"),
        ("[node.capacity]\ngpu = 1\ncores = 8", 3, "mean `cpu`?"),
        ("[queue.a]\nweight = 0.0005", 2, "three decimals"),
        ("[queue.a]\nweight = nan", 2, "not a weight"),
        ("[queue.a]\nmxa = { cpu = 1 }", 2, "mean `max`?"),
        ("[queue.a]\nmin.cpu = 2\nmax.cpu = 1", 2, "above the 1 of max"),
        ("[queue.a]\npolicy = 'dfr'", 2, "mean `drf`?"),
        ("[queue.a.b]\nweight = 1\n[queue.'a.b']\nweight = 2", 3, "twice"),
        ("[queue.root]\nweight = 2", 2, "[node]"),
    ] {
        let mistakes = Config::parse(text).unwrap_err();
        let [mistake] = &mistakes[..] else { panic!("{text}: {mistakes:?}") };
        assert!(mistake.message.contains(words), "{text}: {mistake:?}");
        assert_eq!(mistake.line, line, "{text}: {mistake:?}");
    }
}
