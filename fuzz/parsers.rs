//! The target of `cargo xtask fuzz`.

#![cfg_attr(fuzzing, no_main)]

#[cfg(fuzzing)]
libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    cgwarden::fuzz::run(input);
});

#[cfg(not(fuzzing))]
fn main() -> Result<(), &'static str> {
    Err("run this as `cargo xtask fuzz`")
}
