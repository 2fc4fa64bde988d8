//! How long an answer takes from a full store: 14 days of 250 containers, a tenth of them busy, beside as
//! many records and events as are kept.

use std::time::Instant;

use serde_json::json;

use super::*;
use crate::answers::Question;
use crate::api::Client;
use crate::event::{Event, EventKind};
use crate::recording::testing::{Load, Node};
use crate::recording::{SECOND, time};
use crate::store::Archive;

fn name(number: u64) -> String {
    format!("/system.slice/app-{number}.service")
}

/// The first is slowed by its neighbour, and killed at the end.
fn full_store() -> Node {
    let (mut node, mut rng) = (Node::new(), fastrand::Rng::with_seed(1));
    node.uptime += (MINUTES_KEPT / SECOND) as u64;
    node.load("/system.slice");
    (0..250).for_each(|it| node.load(&name(it)).memory = 100);
    for _ in 0..3 * 3_600 {
        for it in 0..25 {
            let (cpu, cpu_wait) = (rng.u64(..900), rng.u64(..if it == 0 { 900 } else { 50 }));
            let (memory, behind) = (rng.u64(100..120), Some("/system.slice/app-1.service"));
            *node.load(&name(it)) = Load {
                cpu,
                cpu_wait,
                memory,
                behind,
                limit: Some(128),
                written: rng.u64(..3),
                ..<_>::default()
            };
        }
        node.run(1);
    }
    node.kill(&name(0), Some(&name(0)));
    node.run(60);
    node.store.atomically(|| fill(&node.store)).unwrap();
    node.restart(1);
    node
}

/// Repeats one hour back in time.
fn fill(store: &Store) -> Result<(), StoreError> {
    let hours = store.rows(Tier::Hour)?;
    let (hour, start) = (hours[1], hours[0].period.from);
    for back in 1..MINUTES_KEPT / HOUR - 3 {
        let mut block = store.block(hour.id)?.unwrap();
        let shift = start - hour.period.from - back * HOUR;
        block.frames.iter_mut().for_each(|it| it.period = it.period.shifted(shift));
        store.add_block(
            Some(-back),
            hour.boot,
            &Item { tier: Tier::Hour, block, kill: None },
            0,
        )?;
    }
    store.execute("UPDATE series SET from_ms = 0", [])?;
    for id in 0..100_000 {
        let record = json!({
            "cgroup": "/job", "name": "job", "role": "run", "cgroup_id": id, "boot_id": "boot", "incomplete": false,
            "ended_at": time(id), "oom_victims": [], "cpu_usage_ns": id, "cpu_source": "ebpf",
        });
        store.keep(serde_json::from_value(record).unwrap())?;
        store.record_unlogged(Event {
            kind: EventKind::Finished,
            cgroup: None,
            reason: "it ended".into(),
            readings: json!({}),
        })?;
    }
    Ok(())
}

#[tokio::test]
async fn answers_from_a_full_store() {
    let node = full_store();
    let client = Client::of_archive(Archive(node.dir.path().into()));
    let range = client.kept().await.unwrap().range.unwrap();
    assert!(range.length() > MINUTES_KEPT - 2 * HOUR);
    let bytes: i64 = [Tier::Passes, Tier::Minute, Tier::Hour]
        .iter()
        .flat_map(|it| node.store.rows(*it).unwrap())
        .map(|it| it.bytes)
        .sum();
    println!("the recording takes {}", Bytes(bytes as u64));

    let mut is_met = true;
    let mut judge = async |what, most, question: Question, is_why| {
        let mut times = Vec::new();
        for _ in 0..9 {
            let began = Instant::now();
            match is_why {
                true => assert!(!client.why(&question).await.unwrap().findings.is_empty()),
                false => assert!(client.replay(&question).await.unwrap().cgroups.len() > 250),
            }
            times.push(began.elapsed().as_millis());
        }
        times.sort_unstable();
        println!("{what}: {} ms ({} to {}), of {most} at most", times[4], times[2], times[6]);
        is_met &= times[4] <= most;
    };
    let of_one = Question { name: Some("app-0".into()), ..Question::default() };
    let [lately, long_ago] = [HOUR / 2, 13 * DAY]
        .map(|ago| Question { at: Some(time(range.to - ago)), ..<_>::default() });
    judge("why NAME", 200, of_one.clone(), true).await;
    judge("why, for the node", 200, Question::default(), true).await;
    judge("why, for the node 13 days ago", 200, long_ago.clone(), true).await;
    judge("why NAME --since 14d", 200, Question { since: Some(time(0)), ..of_one }, true).await;
    judge("top --at 30m", 500, lately, false).await;
    judge("top --at 13d", 500, long_ago, false).await;

    assert!(is_met, "a target is missed");
}
