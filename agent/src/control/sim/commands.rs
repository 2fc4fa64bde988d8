//! What people do to a node, in the words of the command line.

use std::sync::Arc;

use cgwarden_common::model::{Limit, Resource, Size};

use super::kernel::Cgroup;
use super::{MIB, World, path, seconds};
use crate::config::Config;
use crate::control::{
    Action, CallerId, CgroupKey, ContainerRef, ControlError, Decision, Input, Launch, Resize, Role,
    SizeRequest,
};
use crate::policy::ledger::QueueReport;
use crate::policy::vector::Vector;

pub fn config(text: &str) -> Arc<Config> {
    Arc::new(Config::parse(text).unwrap())
}

/// As `--set` gives it.
pub fn set(amounts: &str) -> SizeRequest {
    SizeRequest { size: Size::exactly(amounts.parse().unwrap()), ..SizeRequest::default() }
}

pub fn resize(cgroup: &str, size: SizeRequest) -> Resize {
    let container = ContainerRef::Path(path(cgroup));
    Resize {
        container,
        action: Action::Change,
        size,
        if_version: None,
        wait: false,
        persist: false,
        dry_run: false,
    }
}

pub fn act(cgroup: &str, action: Action) -> Resize {
    Resize { action, ..resize(cgroup, SizeRequest::default()) }
}

pub fn launch(name: &str, size: SizeRequest) -> Launch {
    Launch {
        name: name.parse().unwrap(),
        size,
        autoscale: None,
        launcher: 1,
        wait: true,
        resume: false,
        command: Vec::new(),
        user: None,
        dry_run: false,
    }
}

impl World {
    pub fn daemon(configuration: &str) -> Self {
        Self::start(Role::Daemon, config(configuration))
    }

    /// Sends a request, and waits for nothing. There is none for a cgroup that does not exist.
    pub fn send(&mut self, resize: Resize) -> Option<CallerId> {
        let path = resize.container.cgroup(&path("/"))?;
        let (key, caller) = (self.kernel.key(&path)?, self.next_caller());
        if let Some(id) =
            self.controller.state_of(&path).and_then(|it| it.cgroup_id).filter(|id| *id != key.id)
        {
            self.step(Input::Gone(CgroupKey { path, id }));
        }
        let found = self.kernel.cgroups[&key.path].all_limits();
        self.step(Input::Resize(caller, key, found, resize));
        Some(caller)
    }

    pub fn send_launch(&mut self, launch: Launch) -> CallerId {
        let caller = self.next_caller();
        self.step(Input::Launch(caller, launch));
        caller
    }

    pub fn send_pause(&mut self, paused: bool) -> CallerId {
        let caller = self.next_caller();
        self.step(Input::Pause(caller, paused));
        caller
    }

    /// The reply that a caller has once all has ended that can.
    #[track_caller]
    pub fn reply(&mut self, caller: CallerId) -> Result<Option<Decision>, ControlError> {
        self.drain();
        self.replies.get(&caller).expect("it has been answered").clone()
    }

    #[track_caller]
    pub fn ask(&mut self, resize: Resize) -> Result<Decision, ControlError> {
        let caller = self.send(resize).expect("the cgroup exists");
        self.reply(caller).map(Option::unwrap)
    }

    #[track_caller]
    pub fn resize(&mut self, cgroup: &str, amounts: &str) -> Decision {
        self.ask(resize(cgroup, set(amounts))).unwrap()
    }

    #[track_caller]
    pub fn set_paused(&mut self, paused: bool) -> Result<(), ControlError> {
        let caller = self.send_pause(paused);
        self.reply(caller).map(drop)
    }

    /// Makes cgroups one after another, and lets the daemon see each.
    pub fn create<const N: usize>(&mut self, cgroups: [&str; N]) {
        for cgroup in cgroups {
            self.kernel.create(&path(cgroup));
            self.pass();
            self.drain();
        }
    }

    pub fn remove(&mut self, cgroup: &str) {
        self.kernel.cgroups.remove(&path(cgroup));
        self.pass();
        self.drain();
    }

    #[track_caller]
    pub fn cgroup(&mut self, cgroup: &str) -> &mut Cgroup {
        self.kernel.cgroups.get_mut(&path(cgroup)).expect("the cgroup exists")
    }

    /// Has a workload take memory, and raise an alarm if it passes its threshold.
    pub fn hold(&mut self, cgroup: &str, mib: u64) {
        self.cgroup(cgroup).need = mib * MIB;
        self.raise_alarms();
        self.drain();
    }

    /// Lets time pass, with a pass of the accounting each second.
    pub fn wait(&mut self, count: u64) {
        for _ in 0..count {
            self.advance(seconds(1), Self::drain);
            self.pass();
            self.drain();
        }
    }

    pub fn restart(&mut self) {
        self.crash();
        self.drain();
    }

    /// The kernel's memory limit, in MiB.
    pub fn memory(&self, cgroup: &str) -> Option<u64> {
        Some(self.limit(cgroup, &Resource::Memory)? / MIB)
    }

    pub fn limit(&self, cgroup: &str, resource: &Resource) -> Option<u64> {
        self.kernel.cgroups.get(&path(cgroup))?.limits.get(resource).and_then(Limit::amount)
    }

    pub fn root_queue(&self) -> QueueReport {
        self.controller.overview().queues.swap_remove(0)
    }

    /// The memory that the whole node is charged, in MiB.
    pub fn charged(&self) -> u64 {
        self.root_queue().usage.amount(&Resource::Memory) / MIB
    }

    /// The cgroups that wait, the next first.
    pub fn waiting(&self) -> Vec<String> {
        let queues = self.controller.overview().queues.into_iter();
        queues.flat_map(|queue| queue.waiting).map(|it| it.cgroup.to_string()).collect()
    }

    /// How many logged events have this in their reason.
    pub fn logged(&self, text: &str) -> usize {
        self.log.iter().filter(|event| event.reason.contains(text)).count()
    }
}
