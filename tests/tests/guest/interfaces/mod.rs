//! No route, field or metric that a release offered has gone. `agent/tests/interfaces` has the rest.

#[path = "../../../../agent/tests/interfaces/list.rs"]
mod list;
mod survey;

mod since_6_12 {
    use std::time::Duration;

    use cgwarden_tests::{Cgroup, Daemon, Process, cgwarden, eventually, poll_for, record};
    use serde_json::json;

    use super::list::List;
    use super::survey::Survey;

    const CONFIG: &str = "
        node.capacity = { cpu = 8, memory = '1Gi' }
        accounting = { interval = '500ms', detail_interval = '500ms' }
        metrics.cadvisor = true
        resource.memory = { minimum = '1Mi', step = '1Mi', maximum = '1Gi' }
        profile.small = { cpu = '500m', memory = '32Mi', pids = 50 }
        queue.etl = { min.memory = '64Mi', max.cpu = 6 }
        sub_cluster.here.agents = ['127.0.0.1']
        placement.timeout = '60s'

        [[rule]]
        match = '/system.slice/*'
        profile = 'small'
        autoscale.max.memory = '64Mi'";

    const POD: &str = "/kubepods/burstable/pod7c9e6679-7425-40de-944b-e07fc1f90ae7";

    /// Every parameter is used once: one that the daemon does not know is refused.
    const READS: [&str; 18] = [
        "/healthz",
        "/readyz",
        "/v1/agent",
        "/v1/snapshot?cgroup=/&fresh=true",
        "/v1/containers",
        "/v1/queues",
        "/v1/headroom?profile=small&set=cpu%3D1",
        "/v1/history?cgroup=/cgwarden&name=victim&oom=true&since=2020-01-01T00:00:00Z&until=2200-01-01T00:00:00Z",
        "/v1/history?sort=cpu&reverse=true&limit=1",
        "/v1/history/rows?sort=cpu",
        "/v1/history?row=1",
        "/v1/events?cgroup=/&kind=resized&kind=oom_kill&after=0&since=2020-01-01T00:00:00Z&until=2200-01-01T00:00:00Z",
        "/v1/recording",
        "/v1/why?name=victim&since=2020-01-01T00:00:00Z&until=2200-01-01T00:00:00Z",
        "/v1/series?cgroup=/system.slice&step_ms=60000",
        "/v1/replay?cgroup=/system.slice",
        "/v1/recommend?cgroup=/",
        "/v1/usage?cgroup=/&by=workload",
    ];

    const COMMANDS: [&str; 16] = [
        "doctor",
        "stat --count 1 --virtual --pss",
        "stat --count 1 --pid 1",
        "diff /system.slice --duration 1s",
        "history",
        "events",
        "containers",
        "queues",
        "headroom",
        "place --profile small --overflow",
        "config check --show",
        "resume",
        "why victim",
        "series /system.slice --step 1m",
        "recommend",
        "usage",
    ];

    /// Makes every request that changes something, and leaves a resize waiting.
    fn control(survey: &mut Survey, cgroup: &Cgroup) {
        let amounts = json!({ "cpu_millicores": 500, "memory_bytes": 64 << 20, "pids": 50 });
        let size = json!({ "requests": amounts, "limits": amounts });
        let launch = json!({
            "name": "api", "launcher": std::process::id(), "profile": "small", "size": size,
            "queue": "etl", "class": "guaranteed", "priority": 1, "wait": true, "dry_run": false,
            "autoscale": {
                "min": { "memory_bytes": 32 << 20 }, "max": { "memory_bytes": 128 << 20 },
                "window_ns": 60_000_000_000_u64, "open": false,
            },
            "command": ["true"], "user": "root", "resume": false,
        });
        let launched = survey.post("/v1/launch", &launch);
        let resize = json!({
            "container": "api", "action": "change", "profile": "small", "size": { "limits": { "pids": "max" } },
            "queue": "etl", "class": "opportunistic", "priority": 1,
            "if_version": launched["version"], "wait": true, "dry_run": false, "persist": false,
        });
        survey.post("/v1/resize", &resize);
        survey.post("/v1/resize", &json!({ "container": "api", "action": "undo" }));
        let all = json!({ "requests": { "memory_bytes": 1 << 30 }, "limits": { "memory_bytes": 1 << 30 } });
        survey.post("/v1/resize", &json!({ "container": "api", "size": all }));
        survey.post("/v1/resize", &json!({ "container": "api", "action": "cancel" }));
        let relative = json!({ "limits": { "memory_bytes": { "plus": 1 << 20 } } });
        survey.post("/v1/resize", &json!({ "container": "api", "relative": relative }));
        let kill = json!({ "cgroup": "/cgwarden/api", "grace_ns": 1, "dry_run": true });
        survey.post("/v1/kill", &kill);
        survey.post("/v1/finish", &json!({ "cgroup": "/cgwarden/api", "exit_status": 0 }));
        survey.post("/v1/forget", &json!({ "name": "run/api", "dry_run": true }));
        survey.post("/v1/pause", &json!({ "paused": false }));

        // It lives through some passes, so that its kill has a past.
        let run = "run --json --name victim --set cpu=1,memory=32Mi --autoscale memory=48Mi \
                   -- sh -c 'sleep 6; exec workload hog'";
        let ending = cgwarden(run).exits(137).stderr;
        let ending = serde_json::from_str(ending.lines().last().unwrap()).unwrap();
        survey.note("cgwarden run", &ending);
        record("/cgwarden/victim");

        survey.command(&format!("resize {cgroup} --set cpu=1,memory=100Mi"));
        survey.command(&format!("release {cgroup} --dry-run"));
        survey.command(&format!("resize {cgroup} --set memory=2Mi"));
        survey.command(&format!("resize {cgroup} --set memory=1Gi"));
    }

    #[test]
    fn every_released_route_field_and_metric_is_still_offered() {
        let released = List::parse(include_str!("answers.txt"));
        let _daemon = Daemon::start_with(CONFIG, "--hierarchy v2");
        let unit = Cgroup::create("/system.slice/getty@tty1.service");
        let container = Cgroup::create(&format!("{POD}/crio-{}", "0123456789abcdef".repeat(4)));
        let plain = Cgroup::new("plain");
        let _holders: [Process; 3] =
            [&unit, &container, &plain].map(|it| it.start("workload hold --mib 8"));
        eventually("the rule is applied", || unit.memory_limit().is_some());

        let mut survey = Survey::default();
        control(&mut survey, &plain);
        // Some readings come only with a later pass.
        poll_for(Duration::from_secs(60), Duration::from_secs(1), || {
            COMMANDS.iter().for_each(|command| survey.command(command));
            READS.iter().for_each(|route| survey.get(route));
            let next = Daemon::get("/v1/history?limit=1")["next"].as_str().unwrap().to_owned();
            survey.get(&format!("/v1/history?after={next}"));
            survey.scrape();
            released.without(&survey.found).is_empty().then_some(())
        });

        survey.found.assert_keeps(&released);
    }
}
