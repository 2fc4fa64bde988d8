use super::*;

/// YARN's six sub-clusters: the fourth is down, the fifth has no weight and the sixth has not
/// measured its use.
fn yarn_s(first: Headroom, second: Headroom, third: Headroom, sixth: Headroom) -> [SubCluster; 6] {
    let [first, second, third, fifth, sixth] = one_each([first, second, third, node(400), sixth]);
    [first, second, third, silent(), SubCluster { weight: Weight(0), ..fifth }, sixth]
}

#[test]
fn yarn_s_split_by_headroom_comes_out_the_same() {
    let split = |third| {
        counts(&plan(anywhere(100), &yarn_s(node(400), node(0), node(third), unmeasured(400))))
    };
    assert_eq!(split(100), [60, 0, 15, 0, 0, 25]);
    assert!(matches!(split(400)[..], [37, 0, 38, 0, 0, 25] | [38, 0, 37, 0, 0, 25]));
}

#[test]
fn stale_reports_are_left_out_unless_all_are_stale() {
    let some = yarn_s(stale(node(400)), node(0), node(100), stale(unmeasured(400)));
    assert_eq!(counts(&plan(anywhere(100), &some)), [0, 0, 100, 0, 0, 0]);

    let all = yarn_s(stale(node(400)), stale(node(0)), stale(node(100)), stale(unmeasured(400)));
    let plan = plan(anywhere(100), &all);
    assert_eq!((counts(&plan), plan.max_age), (vec![60, 0, 15, 0, 0, 25], None));
}

#[test]
fn a_request_for_none_only_tells_who_has_headroom() {
    let plan = plan(anywhere(0), &yarn_s(node(400), node(0), node(100), unmeasured(400)));
    let has_reported = |part: &Part| part.standing.is_open() && part.standing.worth.is_some();
    assert!(plan.parts.iter().map(has_reported).eq([true, true, true, false, false, false]));
    assert_eq!((counts(&plan), plan.unplaced), (vec![0; 6], 0));
}

#[test]
fn silent_sub_clusters_get_nothing_even_if_there_is_no_other() {
    assert_eq!(plan(Request { overflow: true, ..anywhere(5) }, &[silent(), silent()]).unplaced, 5);
}

#[test]
fn the_blend_runs_from_the_weights_to_headroom() {
    let [small, large] = one_each([node(100), node(300)]);
    let sub_clusters = [SubCluster { weight: Weight(3_000), ..small }, large];
    let splits = [0.0, 0.5, 1.0].map(|blend| counts(&blended(blend, anywhere(100), &sub_clusters)));
    assert_eq!(splits, [[75, 25], [50, 50], [25, 75]]);
}

#[test]
fn what_a_weight_cannot_fit_goes_to_the_others() {
    let plan = blended(0.0, anywhere(100), &one_each([node(10), node(500), node(500)]));
    assert_eq!(counts(&plan), [10, 45, 45]);
}

#[test]
fn unlike_yarn_it_heeds_every_type() {
    let ask = "cpu=1,memory=1Gi,gpu=1".parse().unwrap();
    let sub_clusters = ["cpu=2,memory=1Ti,gpu=8", "cpu=64,memory=6Gi,gpu=8", "cpu=64,memory=1Ti"]
        .map(|it| vec![Some(Offer::new(&Headroom::idle(it), &ask))])
        .map(|nodes| SubCluster { nodes, ..SubCluster::default() });
    assert_eq!(counts(&plan(anywhere(4), &sub_clusters)), [1, 3, 0]);
}

#[test]
fn nodes_share_by_their_room_less_pressure_and_an_unmeasured_one_comes_last() {
    let stalling = Headroom { memory_pressure: Some(0.5), ..node(100) };
    let sub_clusters = [sub_cluster(&[node(100), stalling, unmeasured(100), node(0)])];
    let on_nodes = |count| {
        let plan = plan(anywhere(count), &sub_clusters);
        [0, 1, 2, 3].map(|node| plan.parts[0].nodes.get(&node).map_or(0, |lot| lot.count))
    };
    assert_eq!(on_nodes(151), [100, 50, 1, 0]);
    assert_eq!(on_nodes(250), [100, 100, 50, 0]);
}

#[test]
fn a_backlog_takes_its_room_first() {
    let [queued, free] = one_each([node(100), node(100)]);
    assert_eq!(
        counts(&plan(anywhere(60), &[SubCluster { backlog: 80, ..queued }, free])),
        [10, 50]
    );
}

#[test]
fn what_does_not_fit_is_unplaced_or_overflows_to_the_shorter_line() {
    let sub_clusters = one_each([node(10), Headroom { pending: 2_000, ..node(0) }]);
    let strict = plan(anywhere(60), &sub_clusters);
    assert_eq!((counts(&strict), strict.unplaced), (vec![10, 0], 50));

    let patient = plan(Request { overflow: true, ..anywhere(60) }, &sub_clusters);
    let lots: Vec<_> = patient.parts.iter().map(Part::total).collect();
    assert_eq!(lots, [Lot { count: 50, overflow: 40 }, Lot { count: 10, overflow: 10 }]);
}

#[test]
fn nothing_overflows_to_a_node_that_is_paused_or_too_small() {
    let nodes = [Headroom { active_cores: 0.0, ..node(10) }, Headroom::idle("cpu=500m")];
    assert_eq!(plan(Request { overflow: true, ..anywhere(3) }, &one_each(nodes)).unplaced, 3);
}

#[test]
fn pods_that_no_node_suits_are_load_but_take_no_room() {
    let standing = SubCluster { backlog: 25, stuck: 20, ..sub_cluster(&[node(20)]) }.standing(None);
    assert_eq!((standing.fits, standing.pending), (15, 25));
}
