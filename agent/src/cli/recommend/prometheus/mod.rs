//! Each workload's history from Prometheus, with its replicas on all nodes joined.
//!
//! The days come from the hourly rules in `deploy/prometheus/rules.yml`, and the time since they last ran
//! from the agents' own series.

mod client;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use cgwarden_common::model::{Limit, Nanos, Printable, Resource, Size};
use jiff::Timestamp;

use self::client::{Client, Series};
use crate::cli::{output, values};
use crate::policy::advice::{DAY_SECONDS, DAYS, Day, History};
use crate::policy::workload::Workload;

const A_DAY: i64 = DAY_SECONDS as i64;

/// For an amount in Prometheus's units, and what is taken from it.
type Metric = (&'static str, fn(u64) -> Day);

const PEAKS: [Metric; 5] = [
    ("memory_need_bytes", |it| Day { need: Some(it), ..Day::NONE }),
    ("memory_reach_bytes", |it| Day { reach: Some(it), ..Day::NONE }),
    ("memory_cut_off_bytes", |it| Day { memory_cut_off: Some(it), ..Day::NONE }),
    ("cpu_peak_cores", |it| Day { cpu_peak: Some(it), ..Day::NONE }),
    ("cpu_cut_off_cores", |it| Day { cpu_cut_off: Some(it), ..Day::NONE }),
];

#[derive(clap::Args)]
pub struct Prometheus {
    /// Read the whole fleet's history from this Prometheus, in place of the recording
    #[arg(long = "prometheus", value_name = "URL")]
    url: Option<String>,
    /// Send it the bearer token in this file
    #[arg(long, value_name = "FILE", requires = "url")]
    token_file: Option<PathBuf>,
    /// Trust the certificates in this file, in PEM
    #[arg(long, value_name = "FILE", requires = "url")]
    ca_file: Option<PathBuf>,
    /// How long it has for each answer
    #[arg(long, value_name = "TIME", default_value = "1m", requires = "url", value_parser = values::duration)]
    timeout: Duration,
}

struct Fleet {
    client: Client,
    now: i64,
    histories: BTreeMap<Workload, History>,
}

impl Prometheus {
    /// None if no URL was given.
    pub async fn histories(&self) -> Result<Option<BTreeMap<Workload, History>>> {
        let Some(url) = self.url.as_deref().map(str::trim) else { return Ok(None) };
        let read = async {
            let client =
                Client::new(url, self.token_file.as_deref(), self.ca_file.as_ref(), self.timeout)
                    .await?;
            Fleet { client, now: Timestamp::now().as_second(), histories: BTreeMap::new() }
                .read()
                .await
        };
        read.await.map(Some).context("cannot read from Prometheus")
    }
}

/// In bytes, millicores or as a count.
fn amount(name: &str, value: f64) -> u64 {
    (value * if name.ends_with("_cores") { 1e3 } else { 1.0 }).round() as u64
}

impl Fleet {
    async fn read(mut self) -> Result<BTreeMap<Workload, History>> {
        let hours =
            |it| Day { observed: Nanos(3_600_000_000_000_u64.saturating_mul(it)), ..Day::NONE };
        self.add_days("count_over_time(workload:cgwarden_cpu_cores:p90_1h[1d])", ("", hours))
            .await?;
        let has_rules = !self.histories.is_empty();
        for metric @ (name, _) in PEAKS {
            self.add_days(&format!("max_over_time(workload:cgwarden_{name}:max1h[1d])"), metric)
                .await?;
            self.add_latest(&format!("max_over_time(cgwarden_workload_{name}[2h])"), metric)
                .await?;
        }
        let kills: Metric = ("", |it| Day { kills: it, ..Day::NONE });
        self.add_days("max_over_time(workload:cgwarden_oom_kills:max1h[1d])", kills).await?;
        self.add_latest("max_over_time(cgwarden_workload_oom_kills[2h]) unless on (workload) count_over_time(workload:cgwarden_oom_kills:max1h[1d])", kills).await?;
        // Most of a day's busiest tenth lies in a fifth of its hours.
        let rate: Metric = ("cpu_cores", |it| Day { cpu: Some(it), ..Day::NONE });
        self.add_days("quantile_over_time(0.8, workload:cgwarden_cpu_cores:p90_1h[1d])", rate)
            .await?;
        self.add_latest("quantile_over_time(0.9, cgwarden_workload_cpu_cores[2h]) unless on (workload) count_over_time(workload:cgwarden_cpu_cores:p90_1h[1d])", rate).await?;
        ensure!(
            !self.histories.is_empty(),
            "it has no series cgwarden_workload_memory_need_bytes. Have it scrape agents that record, and wait a minute"
        );
        self.add_sizes().await?;
        self.add_hpas().await?;

        if !has_rules {
            output::warn(
                "Prometheus has nothing from cgwarden's recording rules yet, so only the last two hours count",
            );
        }
        let doubt = self.client.warnings.first().map(|it| Printable::from(&**it).to_string());
        if let Some(doubt) = &doubt {
            output::warn(format_args!(
                "Prometheus's answer may be partial, so no cut is advised: {doubt}"
            ));
        }
        for history in self.histories.values_mut() {
            history.doubt.clone_from(&doubt);
            // One rule may have failed where the others have not.
            let lacks_memory = |it: &Day| it.observed > Nanos(0) && it.need.is_none();
            if history.days.iter().any(lacks_memory)
                && history.days.iter().any(|it| it.need.is_some())
            {
                history.doubt.get_or_insert_with(|| "some days have no reading of memory".into());
            }
        }
        Ok(self.histories)
    }

    fn add(&mut self, found: Vec<Series>, (name, day): Metric) {
        for series in found {
            let Some(workload) = series.metric.get("workload") else { continue };
            for (at, value) in series.samples().filter(|(_, it)| it.is_finite()) {
                let age = ((self.now as f64 - at) / A_DAY as f64).round() as usize;
                let history = self.histories.entry(Workload(workload.clone())).or_default();
                if let Some(known) = history.days.get_mut(age) {
                    known.absorb(&day(amount(name, value)));
                }
            }
        }
    }

    async fn add_days(&mut self, query: &str, metric: Metric) -> Result<()> {
        let [start, end, step] =
            [self.now - (DAYS as i64 - 1) * A_DAY, self.now, A_DAY].map(|it| it.to_string());
        let query = format!("max by (workload) ({query})");
        let parameters = [("query", &*query), ("start", &start), ("end", &end), ("step", &step)];
        let found = self.client.ask("query_range", &parameters).await?;
        self.add(found, metric);
        Ok(())
    }

    async fn add_latest(&mut self, query: &str, metric: Metric) -> Result<()> {
        let found = self.ask(&format!("max by (workload) ({query})")).await?;
        self.add(found, metric);
        Ok(())
    }

    async fn ask(&mut self, query: &str) -> Result<Vec<Series>> {
        self.client.ask("query", &[("query", query), ("time", &self.now.to_string())]).await
    }

    /// Gives `each` the value that `query` has for each workload that is known.
    async fn for_each(&mut self, query: &str, each: impl Fn(&mut History, f64)) -> Result<()> {
        for series in self.ask(query).await? {
            let history = series
                .metric
                .get("workload")
                .and_then(|it| self.histories.get_mut(&Workload(it.clone())));
            if let Some((history, (_, value))) = history.zip(series.samples().next()) {
                each(history, value);
            }
        }
        Ok(())
    }

    async fn add_sizes(&mut self) -> Result<()> {
        self.for_each("sum by (workload) (cgwarden_workload_replicas)", |it, count| {
            it.replicas = count as u64
        })
        .await?;
        let since_start = "max by (workload) (cgwarden_workload_memory_since_start_bytes)";
        self.for_each(since_start, |it, bytes| it.since_start = Some(bytes as u64)).await?;
        for (of, unit) in [(Resource::Cpu, "cores"), (Resource::Memory, "bytes")] {
            for bound in ["request", "limit"] {
                let name = format!("{of}_{bound}_{unit}");
                let query = format!(
                    "max by (workload) (cgwarden_workload_{name}) \
                     or max by (workload) (last_over_time(workload:cgwarden_{name}:last[{DAYS}d]))"
                );
                let set = |it: &mut History, value: f64| {
                    let (mut size, amount) = (Size::default(), amount(&name, value));
                    match bound {
                        "request" => size.requests = [(of.clone(), amount)].into_iter().collect(),
                        _ => {
                            size.limits = [(
                                of.clone(),
                                if value.is_finite() {
                                    Limit::At(amount)
                                } else {
                                    Limit::Unlimited
                                },
                            )]
                            .into_iter()
                            .collect()
                        }
                    }
                    it.current = it.current.with(&size);
                };
                self.for_each(&query, set).await?;
            }
        }
        Ok(())
    }

    /// They come from kube-state-metrics, where that is scraped too.
    async fn add_hpas(&mut self) -> Result<()> {
        let query = r#"max by (namespace, horizontalpodautoscaler, metric_name)
            (kube_horizontalpodautoscaler_spec_target_metric{metric_target_type="utilization"})
            * on (namespace, horizontalpodautoscaler) group_left (scaletargetref_name)
            max by (namespace, horizontalpodautoscaler, scaletargetref_name) (kube_horizontalpodautoscaler_info)"#;
        let mut by_target = BTreeMap::<_, Vec<_>>::new();
        for Series { mut metric, .. } in self.ask(query).await? {
            let [namespace, target, name, of] =
                ["namespace", "scaletargetref_name", "horizontalpodautoscaler", "metric_name"]
                    .map(|it| metric.remove(it).unwrap_or_default());
            by_target
                .entry((namespace, target))
                .or_default()
                .extend(of.parse().ok().map(|of| (of, name)));
        }
        let is_known = !by_target.is_empty() || !self.ask("count(kube_pod_info)").await?.is_empty();
        for (workload, history) in &mut self.histories {
            history.hpas = workload.as_pod().map(|pod| match is_known {
                true => Ok(by_target
                    .get(&(pod.namespace.into(), pod.name.into()))
                    .cloned()
                    .unwrap_or_default()),
                false => Err("Prometheus has no series of kube-state-metrics".into()),
            });
        }
        Ok(())
    }
}
