//! The port: where it is, and how little it serves.

use std::net::TcpListener;

use cgwarden_tests::{Daemon, PORT, cgwarden, fetch};

fn status(address: &str, route: &str) -> Option<u16> {
    fetch(address, route).map(|(status, _)| status)
}

#[test]
fn tcp_serves_only_metrics_and_health_and_the_socket_serves_them_too() {
    let _daemon = Daemon::start("");
    for route in ["/metrics", "/healthz", "/readyz"] {
        assert_eq!((status(PORT, route), Daemon::fetch(route).0), (Some(200), 200), "{route}");
    }
    for route in "agent snapshot containers queues history events pause resize launch".split(' ') {
        let route = format!("/v1/{route}");
        assert_eq!(status(PORT, &route), Some(404), "{route}");
        assert_ne!(Daemon::fetch(&route).0, 404, "{route}");
    }
}

#[test]
fn the_port_can_be_moved_or_closed() {
    const MOVED: &str = "127.0.0.1:9000";
    let config = format!("metrics.listen = '{MOVED}'");
    for (flags, moved) in [("", Some(200)), ("--listen OFF", None)] {
        let mut daemon = Daemon::start_with(&config, &format!("--calculator cgroupfs {flags}"));
        assert_eq!((status(PORT, "/readyz"), status(MOVED, "/readyz")), (None, moved));
        daemon.stop().succeeds();
    }
    cgwarden("daemon --listen 9747").exits(2).complains("as in 127.0.0.1:9747");
}

#[test]
fn a_port_in_use_stops_only_a_daemon_that_was_told_to_use_it() {
    let _squatter = TcpListener::bind(PORT).unwrap();
    cgwarden(&format!("daemon --listen {PORT}")).exits(2).complains("in use").complains("--listen");

    let mut daemon = Daemon::start_with("", "--calculator cgroupfs");
    daemon.wait_for_log("metrics are served only on the socket");
    assert_eq!(Daemon::fetch("/metrics").0, 200);
}
