//! A bounded set of threads for work that may block.

use std::io;
use std::sync::Arc;

use rustix::process::setpriority_process;
use rustix::thread::gettid;
use tokio::runtime::{Builder, Runtime};

use crate::control::Input;
use crate::runtime::health::Health;
use crate::runtime::mailbox::Mailer;

/// Each container takes one at most, but a pod's for seconds, so there are more than a node has pods.
/// They are started as needed, and work that finds all busy waits in order.
const THREADS: usize = 512;

/// The nice value of all that a rescue waits for, which must not queue behind the very workload that
/// needs it. Setting it takes a privilege.
pub const URGENT: i32 = -20;

pub fn set_priority(nice: i32) {
    _ = setpriority_process(Some(gettid()), nice);
}

pub struct Pool {
    runtime: Option<Runtime>,
    mailer: Mailer,
    health: Arc<Health>,
}

impl Pool {
    pub fn new(name: &str, nice: i32, mailer: Mailer, health: Arc<Health>) -> io::Result<Self> {
        let mut builder = Builder::new_current_thread();
        builder
            .thread_name(name)
            .max_blocking_threads(THREADS)
            .on_thread_start(move || set_priority(nice));
        Ok(Self { runtime: Some(builder.build()?), mailer, health })
    }

    /// Runs `work`, and gives its result to the controller.
    pub fn run(&self, work: impl FnOnce() -> Input + Send + 'static) {
        let (mailer, health) = (self.mailer.clone(), Arc::clone(&self.health));
        if let Some(runtime) = &self.runtime {
            runtime.spawn_blocking(move || mailer.input(health.vital(work)));
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        // A write that is stuck in the kernel must not hold up whoever drops this.
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}
