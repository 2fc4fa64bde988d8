//! Asks Prometheus one question. An answer that is late, refused or not whole is an error that says so.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use axum::http::{Request, StatusCode, Uri};
use cgwarden_common::model::Printable;
use http_body_util::{BodyExt, Limited};
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde::Deserialize;
use serde_json::json;
use tokio::time::timeout;

use crate::words::root_cause;

const MAX_ANSWER_BYTES: usize = 64 << 20;

/// The library that talks to the API server serves as well here: it takes a base URL, a token and a CA.
pub struct Client {
    http: kube::Client,
    timeout: Duration,
    /// What the answers so far have said of being partial.
    pub warnings: Vec<String>,
}

#[derive(Deserialize)]
pub struct Series {
    pub metric: BTreeMap<String, String>,
    #[serde(default)]
    values: Vec<(f64, String)>,
    value: Option<(f64, String)>,
}

#[derive(Deserialize)]
struct Answer {
    data: Option<Data>,
    error: Option<String>,
    #[serde(default)]
    warnings: Vec<String>,
    /// VictoriaMetrics says it so.
    #[serde(default, rename = "isPartial")]
    is_partial: bool,
}

#[derive(Deserialize)]
struct Data {
    result: Vec<Series>,
}

impl Series {
    /// Each time with its value, unless that is no amount.
    pub fn samples(&self) -> impl Iterator<Item = (f64, f64)> {
        let parsed = self
            .values
            .iter()
            .chain(&self.value)
            .filter_map(|(at, value)| Some((*at, value.parse().ok()?)));
        parsed.filter(|(_, value): &(_, f64)| *value >= 0.0)
    }
}

impl Client {
    pub async fn new(
        url: &str,
        token: Option<&Path>,
        ca: Option<&PathBuf>,
        timeout: Duration,
    ) -> Result<Self> {
        let parsed =
            url.parse::<Uri>().ok().filter(|it| matches!(it.scheme_str(), Some("http" | "https")));
        let parsed = parsed.context("write its URL as in http://prometheus:9090")?;
        ensure!(
            !parsed.authority().is_some_and(|it| it.as_str().contains('@')),
            "a URL takes no password. Use --token-file"
        );
        let read = |path: &Path| {
            crate::config::read_text(path)
                .with_context(|| format!("cannot read {}", path.display()))
        };
        let token = token
            .map(read)
            .transpose()?
            .map(|it| it.trim_start_matches('\u{feff}').trim().to_owned());
        if let Some(path) = ca {
            ensure!(
                read(path)?.contains("BEGIN CERTIFICATE"),
                "{} has no certificate in PEM",
                path.display()
            );
        }
        let config: Kubeconfig = serde_json::from_value(json!({
            "clusters": [{ "name": "it", "cluster": { "server": url, "certificate-authority": ca } }],
            "users": [{ "name": "it", "user": { "token": token } }],
            "contexts": [{ "name": "it", "context": { "cluster": "it", "user": "it" } }],
            "current-context": "it",
        }))?;
        let mut config =
            kube::Config::from_custom_kubeconfig(config, &KubeConfigOptions::default()).await?;
        (config.proxy_url, config.default_retry) = (None, false);
        if parsed.scheme_str() == Some("http") {
            // Or a system without certificates would be an error.
            config.root_cert = Some(Vec::new());
        }
        Ok(Self { http: config.try_into()?, timeout, warnings: Vec::new() })
    }

    /// `route` is `query` or `query_range`.
    pub async fn ask(&mut self, route: &str, parameters: &[(&str, &str)]) -> Result<Vec<Series>> {
        let request =
            Request::get(format!("/api/v1/{route}?{}", serde_html_form::to_string(parameters)?));
        let exchange = async {
            let response = self.http.send(request.body(Vec::new().into())?).await;
            let (head, body) = response
                .map_err(|error| anyhow!("it cannot be reached: {}", root_cause(&error)))?
                .into_parts();
            let body = Limited::new(body, MAX_ANSWER_BYTES).collect().await;
            anyhow::Ok((
                head.status,
                body.map_err(|error| {
                    anyhow!("its answer did not come whole: {}", root_cause(&*error))
                })?
                .to_bytes(),
            ))
        };
        let late = |_| {
            anyhow!(
                "it has not answered within {}. Allow more with --timeout",
                humantime::format_duration(self.timeout)
            )
        };
        let (status, body) = timeout(self.timeout, exchange).await.map_err(late)??;
        match (status, serde_json::from_slice(&body)) {
            (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN, _) => {
                bail!("it refused with {status}. Check --token-file")
            }
            (_, Ok(Answer { error: Some(error), .. })) => {
                bail!("it refused with {status}: {}", Printable::from(&*error))
            }
            (StatusCode::OK, Ok(Answer { data: Some(data), warnings, is_partial, .. })) => {
                self.warnings.extend(
                    warnings.into_iter().chain(is_partial.then(|| "its answer is partial".into())),
                );
                Ok(data.result)
            }
            (StatusCode::OK, _) => bail!("its answer is not that of a query. Check the URL"),
            _ => bail!("it answered {status}. Check the URL"),
        }
    }
}
