//! The rules in `deploy/prometheus`, and the advice that rests on them.

mod advice;
pub mod server;

use cgwarden_tests::run;

const DEPLOY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/prometheus");

#[test]
fn the_rules_pass_their_tests() {
    run(&format!("promtool check rules '{DEPLOY}/alerts.yml' '{DEPLOY}/rules.yml'")).succeeds();
    run(&format!("promtool test rules '{DEPLOY}/alerts.test.yml'")).succeeds();
}
