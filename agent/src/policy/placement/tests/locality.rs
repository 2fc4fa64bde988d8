use super::*;

fn lined_up(pending: u32) -> Headroom {
    Headroom { pending, ..node(0) }
}

fn preferring(sub_cluster: usize, count: u64) -> Request {
    Request { prefer: Some(Preference::Node { sub_cluster, node: 0 }), ..anywhere(count) }
}

/// YARN's five loads against a threshold of 1,000, and a sub-cluster that is down.
fn yarn_s() -> Vec<SubCluster> {
    one_each([4_000, 4_000, 2_000, 1_000, 0].map(lined_up)).into_iter().chain([silent()]).collect()
}

#[test]
fn a_request_stays_up_to_the_threshold() {
    for home in [3, 4] {
        let plan = plan(preferring(home, 1), &yarn_s());
        assert_eq!(plan.parts[home].total(), Lot { count: 1, overflow: 1 });
        assert_eq!(plan.locality, Some(Locality::Kept));
    }
}

#[test]
fn unlike_in_yarn_a_sub_cluster_sheds_without_being_the_most_loaded() {
    let plan = plan(preferring(2, 30), &yarn_s());
    assert_eq!(counts(&plan), [0, 0, 0, 10, 20, 0]);
    assert_eq!(plan.locality, Some(Locality::Overloaded));
}

#[test]
fn unlike_in_yarn_nothing_moves_to_a_sub_cluster_that_is_as_loaded() {
    for home in [0, 1] {
        assert_eq!(counts(&plan(preferring(home, 70), &yarn_s())), [0, 0, 10, 20, 40, 0]);
    }
}

#[test]
fn requests_for_a_node_that_is_down_move_with_yarn_s_odds() {
    let (sub_clusters, mut rng, mut drawn) = (yarn_s(), Rng::with_seed(1), [0.0; 6]);
    for _ in 0..30_000 {
        let plan = place(preferring(5, 1), &sub_clusters, &settings(), &mut rng);
        assert_eq!(plan.locality, Some(Locality::Unavailable));
        drawn.iter_mut().zip(counts(&plan)).for_each(|(sum, it)| *sum += it as f64 / 30_000.0);
    }
    let odds = [0.0625, 0.0625, 0.125, 0.25, 0.5, 0.0];
    assert!(drawn.iter().zip(odds).all(|(it, odds)| (it - odds).abs() < 0.01), "{drawn:?}");
}

#[test]
fn load_is_for_each_core_and_infinite_without_one() {
    let load = |cores| Standing { pending: 2_000, cores, ..Standing::default() }.load();
    assert_eq!((load(10_000.0), load(0.0)), (10_000.0 / 50_000.0, f64::INFINITY));
}

#[test]
fn unlike_in_yarn_an_unknown_load_is_not_a_light_one() {
    let [home, old] = one_each([lined_up(4_000), stale(node(100))]);
    let plan = plan(preferring(0, 5), &[home, old, silent()]);
    assert_eq!((counts(&plan), plan.locality), (vec![5, 0, 0], Some(Locality::NowhereBetter)));
}

#[test]
fn a_large_request_stays_only_until_it_passes_the_threshold_itself() {
    let plan =
        plan(preferring(0, 500), &one_each([Headroom { pending: 900, ..node(20) }, node(999)]));
    assert_eq!(plan.parts[0].total(), Lot { count: 121, overflow: 101 });
    assert_eq!((counts(&plan)[1], plan.locality), (379, Some(Locality::KeptInPart)));
}

#[test]
fn shedding_starts_over_the_threshold_and_stops_at_half_of_it() {
    let (mut history, mut outcomes) = (Vec::new(), Vec::new());
    for pending in [900, 1_100, 900, 1_010, 600, 500, 900] {
        history.insert(0, pending);
        let home = Headroom { pending_history: history.clone().into(), ..lined_up(pending) };
        outcomes.extend(plan(preferring(0, 1), &one_each([home, node(10)])).locality);
    }
    use Locality::{Kept, Overloaded, Recovering};
    assert_eq!(outcomes, [Kept, Overloaded, Recovering, Overloaded, Recovering, Kept, Kept]);
}

#[test]
fn the_peaks_of_different_nodes_add_up_only_if_they_came_together() {
    let outcome = |histories: [[u32; 2]; 2]| {
        let nodes = histories.map(|it| Headroom { pending_history: it.into(), ..lined_up(700) });
        plan(preferring(0, 1), &[sub_cluster(&nodes), sub_cluster(&[node(10)])]).locality.unwrap()
    };
    assert_eq!(outcome([[1_200, 700], [700, 1_200]]), Locality::Kept);
    assert_eq!(outcome([[700, 1_200], [700, 1_200]]), Locality::Recovering);
}

#[test]
fn a_small_sub_cluster_takes_shed_work_only_until_it_is_as_loaded() {
    let small = Headroom { unallocated: Resources::default(), ..Headroom::idle("cpu=16") };
    let plan = plan(preferring(0, 500), &one_each([lined_up(1_250), small]));
    assert!(matches!(counts(&plan)[..], [491..=496, 4..=9]), "{plan:?}");
}

#[test]
fn what_passes_the_threshold_takes_the_room_beside_the_preferred_node_first() {
    let plan = plan(preferring(0, 2_500), &[sub_cluster(&[node(10), node(4_000)])]);
    let lots = Vec::from_iter(plan.parts[0].nodes.values().map(|it| (it.count, it.overflow)));
    assert_eq!((lots, plan.locality), (vec![(2_011, 2_001), (489, 0)], Some(Locality::KeptInPart)));
}
