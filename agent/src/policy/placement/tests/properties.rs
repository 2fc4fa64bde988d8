use proptest::prelude::*;

use super::*;
use crate::policy::seeded;

/// Mostly small, but sometimes as large as a broken agent might say.
fn amount() -> impl Strategy<Value = u64> {
    prop_oneof![8 => 0..20_000_u64, 1 => Just(0), 1 => any::<u64>()]
}

fn any_node() -> impl Strategy<Value = Option<Offer>> {
    let cpu = || amount().prop_map(|amount| Resources::from_iter([(Resource::Cpu, amount)]));
    let cores = prop_oneof![8 => Just(16.0), 1 => Just(-1.0), 1 => Just(f64::MAX)];
    let pending = prop_oneof![0..8_u32, any::<u32>()];
    let report = (cpu(), cpu(), prop::option::of(cpu()), -1.0..2.0, pending, 0..40_u64, cores);
    let offer =
        report.prop_map(|(capacity, unallocated, unused, pressure, pending, age, cores)| {
            let report = Headroom {
                age: Nanos(age * SECOND),
                capacity,
                unallocated,
                unused: unused.unwrap_or_default(),
                cpu_pressure: Some(pressure),
                pending,
                pending_history: [pending, pending.saturating_mul(2)].into(),
                active_cores: cores,
                ..Headroom::default()
            };
            Offer::new(&report, &"cpu=1".parse().unwrap())
        });
    prop::option::weighted(0.9, offer)
}

fn any_sub_clusters() -> impl Strategy<Value = Vec<SubCluster>> {
    let parts = (0..4_u32, 0..5_u64, prop::collection::vec(any_node(), 0..5));
    let one = parts.prop_map(|(it, backlog, nodes)| SubCluster {
        weight: Weight(it),
        backlog,
        stuck: backlog / 2,
        nodes,
    });
    prop::collection::vec(one, 0..5)
}

fn any_request() -> impl Strategy<Value = Request> {
    let node = (0..4_usize, 0..4_usize);
    let prefer = node.prop_map(|(sub_cluster, node)| Preference::Node { sub_cluster, node });
    (0..150_u64, any::<bool>(), prop::option::of(prefer))
        .prop_map(|(count, overflow, prefer)| Request { count, overflow, prefer })
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn a_plan_adds_up_keeps_to_the_room_and_repeats(
        request in any_request(),
        sub_clusters in any_sub_clusters(),
        blend in prop_oneof![Just(0.0), Just(1.0), 0.0..1.0],
    ) {
        let plan = blended(blend, request, &sub_clusters);
        prop_assert_eq!(&plan, &blended(blend, request, &sub_clusters));
        prop_assert_eq!(counts(&plan).iter().sum::<u64>() + plan.unplaced, request.count);

        let may_overflow = request.overflow || request.prefer.is_some();
        for (part, sub_cluster) in plan.parts.iter().zip(&sub_clusters) {
            for (&node, lot) in &part.nodes {
                let offer = sub_cluster.nodes[node].as_ref().unwrap();
                prop_assert!(sub_cluster.weight.0 > 0 && offer.absence(plan.max_age).is_none());
                prop_assert!(lot.count - lot.overflow <= offer.fits);
                prop_assert!(may_overflow || lot.overflow == 0);
            }
        }
        let open = || plan.parts.iter().map(|part| part.standing).filter(Standing::is_open);
        let unplaced = match may_overflow {
            true if open().count() > 0 => 0,
            _ => request.count.saturating_sub(open().map(|it| it.fits).sum()),
        };
        prop_assert_eq!(plan.unplaced, unplaced);
    }

    #[test]
    fn more_room_never_costs_a_sub_cluster_more_than_rounding(
        free in prop::array::uniform3(0..100_u64),
        more in 0..100_u64,
        blend in 0.0..1.0,
    ) {
        let first = |gain| {
            let nodes = [free[0] + gain, free[1], free[2]].map(node);
            counts(&blended(blend, anywhere(60), &one_each(nodes)))[0]
        };
        prop_assert!(first(more) + 1 >= first(0));
    }
}
