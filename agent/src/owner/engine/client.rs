//! Talking to Docker or Podman through Docker's API, which both serve.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use bollard::errors::Error;
use bollard::{API_DEFAULT_VERSION, Docker};
use cgwarden_common::model::{EngineNames, Printable, Runtime};
use parking_lot::Mutex;

use crate::config::Config;
use crate::policy::Refusal;

/// Each caller sets a deadline of its own.
const NO_TIMEOUT_SECONDS: u64 = 3600;

/// How much of what an engine has said goes into a message.
const QUOTED_CHARS: usize = 300;

#[derive(Clone)]
pub struct EngineClient {
    pub engine: Runtime,
    /// The socket that was last used, with the client that has agreed on a version there.
    agreed: Arc<Mutex<Option<(PathBuf, Docker)>>>,
}

impl EngineClient {
    pub fn new(engine: Runtime) -> Self {
        Self { engine, agreed: Arc::default() }
    }

    pub fn title(&self) -> &'static str {
        if self.engine == Runtime::Podman { "Podman" } else { "Docker" }
    }

    pub async fn connect(&self, config: &Config) -> Result<Docker, Error> {
        let socket = config.engines.socket(self.engine);
        if let Some((_, client)) = self.agreed.lock().clone().filter(|(it, _)| it == socket) {
            return Ok(client);
        }
        let client = Docker::connect_with_unix(
            &socket.to_string_lossy(),
            NO_TIMEOUT_SECONDS,
            API_DEFAULT_VERSION,
        )?;
        let client = client.negotiate_version().await?;
        *self.agreed.lock() = Some((socket.to_owned(), client.clone()));
        Ok(client)
    }

    /// The running containers, by id.
    pub async fn list(&self, config: &Config) -> Result<Vec<(String, EngineNames)>, Error> {
        let all = self.connect(config).await?.list_containers(None).await?;
        let each = all.into_iter().filter_map(|it| {
            // A legacy link adds a name below that of another container.
            let name = it.names?.into_iter().min_by_key(|it| it.matches('/').count())?;
            Some((it.id?, names(&name, it.image, it.labels.unwrap_or_default())))
        });
        Ok(each.collect())
    }

    /// Says what went wrong, and how to mend it. Without an `error`, the engine was silent.
    pub fn explain(&self, config: &Config, error: Option<Error>) -> Refusal {
        // It may come back as another version.
        *self.agreed.lock() = None;
        let (title, table) = (self.title(), self.title().to_lowercase());
        let socket = config.engines.socket(self.engine).display();
        let quote = |text: &str| {
            let text = String::from_iter(text.trim().chars().take(QUOTED_CHARS));
            Printable::from(&*text).to_string()
        };
        Refusal::Engine(match error {
            None => {
                format!("{title} did not answer in time at {socket}. See whether `{table} ps` does")
            }
            Some(Error::DockerResponseServerError { status_code: 404, .. }) => format!(
                "the {title} at {socket} does not know it. If it is another's, such as a rootless \
                 one's, name that one's socket as {table}.socket"
            ),
            Some(Error::DockerResponseServerError { message, .. }) => {
                format!("{title} turned the request down: {}", quote(&message))
            }
            Some(
                error @ (Error::JsonDataError { .. }
                | Error::JsonSerdeError { .. }
                | Error::APIVersionParseError {}),
            ) => {
                format!(
                    "{title}'s answer at {socket} makes no sense: {}",
                    quote(&error.to_string())
                )
            }
            Some(error) => format!(
                "{title} cannot be reached at {socket}: {}. Start {table}.socket, or name another \
                 socket as {table}.socket in the configuration",
                quote(&anyhow::Error::new(error).root_cause().to_string())
            ),
        })
    }
}

pub fn names(name: &str, image: Option<String>, labels: HashMap<String, String>) -> EngineNames {
    let compose = |key: &str| labels.get(&format!("com.docker.compose.{key}")).cloned();
    EngineNames {
        container_name: name.trim_start_matches('/').to_owned(),
        image,
        compose_project: compose("project"),
        compose_service: compose("service"),
        labels: labels.into_iter().collect(),
    }
}
