//! The one thread that keeps the connections to owners, so that any other can call and wait.

use std::sync::OnceLock;
use std::time::Instant;
use std::{future, io, thread};

use parking_lot::Mutex;
use tokio::runtime::{Builder, Handle};

/// It starts when it is first needed.
pub fn handle() -> io::Result<&'static Handle> {
    static HANDLE: OnceLock<Handle> = OnceLock::new();
    static STARTING: Mutex<()> = Mutex::new(());
    let _starting = STARTING.lock();
    if let Some(handle) = HANDLE.get() {
        return Ok(handle);
    }
    let runtime = Builder::new_current_thread().enable_all().build()?;
    let handle = runtime.handle().clone();
    thread::Builder::new().name("owners".into()).spawn(move || {
        // Rescues wait for it. Without the privilege they only take longer.
        _ = rustix::process::setpriority_process(Some(rustix::thread::gettid()), -20);
        runtime.block_on(future::pending::<()>());
    })?;
    Ok(HANDLE.get_or_init(|| handle))
}

/// Blocks until `call` has ended, but no longer than until `deadline`.
pub fn wait<T>(deadline: Instant, call: impl Future<Output = T>) -> io::Result<Option<T>> {
    Ok(handle()?.block_on(async { tokio::time::timeout_at(deadline.into(), call).await.ok() }))
}
