use super::*;

/// So many whole days, each with a need of 100 MiB and 200 millicores, under this size.
fn steady(days: usize, requests: &str, limits: &str) -> History {
    let current = Size { requests: requests.parse().unwrap(), limits: limits.parse().unwrap() };
    let mut history = History { current, replicas: 1, ..History::default() };
    let day = Day { observed: A_DAY, need: Some(100 * MIB), cpu: Some(200), ..Day::default() };
    history.days[..days].fill(day);
    history
}

fn advise(history: &History) -> Advice {
    history.advise(Workload("unit/a.service".into())).unwrap()
}

/// The requests, and then the limits.
fn size(history: &History) -> [String; 2] {
    let Size { requests, limits } = advise(history).recommended;
    [requests.to_string(), limits.to_string()]
}

#[test]
fn a_fortnight_gives_a_close_request_and_a_safe_limit() {
    let history = steady(14, "", "cpu=4,memory=4Gi");
    assert_eq!(size(&history), ["cpu=210m,memory=107Mi", "cpu=1,memory=122Mi"]);
    assert_eq!(
        (advise(&history).confidence, advise(&history).risk),
        (Confidence::High, Risk::None)
    );
}

#[test]
fn a_short_or_doubtful_history_raises_but_never_cuts_nor_sets_a_first_limit() {
    let mut short = steady(1, "cpu=2,memory=50Mi", "memory=110Mi");
    short.days[0].observed = Nanos(A_DAY.0 / 2);
    assert_eq!(size(&short), ["cpu=2,memory=130Mi", "cpu=max,memory=140Mi"]);
    assert!(advise(&short).notes.concat().contains("too little history"));

    let doubtful =
        History { doubt: Some("a store is down".into()), ..steady(14, "", "cpu=4,memory=4Gi") };
    assert_eq!(size(&doubtful), ["cpu=4,memory=4Gi"; 2]);
}

#[test]
fn a_job_is_known_after_three_runs() {
    let mut history = steady(1, "", "memory=4Gi");
    history.days[0].observed = Nanos(1);
    let confidence = [2, 3].map(|runs| advise(&History { runs, ..history.clone() }).confidence);
    assert_eq!(confidence, [Confidence::Low, Confidence::Medium]);
}

#[test]
fn use_that_was_cut_off_is_a_lower_bound() {
    let mut history = steady(14, "cpu=1", "cpu=1,memory=100Mi");
    history.days[3] = Day {
        memory_cut_off: Some(100 * MIB),
        kills: 2,
        cpu_cut_off: Some(1_000),
        ..history.days[3]
    };
    assert_eq!(size(&history), ["cpu=1,memory=107Mi", "cpu=1500m,memory=150Mi"]);
    assert_eq!(
        (advise(&history).confidence, advise(&history).risk),
        (Confidence::Medium, Risk::Killed)
    );

    // It has since been given more, and has shown what it needs.
    history.current.limits = "cpu=8,memory=1Gi".parse().unwrap();
    assert_eq!(
        (size(&history)[1].as_str(), advise(&history).risk),
        ("cpu=1500m,memory=150Mi", Risk::None)
    );
}

#[test]
fn a_kill_stands_though_the_victim_went_past_its_limit() {
    let mut history = steady(1, "", "memory=100Mi");
    let (need, memory_cut_off) = (Some(109 * MIB), Some(100 * MIB));
    history.days[0] = Day { need, memory_cut_off, kills: 1, ..history.days[0] };
    assert_eq!(advise(&history).risk, Risk::Killed);
}

#[test]
fn cache_and_an_unobserved_start_widen_only_the_limit_and_only_so_far() {
    let mut history = steady(14, "", "");
    history.days[0].reach = Some(240 * MIB);
    assert_eq!(size(&history), ["cpu=210m,memory=107Mi", "cpu=1,memory=270Mi"]);
    history.since_start = Some(90_000 * MIB);
    assert_eq!(size(&history)[1], "cpu=1,memory=563Mi");
}

#[test]
fn only_a_request_that_an_hpa_goes_by_gets_its_warning() {
    let with = |of| History {
        hpas: Some(Ok(vec![(of, "web".into())])),
        ..steady(14, "cpu=420m,memory=107Mi", "")
    };
    assert!(
        advise(&with(Resource::Cpu)).warnings[0].contains("2.00 times as much, and add replicas")
    );
    assert!(advise(&with(Resource::Memory)).warnings.is_empty());
}

#[test]
fn risk_comes_before_waste_and_waste_counts_each_replica() {
    let many = History { replicas: 9, ..steady(14, "memory=1Gi", "") };
    let mut all =
        [steady(14, "memory=2Gi", ""), many, steady(14, "", "memory=105Mi")].map(|it| advise(&it));
    sort(&mut all);
    assert_eq!(
        all.map(|it| (it.risk, it.replicas)),
        [(Risk::NearLimit, 1), (Risk::None, 9), (Risk::None, 1)]
    );
}

#[test]
fn a_resource_without_readings_gets_no_advice() {
    let mut history = steady(14, "cpu=1", "");
    history.days.iter_mut().for_each(|it| it.cpu = None);
    assert_eq!(size(&history), ["memory=107Mi", "memory=122Mi"]);
    assert!(History::default().advise(Workload(String::new())).is_none());
}
