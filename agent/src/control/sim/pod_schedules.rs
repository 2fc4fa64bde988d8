//! Random schedules in a pod: its runs, its load and its annotations, among faults and crashes.

use cgwarden_common::model::Nanos;
use proptest::collection::vec;
use proptest::prelude::*;

use super::kubelet::{Node, annotations, size};
use super::world::Fault;
use super::{MIB, is_full};

const CEILINGS: (&str, &str) = ("autoscale-max", "cpu=2,memory=1Gi");
const WINDOW: (&str, &str) = ("autoscale-window", "30s");

const NOTE: &str = "first-size.app";

const ANNOTATIONS: [&[(&str, &str)]; 4] =
    [&[CEILINGS, WINDOW], &[CEILINGS, WINDOW, ("autoscale-open", "true")], &[("typo", "")], &[]];

#[derive(Clone, Debug)]
enum Move {
    /// The container ends and runs again. The kubelet says so with its next report, if that is late.
    Restart {
        is_reported: bool,
    },
    ReportStart,
    Report,
    Hold {
        mib: u64,
    },
    Spin {
        millicores: u64,
    },
    Kill,
    Annotate(usize),
    TightenQuota,
    Wait {
        millis: u64,
    },
    Pause(bool),
    Progress(usize, Fault),
    Drain,
    Crash,
}

fn any_move() -> impl Strategy<Value = Move> {
    let faults = prop_oneof![6 => Just(Fault::None), 1 => Just(Fault::Fails)];
    prop_oneof![
        2 => any::<bool>().prop_map(|is_reported| Move::Restart { is_reported }),
        2 => Just(Move::ReportStart),
        5 => Just(Move::Report),
        6 => (1..600_u64).prop_map(|mib| Move::Hold { mib }),
        2 => (0..1_500_u64).prop_map(|millicores| Move::Spin { millicores }),
        1 => Just(Move::Kill),
        2 => (0..ANNOTATIONS.len()).prop_map(Move::Annotate),
        1 => Just(Move::TightenQuota),
        5 => prop::sample::select(&[50, 1_000, 4_500, 21_000, 32_000]).prop_map(|millis| Move::Wait { millis }),
        1 => any::<bool>().prop_map(Move::Pause),
        8 => (0..8_usize, faults).prop_map(|(choice, fault)| Move::Progress(choice, fault)),
        5 => Just(Move::Drain),
        2 => Just(Move::Crash),
    ]
}

fn annotate(node: &mut Node, index: usize) {
    node.pod.annotations.retain(|key, _| key == NOTE);
    node.pod.annotations.extend(annotations(ANNOTATIONS[index]));
}

fn play(node: &mut Node, step: &Move) {
    let app = node.app();
    match *step {
        Move::Restart { is_reported } => {
            node.end();
            node.start();
            if is_reported {
                node.report_start();
            }
        }
        Move::ReportStart => node.report_start(),
        Move::Report => node.send_report(),
        Move::Hold { mib } => {
            let limit = node.world.memory(&app).unwrap();
            node.world.cgroup(&app).need = mib.min(limit) * MIB;
            node.world.raise_alarms();
        }
        Move::Spin { millicores } => node.world.cgroup(&app).demand = millicores,
        Move::Kill => node.kill(1),
        Move::Annotate(index) => annotate(node, index),
        Move::TightenQuota => node.world.cgroup(&app).has_tight_quota = true,
        Move::Wait { millis } => {
            node.world.advance(Nanos(millis * 1_000_000), |_| ());
            node.world.pass();
        }
        Move::Pause(paused) => _ = node.world.send_pause(paused),
        Move::Progress(choice, fault) => _ = node.world.progress(choice, fault),
        Move::Drain => node.world.drain(),
        Move::Crash => node.world.crash(),
    }
}

proptest! {
    #![proptest_config(crate::policy::seeded(if is_full() { 50_000 } else { 500 }))]

    #[test]
    fn whatever_has_happened_a_pod_has_no_less_than_at_first_and_is_rescued(
        is_guaranteed in any::<bool>(),
        moves in vec(any_move(), 1..40),
    ) {
        let limits = "cpu=100m,memory=128Mi";
        let (class, requests) =
            if is_guaranteed { ("", limits) } else { ("/burstable", "cpu=10m,memory=32Mi") };
        let first = size(requests, limits);
        let mut node = Node::with(class, first.clone(), ANNOTATIONS[0]).running();
        // The real owner writes this with the first resize.
        node.pod.annotations.insert(NOTE.into(), format!("requests {requests}; limits {limits}"));

        for step in &moves {
            play(&mut node, step);
            let now = &node.world.cgroup(&node.app()).limits;
            prop_assert!(first.limits.iter().all(|(of, it)| now.get(&of) >= Some(it)), "{now}");
        }

        annotate(&mut node, 0);
        node.world.drain();
        node.world.set_paused(false).unwrap();
        let app = node.world.cgroup(&node.app());
        (app.need, app.demand) = (MIB, 0);
        node.report_start();
        node.wait(200);
        let told = |node: &Node| Vec::from_iter(node.world.log.iter().map(|it| &*it.reason)).join("\n");
        prop_assert!(node.brake().is_some(), "{}", told(&node));
        prop_assert!(node.request_and_limit().1 < 1_024, "it stays open:\n{}", told(&node));
        node.burst(700);
        prop_assert!(node.request_and_limit().1 > 700, "{}", told(&node));
    }
}
