use cgwarden_tests::{MIB, Signal};
use serde_json::json;

use super::{Node, Submitter, counts};

#[test]
fn the_split_shuns_a_loaded_sub_cluster_drops_a_dead_one_and_takes_it_back() {
    let [a1, a2, b, mut c] = [2, 3, 4, 5].map(Node::start);
    let submitter =
        Submitter::of(&[("a", &[&a1.host, &a2.host]), ("b", &[&b.host]), ("c", &[&c.host])]);
    let idle = submitter.plan("--count 20 --seed 7", 0);
    assert!(matches!(counts(&idle)[..], [9..=10, 5..=6, 5..=6]), "{idle}");
    assert_eq!(submitter.plan("--count 20 --seed 7", 0), idle);

    // Nothing is requested for it, so only its use can tell.
    let _hog = b.cgroup.start("workload hold --mib 165");
    b.headroom_once("b is nearly full", |it| it["fits"]["small"] == 1);
    let loaded = submitter.plan("--count 20", 0);
    assert!(matches!(counts(&loaded)[..], [12..=13, 1, 6..=7]), "{loaded}");
    assert_eq!(b.headroom_once("b answers", |_| true)["unallocated"]["memory_bytes"], 200 * MIB);

    c.daemon.take().unwrap().stop(Signal::KILL);
    let bereft = submitter.plan("--count 25", 1);
    assert_eq!((counts(&bereft), &bereft["unplaced"]), (vec![20, 1, 0], &json!(4)));
    assert_eq!(bereft["sub_clusters"][0]["nodes"][1]["node"], a2.host);
    assert_eq!(bereft["sub_clusters"][2]["left_out"][0]["node"], c.host);
    submitter.place("--count 25").exits(1).prints("Connection refused").prints("Placed 21 of 25");
    assert_eq!(submitter.plan("--count 25 --overflow", 3)["overflow"], 4);

    c.revive();
    assert_eq!(counts(&submitter.plan("--count 31", 0)), [20, 1, 10]);
}

#[test]
fn a_preference_yields_over_the_threshold_and_holds_again_at_half_of_it() {
    let [home, other] = [2, 3].map(Node::start);
    let submitter = Submitter::of(&[("home", &[&home.host]), ("other", &[&other.host])]);
    let prefer = format!("--prefer http://{}:9747", home.host);
    let [full, first, second, third] = ["full", "a", "b", "c"].map(|name| home.cgroup.child(name));
    let resize = |cgroup, flags| home.cgwarden(&format!("resize {cgroup} {flags}"));
    assert_eq!(counts(&submitter.plan(&format!("--count 3 {prefer}"), 0)), [3, 0]);

    resize(&full, "--set cpu=10").succeeds();
    resize(&first, "--set cpu=1").exits(3);
    resize(&second, "--set cpu=1").exits(3);
    assert_eq!(counts(&submitter.plan(&prefer, 3)), [1, 0]);

    resize(&third, "--set cpu=1").exits(3);
    assert_eq!(counts(&submitter.plan(&prefer, 0)), [0, 1]);

    home.headroom_once("it remembers", |it| it["pending_history"][2] == 3);
    resize(&third, "--cancel").succeeds();
    submitter.place(&prefer).succeeds().prints("is not yet at half");

    resize(&second, "--cancel").succeeds();
    assert_eq!(counts(&submitter.plan(&prefer, 3)), [1, 0]);
    submitter.place("--prefer 127.0.0.22").exits(2).complains("Did you mean `127.0.0.2`?");
}
