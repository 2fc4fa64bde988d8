//! The `cgwarden` command.

fn main() -> std::process::ExitCode {
    cgwarden::main()
}
