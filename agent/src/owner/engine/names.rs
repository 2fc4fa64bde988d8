//! Learning what Docker and Podman call their containers. Nothing ever waits for that.
//!
//! An engine is left alone until a container of its is seen, since a call would start it.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::{Arc, Once};
use std::time::Duration;

use bollard::errors::Error;
use bollard::models::EventMessage;
use bollard::query_parameters::EventsOptions;
use cgwarden_common::model::{EngineNames, Runtime};
use futures_util::StreamExt;
use jiff::Timestamp;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::client::{EngineClient, names};
use super::{CALL_TIMEOUT, ENGINES};
use crate::config::Config;
use crate::owner::reactor;
use crate::policy::engine::EngineContainers;

/// A container's names outlast it by this long, and events this old are asked for again.
const KEPT_FOR: Duration = Duration::from_secs(60);

/// How often an engine is asked at most, while it fails or one of its containers stays unknown.
const ASK_INTERVAL: Duration = Duration::from_secs(5);

/// The names of the engines' containers. Its clones share them.
#[derive(Clone)]
pub struct EngineDirectory {
    followers: [Arc<Follower>; 2],
    known: watch::Receiver<Arc<EngineContainers>>,
}

struct Follower {
    client: EngineClient,
    config: watch::Receiver<Arc<Config>>,
    known: watch::Sender<Arc<EngineContainers>>,
    wanted: Notify,
    start: Once,
}

/// Each container of one engine, with when it was found not to run.
type Seen = BTreeMap<String, Option<Instant>>;

impl std::fmt::Debug for EngineDirectory {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.known.borrow().fmt(f)
    }
}

impl EngineDirectory {
    pub fn new(config: &watch::Receiver<Arc<Config>>) -> Self {
        let (sender, known) = watch::channel(Arc::default());
        let followers = ENGINES.map(|engine| {
            let client = EngineClient::new(engine);
            let config = config.clone();
            let known = sender.clone();
            Arc::new(Follower { client, config, known, wanted: Notify::new(), start: Once::new() })
        });
        Self { followers, known }
    }

    pub fn known(&self) -> watch::Receiver<Arc<EngineContainers>> {
        self.known.clone()
    }

    /// Says that a container of this engine lacks its names.
    pub fn want(&self, engine: Runtime) {
        for follower in self.followers.iter().filter(|it| it.client.engine == engine) {
            follower.start.call_once(|| match reactor::handle() {
                Ok(reactor) => drop(reactor.spawn(Arc::clone(follower).run())),
                Err(error) => tracing::warn!("containers keep their ids for names: {error}"),
            });
            follower.wanted.notify_one();
        }
    }
}

impl Follower {
    async fn run(self: Arc<Self>) {
        let (mut seen, mut last_trouble) = (Seen::new(), None);
        loop {
            self.wanted.notified().await;
            let config = self.config.borrow().clone();
            let outcome = self.follow(&config, &mut seen).await;
            let trouble = outcome.err().map(|error| self.client.explain(&config, error));
            if let Some(trouble) = trouble.as_ref().filter(|_| trouble != last_trouble) {
                tracing::info!("new containers keep their ids for names: {trouble}");
            }
            last_trouble = trouble;
            sleep(ASK_INTERVAL).await;
            // One that has stopped meanwhile is not to be started again.
            _ = timeout(Duration::ZERO, self.wanted.notified()).await;
        }
    }

    /// Goes on until the engine stops. An error without a cause is its silence.
    async fn follow(&self, config: &Config, seen: &mut Seen) -> Result<(), Option<Error>> {
        let since =
            Some((Timestamp::now().as_second() - KEPT_FOR.as_secs().cast_signed()).to_string());
        let filters = Some([("type".to_owned(), vec!["container".to_owned()])].into());
        self.list(config, seen).await?;
        let client = self.client.connect(config).await?;
        let mut events = pin!(client.events(Some(EventsOptions { since, until: None, filters })));
        let mut listed_at = Instant::now();
        loop {
            let is_wanted = async {
                sleep_until(listed_at + ASK_INTERVAL).await;
                self.wanted.notified().await;
            };
            tokio::select! {
                event = events.next() => match event {
                    Some(event) => _ = self.absorb(event?, seen),
                    None => return Ok(()),
                },
                () = is_wanted => {
                    if self.config.borrow().engines != config.engines {
                        return Ok(());
                    }
                    self.list(config, seen).await?;
                    listed_at = Instant::now();
                }
            }
        }
    }

    async fn list(&self, config: &Config, seen: &mut Seen) -> Result<(), Option<Error>> {
        let running = timeout(CALL_TIMEOUT, self.client.list(config)).await.map_err(|_| None)??;
        seen.values_mut().for_each(|ended| _ = ended.get_or_insert_with(Instant::now));
        seen.extend(running.iter().map(|(id, _)| (id.clone(), None)));
        self.publish(running, seen);
        Ok(())
    }

    fn absorb(&self, event: EventMessage, seen: &mut Seen) -> Option<()> {
        let (action, actor) = (event.action?, event.actor?);
        let (id, mut labels) = (actor.id?, actor.attributes?);
        let ended = match &*action {
            "start" => None,
            "create" | "die" | "died" => Some(Instant::now()),
            "rename" => *seen.get(&id)?,
            _ => return None,
        };
        seen.insert(id.clone(), ended);
        let [name, image, ..] = ["name", "image", "oldName", "podId"].map(|it| labels.remove(it));
        let named =
            name.filter(|_| !action.starts_with("die")).map(|it| (id, names(&it, image, labels)));
        self.publish(Vec::from_iter(named), seen);
        Some(())
    }

    fn publish(&self, named: Vec<(String, EngineNames)>, seen: &mut Seen) {
        let is_over = |_: &String, ended: &mut Option<Instant>| {
            ended.is_some_and(|at| at.elapsed() > KEPT_FOR)
        };
        let over = Vec::from_iter(seen.extract_if(.., is_over));
        self.known.send_if_modified(|known| {
            let mut new = EngineContainers::clone(known);
            over.iter().for_each(|(id, _)| drop(new.by_id.remove(id)));
            new.by_id.extend(named.into_iter().map(|(id, names)| (id, Arc::new(names))));
            *std::mem::replace(known, Arc::new(new)) != **known
        });
    }
}
