//! A fake kubelet, which does as it is asked and reports it.

use std::sync::Arc;

use cgwarden_common::model::{Bytes, Limit, Nanos, OomKill, Resource, Size};
use jiff::Timestamp;

use super::{MIB, World, path};
use crate::control::Input;
use crate::identity;
use crate::policy::pod::{Annotations, Container, Pod, Pods};

pub const MEMORY: Resource = Resource::Memory;
pub const CPU: Resource = Resource::Cpu;

/// A node with one pod, of the Deployment `web`.
pub struct Node {
    pub world: World,
    pub pod: Pod,
    pub namespace: Annotations,
    class: &'static str,
    runs: u8,
    /// Whether the kubelet keeps the pod's own limit in line.
    pub follows_pod: bool,
}

pub fn size(requests: &str, limits: &str) -> Size {
    Size { requests: requests.parse().unwrap(), limits: limits.parse().unwrap() }
}

pub fn annotations(all: &[(&str, &str)]) -> Annotations {
    all.iter().map(|&(key, value)| (key.into(), value.into())).collect()
}

impl Node {
    pub fn with(class: &'static str, size: Size, more: &[(&str, &str)]) -> Self {
        let mut world = World::daemon("kubernetes.control = true\nnode.reserve = '64Mi'");
        world.kernel.has_rates = true;
        world.kernel.create(&path("/kubepods")).set_limit(&MEMORY, Limit::At(2_148 * MIB));
        let pod = Pod {
            namespace: "shop".into(),
            workload: Some("deployment/web".into()),
            is_ready: true,
            annotations: annotations(&[&[("autoscale-max", "memory=1Gi")], more].concat()),
            containers: vec![Container { name: "app".into(), size, ..Container::default() }],
            ..Pod::default()
        };
        let mut node =
            Self { world, pod, namespace: Annotations::new(), class, runs: 0, follows_pod: true };
        node.new_pod();
        node
    }

    pub fn burstable(more: &[(&str, &str)]) -> Self {
        Self::with("/burstable", size("cpu=10m,memory=32Mi", "cpu=100m,memory=128Mi"), more)
    }

    pub fn new_pod(&mut self) {
        self.pod.uid = format!("{:08}-3f4d-4c2a-9e8b-1a2b3c4d5e6f", self.runs);
        let limit = self.pod.containers[0].size.limits.get(&MEMORY).unwrap();
        let own = path(&self.pod_cgroup());
        self.world.kernel.create(&own).set_limit(&MEMORY, limit);
        self.wait(1);
    }

    pub fn pod_cgroup(&self) -> String {
        format!("/kubepods{}/pod{}", self.class, self.pod.uid)
    }

    pub fn app(&self) -> String {
        format!("{}/{:064}", self.pod_cgroup(), self.runs)
    }

    /// Makes its cgroup, as the runtime does.
    pub fn start(&mut self) {
        self.runs += 1;
        // Only a status that is halfway through a resize has a request above its limit.
        let Size { requests, limits } = &mut self.pod.containers[0].size;
        let raised = |(of, it): (Resource, Limit<u64>)| {
            let request = Limit::At(requests.get(&of).unwrap_or(0));
            (of, it.max(request))
        };
        *limits = limits.iter().map(raised).collect();
        let (app, Size { requests, limits }) =
            (path(&self.app()), self.pod.containers[0].size.clone());
        let limit = Bytes(limits.get(&MEMORY).and_then(Limit::amount).unwrap());
        let cgroup = self.world.kernel.create(&app);
        (cgroup.identity, cgroup.requests, cgroup.limits) =
            (identity::of(&app).map(Arc::new), requests, limits);
        self.world.step(Input::Started(app, limit));
        self.world.drain();
    }

    pub fn report_start(&mut self) {
        let (id, app) = (format!("{:064}", self.runs), &mut self.pod.containers[0]);
        (app.running_id, app.ids) = (Some(id.clone()), vec![id]);
        self.wait(1);
    }

    pub fn running(mut self) -> Self {
        self.start();
        self.report_start();
        self
    }

    pub fn end(&mut self) {
        self.pod.containers[0].running_id = None;
        self.world.remove(&self.app());
        self.wait(1);
    }

    pub fn report(&mut self) {
        self.send_report();
        self.world.drain();
    }

    pub fn send_report(&mut self) {
        if let Some(cgroup) = self.world.kernel.cgroups.get(&path(&self.app())) {
            let size = Size { requests: cgroup.requests.clone(), limits: cgroup.limits.clone() };
            if std::mem::replace(&mut self.pod.containers[0].size, size.clone()) != size
                && self.follows_pod
            {
                self.world
                    .cgroup(&self.pod_cgroup())
                    .set_limit(&MEMORY, size.limits.get(&MEMORY).unwrap());
            }
        }
        self.world.step(Input::Pods(Arc::new(Pods {
            by_uid: [(self.pod.uid.clone(), self.pod.clone().into())].into(),
            is_listed: true,
            allocatable: "cpu=4,memory=2Gi".parse().unwrap(),
            namespaces: Some([("shop".into(), self.namespace.clone())].into()),
            ..Pods::default()
        })));
    }

    pub fn wait(&mut self, seconds: u64) {
        for _ in 0..seconds {
            self.report();
            self.world.wait(1);
        }
    }

    /// Takes memory up to each brake, and stops at one that does not move or at its limit.
    pub fn burst(&mut self, mib: u64) {
        for _ in 0..100 {
            let (brake, limit) = (self.brake(), self.world.memory(&self.app()).unwrap());
            self.world.hold(&self.app(), mib.min(brake.unwrap_or(limit)));
            self.world.advance(Nanos(1_000_000), World::drain);
            self.report();
            if self.brake() == brake || self.world.cgroup(&self.app()).need == mib * MIB {
                return;
            }
        }
        panic!("its brake never comes to rest, after {:?}", self.world.log.last());
    }

    pub fn brake(&mut self) -> Option<u64> {
        self.world.cgroup(&self.app()).brake.map(|it| it.0 / MIB)
    }

    /// In the API, in MiB.
    pub fn request_and_limit(&self) -> (u64, u64) {
        let Size { requests, limits } = &self.pod.containers[0].size;
        let limit = limits.get(&MEMORY).and_then(Limit::amount);
        (requests.get(&MEMORY).unwrap() / MIB, limit.unwrap() / MIB)
    }

    pub fn kill(&mut self, pid: u32) {
        let limit = Some(Bytes(self.world.memory(&self.pod_cgroup()).unwrap() * MIB));
        let (cgroup, limiting_cgroup) = (path(&self.app()), Some(path(&self.pod_cgroup())));
        let kill = OomKill {
            at: Timestamp::UNIX_EPOCH,
            cgroup,
            pid,
            command: "app".into(),
            limiting_cgroup,
            limit,
            trigger: None,
            memory: None,
            growth: None,
        };
        self.world.step(Input::OomKill(kill));
    }
}
