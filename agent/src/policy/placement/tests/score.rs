use super::*;

fn using(unused: &str) -> Headroom {
    Headroom { unused: unused.parse().unwrap(), ..Headroom::idle("cpu=10,memory=100Gi") }
}

/// The nodes are named `0`, `1` and so on.
fn steering(reports: &[Headroom]) -> Steering {
    let mut steering = Steering::new(Duration::from_secs(60));
    for (name, report) in reports.iter().enumerate() {
        steering.report(name.to_string(), report.clone(), Nanos(0));
    }
    steering
}

fn scores<const N: usize>(steering: &mut Steering, pod: &str, second: u64) -> [u8; N] {
    let nodes: [_; N] = std::array::from_fn(|name| name.to_string());
    let requests = "cpu=1".parse().unwrap();
    steering.score(pod, &requests, &nodes, Nanos(second * SECOND)).try_into().unwrap()
}

/// How many of a burst each of two nodes gets.
fn burst(steering: &mut Steering, pods: usize) -> [usize; 2] {
    let is_first = |pod: &usize| {
        let [first, second] = scores(steering, &pod.to_string(), 0);
        first > second
    };
    let first = (0..pods).filter(is_first).count();
    [first, pods - first]
}

#[test]
fn use_of_either_type_and_pressure_lower_the_score() {
    let idle = using("cpu=10,memory=100Gi");
    let half = using("cpu=5,memory=100Gi");
    let stalling = Headroom { cpu_pressure: Some(0.8), ..half.clone() };
    let nodes = [idle, half, using("cpu=10,memory=100Mi"), stalling];
    assert_eq!(scores(&mut steering(&nodes), "a", 0), [10, 6, 0, 3]);
}

#[test]
fn an_unknown_node_is_neither_idle_nor_full() {
    let mut steering = steering(&[using("cpu=10,memory=100Gi"), using("memory=100Gi")]);
    assert_eq!(scores(&mut steering, "a", 0), [10, 5, 5]);
    assert_eq!(scores(&mut steering, "a", 61), [0, 0, 0]);
}

#[test]
fn a_burst_levels_the_nodes_and_goes_on_spreading_once_they_are_full() {
    let nodes = [using("cpu=10,memory=100Gi"), using("cpu=6,memory=100Gi")];
    let bursts = [3, 10, 40].map(|pods| burst(&mut steering(&nodes), pods));
    assert_eq!(bursts, [[3, 0], [7, 3], [22, 18]]);
}

#[test]
fn a_pod_counts_once_where_it_was_bound_and_only_until_it_has_settled() {
    let mut steering = steering(&[using("cpu=10,memory=100Gi"), using("cpu=9500m,memory=100Gi")]);
    let best = |steering: &mut Steering, pod, second| {
        let [first, other] = scores(steering, pod, second);
        usize::from(other > first)
    };
    assert_eq!(["a", "a", "b"].map(|pod| best(&mut steering, pod, 0)), [0, 0, 1]);
    steering.expect("a", "1", &"cpu=1".parse().unwrap(), Nanos(0));
    assert_eq!(["c", "d", "e"].map(|pod| best(&mut steering, pod, 0)), [0, 0, 0]);
    assert_eq!(["f", "g"].map(|pod| best(&mut steering, pod, 30)), [0, 1]);
}
