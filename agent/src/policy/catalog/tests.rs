use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn size(requests: &str, limits: &str) -> Size {
    Size { requests: requests.parse().unwrap(), limits: limits.parse().unwrap() }
}

fn both(amounts: &str) -> Size {
    size("", amounts)
}

fn bounds(minimum: u64, step: u64, maximum: Option<u64>) -> Bounds {
    Bounds { minimum: NonZeroU64::new(minimum), step: NonZeroU64::new(step), maximum }
}

/// YARN's stock bounds, with a GPU and two profiles.
fn stock() -> Catalog {
    let mut catalog = Catalog::default();
    catalog.declare(Resource::Memory, bounds(1 << 30, 1 << 30, Some(8 << 30)));
    catalog.declare(Resource::Cpu, bounds(1_000, 1_000, Some(4_000)));
    catalog.declare("gpu".parse().unwrap(), Bounds::default());
    catalog.define("default", both("memory=2048Mi,cpu=2")).unwrap();
    catalog.define("compute", both("memory=4096Mi,cpu=2,gpu=1")).unwrap();
    catalog
}

fn profile(name: &str) -> Result<Size, CatalogError> {
    stock().profile(name, &Resources::default())
}

#[test]
fn an_override_replaces_only_what_it_names() {
    let overridden = profile("compute").unwrap().with(&both("memory=8192Mi"));
    assert_eq!(overridden.to_string(), "cpu=2,memory=8Gi,gpu=1");
    assert_eq!(stock().default_profile().with(&Size::default()).to_string(), "cpu=2,memory=2Gi");
    let smaller = stock().default_profile().with(&both("memory=1024Mi"));
    assert_eq!(smaller.to_string(), "cpu=2,memory=1Gi");
}

#[test]
fn an_override_of_zero_means_zero() {
    // In YARN it means "keep", so that a profile's GPU cannot be declined.
    let overridden = profile("compute").unwrap().with(&both("cpu=0,gpu=0"));
    assert_eq!(overridden.to_string(), "cpu=0,memory=4Gi,gpu=0");
    assert_eq!(stock().normalise(&overridden).unwrap().to_string(), "cpu=1,memory=4Gi,gpu=0");
}

#[test]
fn an_unknown_name_is_refused_with_the_nearest() {
    let message = profile("comptue").unwrap_err().to_string();
    assert_eq!(message, "there is no profile `comptue`. Did you mean `compute`?");
    let message = stock().normalise(&both("memroy=max")).unwrap_err().to_string();
    assert!(message.contains("Did you mean `memory`?"), "{message}");
}

#[test]
fn the_default_profile_is_optional() {
    // YARN requires it, but here a node that only observes has no profiles at all.
    assert!(Catalog::default().default_profile().is_empty());
}

#[test]
fn minimum_and_maximum_come_from_the_bounds() {
    assert_eq!(profile("minimum"), Ok(both("memory=1024Mi,cpu=1")));
    assert_eq!(profile("maximum"), Ok(both("memory=8192Mi,cpu=4")));
    for name in ["minimum", "maximum"] {
        assert_eq!(stock().define(name, both("cpu=1")), Err(CatalogError::Generated(name.into())));
    }
}

#[test]
fn without_a_bound_the_maximum_is_the_most_whole_steps_that_the_node_has() {
    let mut catalog = Catalog::default();
    catalog.declare(Resource::Memory, bounds(0, 1 << 30, None));
    let capacity = "cpu=6,memory=15.5Gi".parse().unwrap();
    assert_eq!(catalog.profile("maximum", &capacity), Ok(both("cpu=6,memory=15Gi")));
    assert_eq!(catalog.profile("minimum", &capacity), Err(CatalogError::NoMinimum));
    let unknown = catalog.profile("maximum", &Resources::default());
    assert_eq!(unknown, Err(CatalogError::NoMaximum(Resource::Cpu)));
}

#[test]
fn a_request_is_rounded_up_or_out_of_range() {
    let normalise = |size| stock().normalise(&size);
    assert_eq!(normalise(both("memory=1500Mi")), Ok(both("memory=2048Mi")));
    assert!(matches!(normalise(both("memory=9000Mi")), Err(CatalogError::OutOfRange { .. })));
    assert!("memory=-1".parse::<Limits>().is_err());
}

#[test]
fn a_limit_rises_only_as_far_as_its_request() {
    let normalise = |requests, limits| stock().normalise(&size(requests, limits));
    assert_eq!(normalise("cpu=1.2", "cpu=1.5"), Ok(size("cpu=2", "cpu=2")));
    assert_eq!(normalise("cpu=1.2", "cpu=6.5"), Ok(size("cpu=2", "cpu=6.5")));
    assert_eq!(normalise("cpu=1.2", "cpu=max"), Ok(size("cpu=2", "cpu=max")));
    assert!(matches!(normalise("cpu=1.5", "cpu=1.2"), Err(CatalogError::Inconsistent(_))));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn normalising_stays_in_bounds_and_settles_at_once(
        mut amounts in prop::array::uniform3(0..=Bounds::LARGEST),
        step: u64,
        scale in 0..64,
    ) {
        amounts.sort_unstable();
        let [low, high, maximum] = amounts;
        for (minimum, amount) in [(low, high), (high, low)] {
            let bounds = bounds(minimum, step >> scale, Some(maximum));
            let normal = bounds.normalise(&Resource::Memory, amount).unwrap();
            prop_assert!((high..=maximum).contains(&normal));
            prop_assert!(normal == maximum || bounds.step.is_none_or(|step| normal % step == 0));
            prop_assert_eq!(bounds.normalise(&Resource::Memory, normal), Ok(normal));
        }
    }
}
