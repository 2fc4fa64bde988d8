use std::fs;
use std::os::unix::fs::MetadataExt;

use cgwarden_tests::{Cgroup, Daemon, cgwarden, number, stat};

use super::ebpf_daemon;

fn paths(arguments: &str) -> Vec<String> {
    stat(arguments).json().iter().map(|row| row["cgroup"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn a_daemon_with_a_subtree_sees_nothing_else() {
    let (inside, outside) = (Cgroup::new("inside"), Cgroup::new("outside"));
    let _daemon = Daemon::start_with("", &format!("--calculator ebpf --subtree {inside}"));
    let (child, _stranger) = (inside.child("child"), outside.child("child"));

    assert_eq!(paths(""), [inside.path(), child.path()]);
}

#[test]
fn odd_names_stay_text() {
    let _daemon = ebpf_daemon();
    let parent = Cgroup::new("odd");
    let long = "n".repeat(255);
    let children = ["a b\u{1b}[2J\"é", &long].map(|name| parent.child(name));

    assert_eq!(paths(parent.path()), [parent.path(), children[0].path(), children[1].path()]);
    let table =
        cgwarden(&format!("stat {parent} --interval 10ms")).succeeds().prints(r#"a b\u{1b}[2J"é"#);
    assert!(!table.stdout.contains('\u{1b}'));
}

mod v1 {
    use super::*;

    #[test]
    fn time_on_a_cpu_that_has_gone_offline_holds_no_counter_back() {
        let cgroup = Cgroup::new("moved");
        cgroup.run("taskset -c 1 workload spin --cpu 200ms").succeeds();
        let _one_cpu = cgwarden_tests::keep_to_one_cpu();
        let _daemon = cgwarden_tests::Daemon::start(crate::accounting::WITHOUT_HOOK);

        cgroup.run("workload spin --cpu 100ms").succeeds();

        let (row, kernel) = cgroup.stat_while_quiet("", Cgroup::cpu_time);
        assert_eq!(row["cpu_source"], "ebpf");
        assert_eq!(u128::from(number(&row, "cpu_usage_ns")), kernel.as_nanos(), "{row}");
    }

    #[test]
    fn a_path_has_only_the_readings_of_the_hierarchies_it_is_in() {
        let _daemon = ebpf_daemon();
        let (memory_only, cpu_only) = (Cgroup::at("/memory-only"), Cgroup::at("/cpu-only"));
        fs::create_dir(memory_only.dir("memory")).unwrap();
        fs::create_dir(cpu_only.dir("cpuacct")).unwrap();

        let stat = stat("");

        let has = |cgroup, field| stat.row(cgroup).get(field).is_some();
        assert!(has(&memory_only, "memory_bytes") && !has(&memory_only, "cpu_usage_ns"));
        assert!(has(&cpu_only, "cpu_usage_ns") && !has(&cpu_only, "memory_bytes"));
        let id = fs::metadata(memory_only.dir("memory")).unwrap().ino();
        assert_eq!(number(&stat.row(&memory_only), "cgroup_id"), id);
    }

    #[test]
    fn a_renamed_cgroup_is_listed_under_its_new_name() {
        let _daemon = ebpf_daemon();
        let [old, new] = ["/old", "/new"].map(|path| Cgroup::at(path).dir("memory"));
        fs::create_dir_all(old.join("child")).unwrap();
        assert_eq!(paths(""), ["/", "/old", "/old/child"]);

        fs::rename(old, new).unwrap();

        assert_eq!(paths(""), ["/", "/new", "/new/child"]);
    }
}

mod hybrid {
    use super::*;

    #[test]
    fn a_flag_picks_the_hierarchy() {
        let _daemon = Daemon::start_with("", "--calculator ebpf --hierarchy v1");
        let cgroup = Cgroup::new("picked");
        cgroup.run("workload spin --cpu 50ms").succeeds();

        cgroup.assert_counted_exactly("");
        assert_eq!(number(&stat(cgroup.path()).row(&cgroup), "cgroup_id"), cgroup.id());
        let unified = stat(&format!("{cgroup} --hierarchy v2")).row(&cgroup);
        assert!(
            unified.get("cpu_usage_ns").is_some() && unified.get("memory_bytes").is_none(),
            "{unified}"
        );
    }
}
