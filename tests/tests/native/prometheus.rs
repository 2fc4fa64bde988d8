//! The alert rules, against the series that their tests make up.

use cgwarden_tests::run;

#[test]
fn the_alert_rules_pass_their_tests() {
    let deploy = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/prometheus");
    run(&format!("promtool check rules '{deploy}/alerts.yml'")).succeeds();
    run(&format!("promtool test rules '{deploy}/alerts.test.yml'")).succeeds();
}
