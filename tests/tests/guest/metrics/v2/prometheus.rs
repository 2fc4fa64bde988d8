//! Debian's Prometheus, with the alert rules and the dashboard of `deploy`.

use std::fs;
use std::time::Duration;

use cgwarden_tests::{
    Cgroup, Daemon, Metrics, PORT, Process, cgwarden, command, eventually, fetch, poll_for, run,
};
use serde_json::Value;

const ALERTS: &str = include_str!("../../../../../deploy/prometheus/alerts.yml");
const RULES: &str = include_str!("../../../../../deploy/prometheus/rules.yml");
const DASHBOARD: &str = include_str!("../../../../../deploy/grafana/dashboard.json");
const MANUAL: &str = include_str!("../../../../../docs/metrics.md");

const ADDRESS: &str = "127.0.0.1:9090";

fn start_prometheus() -> Process {
    let config = format!(
        "global: {{ scrape_interval: 2s, evaluation_interval: 2s }}\n\
         rule_files: [alerts.yml, rules.yml]\n\
         scrape_configs: [{{ job_name: cgwarden, static_configs: [{{ targets: ['{PORT}'] }}] }}]"
    );
    fs::write("/tmp/prometheus.yml", config).unwrap();
    fs::write("/tmp/alerts.yml", ALERTS).unwrap();
    fs::write("/tmp/rules.yml", RULES.replace("interval: 1h", "interval: 2s")).unwrap();
    Process::spawn(command(&format!(
        "prometheus --config.file /tmp/prometheus.yml --storage.tsdb.path /data/tsdb \
         --web.listen-address {ADDRESS}"
    )))
}

fn has_data(query: &str) -> bool {
    let escaped: String = query.bytes().map(|byte| format!("%{byte:02x}")).collect();
    let Some((status, body)) = fetch(ADDRESS, &format!("/api/v1/query?query={escaped}")) else {
        return false;
    };
    assert_ne!(status, 400, "{query}: {body}");
    let answer: Value = serde_json::from_str(&body).unwrap_or_default();
    answer["data"]["result"].as_array().into_iter().flatten().any(|it| it["value"][1] != "NaN")
}

/// Those of the panels and of the variables, with the variables as they are when it is opened.
fn dashboard_queries() -> Vec<String> {
    let dashboard: Value = serde_json::from_str(DASHBOARD).unwrap();
    let items = |list: &Value| list.as_array().cloned().unwrap_or_default();
    let targets = items(&dashboard["panels"]).into_iter().flat_map(|it| items(&it["targets"]));
    let of_panels = targets.map(|target| target["expr"].as_str().unwrap().to_owned());
    let of_variables = items(&dashboard["templating"]["list"]).into_iter().filter_map(|it| {
        let arguments = it["query"].as_str()?.strip_prefix("label_values(")?.strip_suffix(')')?;
        let (series, label) = arguments.rsplit_once(", ")?;
        Some(format!("count by ({label}) ({series})"))
    });
    let fill = |query: String| {
        query
            .replace("$instance", ".*")
            .replace("$role", "container|unit|yarn|run")
            .replace("$__rate_interval", "1m")
    };
    of_panels.chain(of_variables).map(fill).collect()
}

fn names_in(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|c: char| !"_:".contains(c) && !c.is_ascii_alphanumeric());
    words.filter(|word| word.starts_with("cgwarden_") && !word.ends_with('_'))
}

#[test]
fn it_scrapes_the_daemon_fills_the_dashboard_and_raises_an_alert() {
    let mut prometheus = start_prometheus();
    let _daemon = Daemon::start("metrics.cadvisor = true\naccounting.detail_interval = '1s'");
    let _odd = Cgroup::create(r#"/"odd" \name} é"#);
    let _busy =
        Process::start("cgwarden run --name busy --set cpu=50m,memory=32Mi -- workload spin");
    cgwarden("run --name leak --set memory=16Mi -- workload hog").exits(137);

    prometheus.wait_until("it has scraped", |_| has_data("up == 1"));
    let has_a_minute = || has_data("cgwarden_workload_oom_kills").then_some(());
    poll_for(Duration::from_secs(150), Duration::from_secs(1), has_a_minute).unwrap();
    let queries = dashboard_queries();
    assert!(queries.len() > 20, "{queries:#?}");
    for query in queries {
        eventually(&format!("{query} has data"), || has_data(&query));
    }
    eventually("the kill raises its alert", || {
        has_data(r#"ALERTS{alertname="CgwardenOOMKill", alertstate="firing", name="leak"}"#)
    });
    assert!(has_data(r#"cgwarden_memory_usage_bytes{cgroup=`/"odd" \name} é`}"#));
    assert!(!has_data(r#"{__name__=~"up|scrape_samples_scraped"} == 0"#));

    let advice = cgwarden(&format!("recommend --prometheus http://{ADDRESS} --json leak busy"));
    let advice = advice.succeeds();
    let risks = Vec::from_iter(advice.json().iter().map(|it| it["risk"].clone()));
    assert_eq!(risks, ["killed", "throttled"], "{advice}");

    let Metrics(text) = Metrics::scrape();
    fs::write("/tmp/metrics", &text).unwrap();
    run("sh -c 'promtool check metrics </tmp/metrics'").succeeds();

    let served = text.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next());
    let served: Vec<_> = served.collect();
    for name in names_in(ALERTS).chain(names_in(RULES)).chain(names_in(MANUAL)) {
        assert!(served.contains(&name), "{name} is not served");
    }
    for name in served {
        assert!(MANUAL.contains(&format!("`{name}`")), "{name} is not in the manual");
    }
}
