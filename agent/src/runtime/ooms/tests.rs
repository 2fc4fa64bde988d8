use cgwarden_common::model::{Bytes, Health, Memory, PodNames, Record, Source};
use jiff::Timestamp;

use super::*;
use crate::identity;
use crate::policy::pod::{Container, Pod};

fn cgroup(path: &str, id: u64, kills: u64) -> Sample {
    let mut sample = Sample::new(path.parse().unwrap(), id);
    sample.identity = identity::of(&sample.cgroup).map(Arc::new);
    let memory = Memory::new(Bytes(0), Source::Ebpf);
    sample.readings.memory = Some(Memory { oom_kills: Some(kills), ..memory });
    sample
}

fn container(id: u64, name: Option<&str>, kills: u64) -> Sample {
    let mut sample = cgroup(&format!("/kubepods/pod{:032x}/{id:064x}", 1), id, kills);
    Arc::make_mut(sample.identity.as_mut().unwrap()).names = name.map(|name| PodNames {
        namespace: "shop".into(),
        pod: "web".into(),
        container: Some(name.into()),
        image: None,
    });
    sample
}

fn snapshot(second: u64, cgroups: Vec<Sample>) -> Snapshot {
    let monotonic = Nanos(second * 1_000_000_000);
    Snapshot { taken_at: Timestamp::UNIX_EPOCH, monotonic, cgroups, health: Health::default() }
}

impl Tally {
    /// Returns the counts after a pass, by container name or else by path.
    fn pass(&mut self, second: u64, living: Vec<Sample>, ended: Vec<Sample>) -> Vec<(String, u64)> {
        let end = |last| {
            let (boot_id, ended_at) = (String::new(), Timestamp::UNIX_EPOCH);
            let record = Record {
                last,
                boot_id,
                ended_at,
                incomplete: false,
                oom_victims: vec![],
                job: None,
            };
            Notice::Ended(Box::new(record))
        };
        self.absorb(&snapshot(second, living), &[ended.into_iter().map(end).collect()]);
        let shown = |(name, count): (&Name, &OomCount)| match name {
            Name::Pod { container, .. } => (container.clone().unwrap(), count.kills),
            Name::Path(path) => (path.to_string(), count.kills),
        };
        let mut counts: Vec<_> = self.counts.iter().map(shown).collect();
        counts.sort();
        counts
    }
}

#[test]
fn kills_from_before_the_start_are_left_out() {
    let mut tally = Tally::default();
    tally.begin(&snapshot(0, vec![cgroup("/a", 1, 7)]));
    assert_eq!(tally.pass(1, vec![cgroup("/a", 1, 7)], vec![]), []);
    assert_eq!(tally.pass(2, vec![cgroup("/a", 1, 8)], vec![]), [("/a".into(), 1)]);
}

#[test]
fn a_count_goes_on_through_restarts_and_takes_each_kill_once() {
    let (mut tally, app) = (Tally::default(), |id, kills| container(id, Some("app"), kills));
    assert_eq!(tally.pass(1, vec![app(1, 1)], vec![]), [("app".into(), 1)]);
    // A removed cgroup is in neither list until its readings are final.
    assert_eq!(tally.pass(2, vec![], vec![]), [("app".into(), 1)]);
    assert_eq!(tally.pass(3, vec![app(2, 0)], vec![app(1, 2)]), [("app".into(), 2)]);
    assert_eq!(tally.pass(4, vec![app(2, 1)], vec![app(2, 1), app(3, 1)]), [("app".into(), 4)]);
    assert!(tally.by_cgroup.is_empty());
}

#[test]
fn a_kill_waits_for_a_name_that_is_late() {
    let (mut tally, other) = (Tally::default(), || container(9, Some("other"), 0));
    assert_eq!(tally.pass(1, vec![container(1, None, 1), other()], vec![]), []);
    let named = vec![container(1, Some("app"), 1), other()];
    assert_eq!(tally.pass(5, named, vec![]), [("app".into(), 1)]);
}

#[test]
fn a_container_that_dies_before_its_id_is_told_is_counted_under_its_name() {
    let (mut tally, other) = (Tally::default(), || container(9, Some("other"), 0));
    let mut brief = container(1, Some("app"), 1);
    let identity = Arc::make_mut(brief.identity.as_mut().unwrap());
    identity.names.as_mut().unwrap().container = None;
    let (uid, id) = (identity.pod.clone().unwrap().uid, identity.container_id.clone().unwrap());
    assert_eq!(tally.pass(1, vec![other()], vec![brief]), []);

    let containers = vec![Container { name: "app".into(), ids: vec![id], ..Container::default() }];
    Arc::make_mut(&mut tally.pods).by_uid.insert(uid, Pod { containers, ..Pod::default() }.into());
    assert_eq!(tally.pass(2, vec![other()], vec![]), [("app".into(), 1)]);
}

#[test]
fn a_kill_that_was_shown_under_a_path_is_not_counted_again_under_the_name() {
    let (mut tally, other) = (Tally::default(), || container(9, Some("other"), 0));
    let path = container(1, None, 0).cgroup.to_string();
    tally.pass(1, vec![container(1, None, 1), other()], vec![]);
    assert_eq!(tally.pass(31, vec![container(1, None, 1), other()], vec![]), [(path.clone(), 1)]);
    let named = vec![container(1, Some("app"), 3), other()];
    assert_eq!(tally.pass(32, named, vec![]), [(path, 1), ("app".into(), 2)]);
}

#[test]
fn no_kill_waits_where_no_pod_has_a_name() {
    assert_eq!(Tally::default().pass(1, vec![container(1, None, 1)], vec![]).len(), 1);
}

#[test]
fn counts_are_bounded_under_churn_and_those_of_the_living_stay() {
    let (mut tally, living) = (Tally::default(), || vec![cgroup("/a", 1, 1)]);
    let mut counts = Vec::new();
    for second in 0..30 {
        let ids = 100 * second..100 * (second + 1);
        let ended = ids.map(|id| cgroup(&format!("/job-{id}"), id + 2, 1)).collect();
        counts = tally.pass(second, living(), ended);
    }
    assert_eq!((counts.len(), tally.by_cgroup.len()), (MAX_OUTLIVING + 1, 1));
    assert!(counts.contains(&("/a".into(), 1)) && counts.contains(&("/job-2999".into(), 1)));
    assert_eq!(tally.pass(3700, living(), vec![]), [("/a".into(), 1)]);
}
