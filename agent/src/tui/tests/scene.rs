//! A made-up node to look at, and a user to look at it.

use std::collections::VecDeque;
use std::sync::Arc;

use cgwarden_common::model::{Health, Nanos, Record, Sample, Snapshot};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use ratatui::Terminal;
use ratatui::backend::TestBackend;
use ratatui::crossterm::event::KeyCode;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::identity;
use crate::tui::app::App;
use crate::tui::feed::{Origin, Story, Update};
use crate::tui::{draw, keys};

const MIB: u64 = 1 << 20;
const POD: &str = "/kubepods/burstable/pod7c9e6679-7425-40de-944b-e07fc1f90ae7";

fn parse<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

fn time(second: u64) -> Timestamp {
    "2026-03-01T14:00:00Z".parse::<Timestamp>().unwrap() + SignedDuration::from_secs(second as i64)
}

/// A cgroup that has used `millicores` for `second` seconds, and holds `mib`.
pub fn sample(path: &str, second: u64, millicores: u64, mib: u64) -> Sample {
    let mut sample: Sample = parse(json!({
        "cgroup": path, "cgroup_id": 4000 + path.len(),
        "cpu_usage_ns": second * millicores * 1_000_000, "cpu_source": "ebpf",
        "memory_bytes": mib * MIB, "memory_peak_bytes": (mib + 9) * MIB, "oom_kills": 0,
        "memory_window_peak_bytes": (mib + 2) * MIB, "working_set_bytes": mib * MIB * 7 / 8,
        "memory_limit_bytes": "max", "memory_source": "ebpf",
    }));
    sample.identity = identity::of(&sample.cgroup).map(Arc::new);
    sample
}

fn with(sample: Sample, fields: Value) -> Sample {
    let mut all = json!(sample);
    all.as_object_mut().unwrap().extend(parse::<serde_json::Map<_, _>>(fields));
    parse(all)
}

/// Limits, with so many of every ten periods throttled.
fn limits(second: u64, millicores: u64, mib: u64, throttled: u64) -> Value {
    json!({
        "memory_limit_bytes": mib * MIB, "cpu_limit_millicores": millicores,
        "cpu_periods": 10 * second, "cpu_throttled_periods": throttled * second,
        "cpu_throttled_ns": throttled * second * 60_000_000, "throttling_source": "ebpf",
        "cpu_pressure_some_ns": throttled * second * 50_000_000, "memory_pressure_some_ns": 0,
        "memory_pressure_full_ns": 0, "pressure_source": "cgroupfs",
    })
}

pub fn cgroups(second: u64) -> Vec<Sample> {
    let at = |path: &str, millicores, mib| sample(path, second, millicores, mib);
    let container = at(&format!("{POD}/{}", "ab".repeat(32)), 310, 200 + second);
    let container = with(container, limits(second, 500, 256, 1));
    vec![
        at("/", 1650, 1400),
        at("/cgwarden", 1250, 700),
        with(at("/cgwarden/build", 1000, 690), limits(second, 1000, 2048, 9)),
        with(at("/cgwarden/etl", 250, 4 * second), limits(second, 2000, 128, 0)),
        with(at("/kubepods", 310, 230), json!({"oom_kills": 2})),
        at("/kubepods/burstable", 310, 230),
        with(at(POD, 310, 230), json!({"name": "shop/web-5d4f"})),
        with(container, json!({"name": "shop/web-5d4f/nginx", "oom_kills": 2})),
        at("/system.slice", 90, 470),
        at("/system.slice/cron.service", 0, 1),
        at("/system.slice/postgresql@17-main.service", 90, 469),
    ]
}

pub fn record(path: &str, second: u64, fields: Value) -> Record {
    let last = with(sample(path, second, 400, 55), limits(second, 500, 64, 2));
    let last = Sample { started_at: Some(time(0)), ..with(last, fields) };
    let (boot_id, ended_at) = ("boot".into(), time(second));
    Record { last, boot_id, ended_at, incomplete: false, oom_victims: Vec::new(), job: None }
}

pub fn records() -> Update {
    let mut hog = record("/cgwarden/hog", 12, json!({"oom_kills": 1}));
    hog.oom_victims.push(parse(json!({
        "at": time(12), "cgroup": "/cgwarden/hog", "pid": 77, "command": "java",
        "limiting_cgroup": "/cgwarden/hog",
    })));
    let unseen = Record { incomplete: true, ..record("/batch/job-1", 3, json!({})) };
    let small = record("/batch/job-2", 20, json!({"memory_peak_bytes": 9 * MIB}));
    Update::Records(vec![hog, unseen, small])
}

pub fn queues() -> Update {
    let queue = |name: &str, [usage, fair_share, max]: [Value; 3], pending: u64, waiting| {
        json!({
            "queue": name, "policy": "drf", "weight": 1.0, "min": {}, "max": max, "usage": usage,
            "fair_share": fair_share, "dominant_share": 0.0, "pending": pending, "waiting": waiting,
        })
    };
    let of = |cpu: &str, memory: &str| {
        json!(
            format!("cpu={cpu},memory={memory}")
                .parse::<cgwarden_common::model::Resources>()
                .unwrap()
        )
    };
    let waiting = json!([{
        "cgroup": "/cgwarden/report", "version": 1, "wanted": of("1", "1Gi"), "reserved": false,
        "reason": "it would take the queue etl over its maximum of cpu",
    }]);
    Update::Queues(parse(json!([
        queue("root", [of("3", "3Gi"), of("8", "16Gi"), of("8", "16Gi")], 1, json!([])),
        queue("default", [of("1", "2Gi"), of("6", "12Gi"), json!({})], 0, json!([])),
        queue("etl", [of("2", "1Gi"), of("2", "4Gi"), of("2", "4Gi")], 1, waiting),
    ])))
}

pub fn story(cgroup: &str, reason: &str) -> Update {
    let event = |second, kind, reason| {
        parse(json!({
            "sequence": second, "at": time(second), "boot_id": "boot", "kind": kind,
            "cgroup": cgroup, "reason": reason, "readings": {},
        }))
    };
    let events = VecDeque::from([event(9, "resized", reason), event(1, "launched", "by `run`")]);
    Update::Story(Story { cgroup: cgroup.parse().unwrap(), managed: None, events })
}

pub struct User(pub App);

impl User {
    pub fn new(origin: Origin) -> Self {
        Self(App { zone: TimeZone::UTC, ..App::new(origin, true) })
    }

    /// One who has watched the scene for half a minute.
    pub fn watching() -> Self {
        let mut user = Self::new(Origin::Daemon);
        (1..=30).for_each(|second| user.is_shown(second, cgroups(second)));
        user.0.absorb(records());
        user.0.absorb(queues());
        user
    }

    pub fn is_shown(&mut self, second: u64, mut cgroups: Vec<Sample>) {
        cgroups.sort_by(|a, b| a.cgroup.cmp(&b.cgroup));
        let (taken_at, monotonic) = (time(second), Nanos(second * 1_000_000_000));
        let snapshot = Snapshot { taken_at, monotonic, cgroups, health: Health::default() };
        self.0.absorb(Update::Snapshot { snapshot, thorough: true });
    }

    pub fn types(&mut self, keys: &str) -> &mut Self {
        for key in keys.chars() {
            let code = match key {
                '\n' => KeyCode::Enter,
                '\x1b' => KeyCode::Esc,
                '\x08' => KeyCode::Backspace,
                '\x0c' => KeyCode::PageDown,
                key => KeyCode::Char(key),
            };
            keys::press(&mut self.0, code.into());
        }
        self
    }

    pub fn sees_at(&mut self, width: u16, height: u16) -> TestBackend {
        let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
        terminal.draw(|frame| draw::screen(frame, &mut self.0)).unwrap();
        terminal.backend().clone()
    }

    pub fn sees(&mut self) -> String {
        self.sees_at(80, 24).to_string()
    }

    pub fn selects(&self) -> String {
        self.0.selected().unwrap().cgroup.to_string()
    }
}
