//! `cgwarden config import` of the capacity scheduler's queues.

use serde_json::{Value, json};

use crate::import::{amounts, import, properties};
use crate::{Outcome, effective};

const STALE: &str = "<allocations><queue name='stale'/></allocations>";
const DOMINANT: (&str, &str) = ("resource-calculator", "o.a.h.DominantResourceCalculator");

/// On a node of 10 cores and 10,000 MiB, beside an allocation file.
#[track_caller]
fn import_with(class: &str, settings: &[(&str, &str)], status: i32) -> Outcome {
    let site = properties(&[
        ("yarn.resourcemanager.scheduler.class", class),
        ("yarn.nodemanager.resource.memory-mb", "10000"),
        ("yarn.nodemanager.resource.cpu-vcores", "10"),
    ]);
    let queues = properties(settings).replace("name='", "name='yarn.scheduler.capacity.");
    let files = [
        ("yarn-site.xml", &*site),
        ("capacity-scheduler.xml", &queues),
        ("fair-scheduler.xml", STALE),
    ];
    import(&files, status)
}

fn queues(settings: &[(&str, &str)]) -> Value {
    effective(&import_with("", settings, 0).stdout)["queues"].take()
}

#[test]
fn the_selected_scheduler_has_its_queues_imported_and_the_other_a_note() {
    let settings = [("root.queues", "web"), ("root.web.capacity", "100")];
    for (class, kept, left) in [
        ("", "web", "stale"),
        ("a.CapacityScheduler", "web", "stale"),
        ("a.FairScheduler", "stale", "web"),
    ] {
        let Outcome { stdout, stderr } = import_with(class, &settings, 0);
        let queues = &effective(&stdout)["queues"];
        assert!(queues[kept].is_object() && queues[left].is_null(), "{class}: {queues}");
        assert_eq!(stderr.matches("uses another scheduler").count(), 1, "{stderr}");
    }
}

#[test]
fn a_capacity_is_a_weight_and_a_part_of_the_parent_s_min_and_a_maximum_of_its_max() {
    let queues = queues(&[
        DOMINANT,
        ("root.queues", "default, etl"),
        ("root.default.capacity", "40"),
        ("root.default.maximum-capacity", "-1"),
        ("root.etl.capacity", "60"),
        ("root.etl.maximum-capacity", "80"),
        ("root.etl.queues", "day,night"),
        ("root.etl.day.capacity", "1w"),
        ("root.etl.day.maximum-capacity", "50"),
        ("root.etl.day.ordering-policy", "fair"),
        ("root.etl.night.capacity", "2w"),
    ]);
    let queue = |weight: f64, min, max, policy| json!({ "weight": weight, "min": min, "max": max, "policy": policy });
    assert_eq!(queues["default"], queue(40.0, amounts(4000, 4), json!({}), "fifo"));
    assert_eq!(queues["etl"], queue(60.0, amounts(6000, 6), amounts(8000, 8), "drf"));
    assert_eq!(queues["etl.night"]["weight"], 2.0);
    assert_eq!(queues["etl.day"], queue(1.0, amounts(2000, 2), amounts(4000, 4), "drf"));
}

#[test]
fn amounts_are_kept_and_without_the_dominant_calculator_only_memory_is_bounded() {
    let settings = [
        ("root.queues", "a"),
        ("root.a.capacity", "[memory=2048, vcores=20%]"),
        ("root.a.maximum-capacity", "[memory=4Gi,vcores=4]"),
    ];
    let Outcome { stdout, stderr } = import_with("", &settings, 0);
    assert!(stderr.contains("not carried over: the maximum of cpu for `a`"), "{stderr}");
    let queues = &effective(&stdout)["queues"];
    let max = json!({ "memory_bytes": 4_u64 << 30 });
    assert_eq!(
        queues["a"],
        json!({ "weight": 2.0, "min": amounts(2048, 2), "max": max, "policy": "fifo" })
    );
}

#[test]
fn what_the_scheduler_would_refuse_stops_the_import() {
    for (capacity, words) in
        [("90", "add up to 90"), ("101", "not a capacity"), ("[memory=x]", "not an amount")]
    {
        let refused = import_with("", &[("root.queues", "a"), ("root.a.capacity", capacity)], 1);
        assert!(refused.stderr.contains(words), "{}", refused.stderr);
    }
}

#[test]
fn amounts_come_first_then_percentages_and_weights_divide_the_rest() {
    let queues = queues(&[
        ("legacy-queue-mode.enabled", "false"),
        ("root.queues", "a,b,c,c,d"),
        ("root.a.capacity", "[memory=5000,vcores=2,gpu=0]"),
        ("root.a.maximum-capacity", "[memory=0,vcores=0]"),
        ("root.b.capacity", "50"),
        ("root.c.capacity", "1w"),
        ("root.c.maximum-capacity", "20"),
        ("root.d.capacity", "[]"),
        ("root.c.queues", "idle"),
        ("root.c.idle.capacity", "0w"),
    ]);
    let mins = ["a", "b", "c", "d", "c.idle"].map(|name| queues[name]["min"].clone());
    assert_eq!(mins, [amounts(5000, 2), amounts(2500, 4), amounts(2000, 4), json!({}), json!({})]);
    assert_eq!((&queues["a"]["max"], &queues["b"]["weight"]), (&json!({}), &queues["c"]["weight"]));
}
