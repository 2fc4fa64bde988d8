//! Costs that need the memory controller. A guest may be emulated, so only their ratios count.

mod drain;
mod peers;
mod programs;
mod rescue;
mod run;

/// Emulated CPUs take turns, and each counts the other's turn as its own time.
fn keep_to_one_cpu() -> impl Drop {
    struct Unplugged;

    impl Drop for Unplugged {
        fn drop(&mut self) {
            std::fs::write(SECOND_CPU, "1").unwrap();
        }
    }

    const SECOND_CPU: &str = "/sys/devices/system/cpu/cpu1/online";
    std::fs::write(SECOND_CPU, "0").unwrap();
    Unplugged
}
