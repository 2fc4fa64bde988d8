use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use cgwarden_common::model::{
    Bytes, CgroupPath, Cpu, Health, Memory, Nanos, PodNames, Sample, Source,
};
use jiff::Timestamp;

use super::*;
use crate::identity;

const POD: &str = "/kubepods/burstable/pod7c9e6679-7425-40de-944b-e07fc1f90ae7";

fn id(digit: char) -> String {
    digit.to_string().repeat(64)
}

/// A cgroup that has used so many seconds, and holds as many bytes.
fn cgroup(path: &str, used: u64) -> Sample {
    let mut sample = Sample::new(path.parse().unwrap(), 1);
    sample.identity = identity::of(&sample.cgroup).map(Arc::new);
    sample.readings.cpu = Some(Cpu::new(Nanos(used * 1_000_000_000), Source::Ebpf));
    let memory = Memory::new(Bytes(used), Source::Ebpf);
    sample.readings.memory =
        Some(Memory { working_set: Some(Bytes(used)), oom_kills: Some(0), ..memory });
    sample
}

fn named(mut sample: Sample, container: Option<&str>) -> Sample {
    Arc::make_mut(sample.identity.as_mut().unwrap()).names = Some(PodNames {
        namespace: "shop".into(),
        pod: "web".into(),
        container: container.map(Into::into),
        image: container.map(|name| format!("{name}:1")),
    });
    sample
}

/// A sandbox, an application that runs Docker, a sidecar, and the sidecar's monitor.
fn pod() -> Vec<Sample> {
    let app = format!("{POD}/{}", id('a'));
    vec![
        named(cgroup(POD, 1111), None),
        named(cgroup(&format!("{POD}/{}", id('0')), 1), None),
        named(cgroup(&app, 10), Some("app")),
        cgroup(&format!("{app}/docker"), 7),
        cgroup(&format!("{app}/docker/{}", id('d')), 7),
        named(cgroup(&format!("{POD}/crio-{}", id('b')), 100), Some("sidecar")),
        named(cgroup(&format!("{POD}/crio-conmon-{}", id('b')), 1000), Some("sidecar")),
    ]
}

fn text(cgroups: Vec<Sample>, settings: Metrics) -> String {
    let (taken_at, health) = (Timestamp::UNIX_EPOCH, Health::default());
    let snapshot = Arc::new(Snapshot { taken_at, monotonic: Nanos(0), cgroups, health });
    let mut text = String::new();
    let scrape = Scrape {
        settings,
        calculator: Kind::Hybrid,
        is_dry_run: false,
        is_config_refused: false,
        snapshot,
        lasting_pressure: Vec::new(),
        demands: <_>::default(),
        ooms: vec![],
        control: None,
        headroom: None,
    };
    scrape.write(&mut text).unwrap();
    text
}

fn with_cadvisor() -> Metrics {
    Metrics { cadvisor: true, ..Metrics::default() }
}

fn series<'a>(text: &'a str, name: &str) -> Vec<&'a str> {
    text.lines().filter(|line| line.split(['{', ' ']).next() == Some(name)).collect()
}

fn sum(text: &str, name: &str, is_chosen: impl Fn(&str) -> bool) -> f64 {
    let chosen = series(text, name).into_iter().filter(|line| is_chosen(line));
    chosen.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
}

#[test]
fn a_sum_over_containers_counts_each_once() {
    let text = text(pod(), with_cadvisor());
    let ours = |label| sum(&text, "cgwarden_cpu_usage_seconds_total", |it| it.contains(label));
    assert_eq!(ours(r#"role="container""#), 111.0);
    assert_eq!(ours(r#"container=""#), 110.0);
    assert_eq!(ours(r#"role="pod""#), 1111.0);
    for empty in [r#"container="""#, r#"image="""#] {
        assert_eq!(
            sum(&text, "container_cpu_usage_seconds_total", |it| !it.contains(empty)),
            110.0
        );
    }
}

#[test]
fn a_sum_over_units_leaves_out_slices_and_the_units_of_users() {
    let manager = "/user.slice/user@1.service";
    let cgroups = vec![
        cgroup("/system.slice", 1),
        cgroup("/system.slice/a.service", 1),
        cgroup("/user.slice", 10),
        cgroup(manager, 10),
        cgroup(&format!("{manager}/app.slice"), 10),
        cgroup(&format!("{manager}/app.slice/b.service"), 10),
    ];
    let text = text(cgroups, Metrics::default());
    assert_eq!(sum(&text, "cgwarden_memory_usage_bytes", |it| it.contains(r#"role="unit""#)), 11.0);
}

#[test]
fn cadvisors_names_are_an_opt_in_with_the_kubelets_labels() {
    assert!(!text(pod(), Metrics::default()).contains("\ncontainer_"));

    let text = text(pod(), with_cadvisor());
    let (sandbox, app, pod) = (id('0'), id('a'), r#"namespace="shop",pod="web""#);
    let line = |container: &str, id: &str, image: &str, name: &str, value: u64| {
        format!(
            "container_memory_working_set_bytes\
             {{container={container:?},id={id:?},image={image:?},name={name:?},{pod}}} {value}"
        )
    };
    assert_eq!(
        series(&text, "container_memory_working_set_bytes")[..3],
        [
            line("", POD, "", "", 1111),
            line("", &format!("{POD}/{sandbox}"), "", &sandbox, 1),
            line("app", &format!("{POD}/{app}"), "app:1", &app, 10),
        ]
    );
    assert!(series(&text, "container_cpu_usage_seconds_total")[0].contains(r#"cpu="total""#));
}

#[test]
fn two_lives_of_a_container_share_an_oom_count_that_starts_at_zero() {
    let lives = ['a', 'b'].map(|it| named(cgroup(&format!("{POD}/{}", id(it)), 1), Some("app")));
    assert_eq!(
        series(&text(lives.into(), Metrics::default()), "cgwarden_oom_kills_total"),
        [
            r#"cgwarden_oom_kills_total{role="container",namespace="shop",pod="web",container="app"} 0"#
        ]
    );
}

#[test]
fn what_is_unknown_has_no_series() {
    let text = text(vec![Sample::new(CgroupPath::root(), 1)], with_cadvisor());
    assert!(!text.contains(r#""/""#), "{text}");
    assert!(series(&text, "cgwarden_agent_map_entries").is_empty());
}

#[test]
fn odd_paths_stay_text_and_stay_apart() {
    let at = |name: &[u8]| Sample {
        cgroup: CgroupPath::root().child(OsStr::from_bytes(name)),
        ..cgroup("/", 1)
    };
    let cgroups = vec![at(b"\"} 9"), at(br"\xff"), at(b"\xff"), at(b"\x1b\r\x07\xc2\x9b")];
    let text = text(cgroups, Metrics::default());
    assert_eq!(
        series(&text, "cgwarden_memory_usage_bytes"),
        [r#"/\"} 9"#, r"/\\xff", r"/\nff", r"/\n1b\n0d\n07\nc2\n9b"]
            .map(|path| format!("cgwarden_memory_usage_bytes{{cgroup=\"{path}\"}} 1"))
    );
}

#[test]
fn of_too_many_cgroups_the_named_and_the_shallow_are_kept() {
    let paths = ["/", "/a", "/a/b", "/a/b/c", "/z.slice", "/z.slice/z.service"];
    let settings = Metrics { max_cgroups: 4, ..Metrics::default() };
    let text = text(paths.map(|path| cgroup(path, 1)).into(), settings);
    let kept = series(&text, "cgwarden_memory_usage_bytes");
    assert!(kept.len() == 4 && !text.contains("/a/b"), "{kept:?}");
    assert_eq!(
        series(&text, "cgwarden_agent_omitted_cgroups"),
        ["cgwarden_agent_omitted_cgroups 2"]
    );
}
