//! The screens, and what the keys do to them. `INSTA_UPDATE=always` accepts a changed screen.

mod scene;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use cgwarden_common::model::{CgroupPath, Sample};
use insta::assert_snapshot;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use ratatui::style::Color;
use serde_json::json;

use self::scene::{User, cgroups, record, sample, story};
use super::feed::{Origin, Update};

#[test]
fn tree() {
    assert_snapshot!(User::watching().sees());
}

#[test]
fn wide_tree() {
    assert_snapshot!(User::watching().sees_at(130, 16));
}

#[test]
fn narrow_tree() {
    assert_snapshot!(User::watching().sees_at(44, 7));
}

#[test]
fn flat_by_memory() {
    assert_snapshot!(User::watching().types("tm").sees_at(80, 10));
}

#[test]
fn folded_by_name_in_reverse() {
    assert_snapshot!(User::watching().types("nr-").sees_at(80, 9));
}

#[test]
fn filtered_through_a_fold() {
    assert_snapshot!(User::watching().types("-/ NGINX").sees_at(80, 10));
}

#[test]
fn details() {
    let mut user = User::watching();
    user.0.absorb(story("/cgwarden/etl", "from memory=64Mi to memory=128Mi"));
    assert_snapshot!(user.types("jjj\n").sees());
}

#[test]
fn queues() {
    assert_snapshot!(User::watching().types("2").sees_at(80, 16));
}

#[test]
fn ended_with_details() {
    assert_snapshot!(User::watching().types("3j\n").sees());
}

#[test]
fn help() {
    assert_snapshot!(User::watching().types("?").sees());
}

#[test]
fn the_cursor_follows_its_cgroup_and_outlives_it() {
    let mut user = User::watching();
    assert_eq!(user.types("jj").selects(), "/cgwarden/build");
    assert_eq!(user.types("r").selects(), "/cgwarden/build");

    user.is_shown(31, cgroups(31)[..2].to_vec());

    assert_eq!(user.selects(), "/cgwarden");
}

#[test]
fn left_climbs_to_the_parent_and_then_folds_it() {
    let mut user = User::watching();
    assert!(user.types("jjhh").sees().contains("cgwarden +2"));
    assert!(user.types("l").sees().contains("build"));
}

#[test]
fn a_path_that_is_used_again_starts_afresh() {
    let mut user = User::watching();
    user.is_shown(31, vec![Sample { cgroup_id: 1, ..sample("/cgwarden", 0, 0, 1) }]);

    let trends = &user.0.selected_cgroup().unwrap().trends;
    assert_eq!((trends.cpu_now(), trends.memory.0.len()), (None, 1));
}

#[test]
fn a_frozen_screen_stands_still_and_loses_no_record() {
    let mut user = User::watching();
    let before = user.types("3z").sees();

    user.is_shown(31, cgroups(31));
    user.0.absorb(Update::Records(vec![record("/late", 31, json!({}))]));

    assert_eq!(user.sees(), before);
    assert!(user.types("z").sees().contains("/late"));
}

#[test]
fn a_record_that_is_heard_of_twice_is_listed_once() {
    let mut user = User::watching();
    user.0.absorb(scene::records());
    assert_eq!(user.types("3").sees().matches("hog").count(), 1);
}

#[test]
fn an_outage_is_shown_until_it_is_over() {
    let mut user = User::watching();
    user.0.absorb(Update::Outage("the daemon has gone".into()));
    assert!(user.sees().contains("stale: the daemon has gone"));

    user.is_shown(31, cgroups(31));
    assert!(!user.sees().contains("stale"));
}

#[test]
fn without_colour_the_text_is_the_same() {
    let mut user = User::watching();
    let coloured = user.sees_at(130, 30);
    user.0.colour = false;
    let plain = user.sees_at(130, 30);

    assert_eq!(plain.to_string(), coloured.to_string());
    let is_plain =
        |cell: &ratatui::buffer::Cell| (cell.fg, cell.bg) == (Color::Reset, Color::Reset);
    assert!(plain.buffer().content.iter().all(is_plain));
    assert!(!coloured.buffer().content.iter().all(is_plain));
}

#[test]
fn odd_bytes_are_shown_as_escapes() {
    let mut user = User::new(Origin::Standalone);
    let raw = CgroupPath::root().child(OsStr::from_bytes(b"a\x1b[2J\xff"));
    let unit = r"/b\x1b\x07.service";
    let root = sample("/", 1, 0, 1);
    user.is_shown(1, vec![Sample::new(raw, 7), sample(unit, 1, 0, 1), root]);
    user.0.absorb(story("/", "c\u{202e}\r"));
    user.0.absorb(Update::Records(vec![record("/cgwarden/d\u{9b}", 1, json!({}))]));

    let screens = user.types("\n").sees() + &user.types("3").sees();

    for escaped in [r"a\u{1b}[2J\xff", r"b\u{1b}\u{7}.service", r"c\u{202e}\r", r"d\u{9b}"] {
        assert!(screens.contains(escaped), "no {escaped} in\n{screens}");
    }
}

#[test]
fn the_last_of_five_thousand_can_be_reached() {
    let mut user = User::new(Origin::Standalone);
    let one = sample("/", 1, 0, 1);
    let job = |n| Sample { cgroup: format!("/job-{n:04}").parse().unwrap(), ..one.clone() };
    user.is_shown(1, (0..5000).map(job).collect());

    assert!(user.types("G").sees().contains("›/job-4999"));
    assert_eq!(user.types("g\x0c").selects(), "/job-0020");
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_keys_at_any_size_keep_the_cursor_on_a_row(
        keys in "[-+jjjkhlgGtsSrcmnz123/?日 \n\x1b\x08\x0c]{0,16}",
        width in prop_oneof![0..12_u16, 0..200_u16],
        height in prop_oneof![0..10_u16, 0..50_u16],
        survivors in 0..12_usize,
    ) {
        let mut user = User::watching();
        for (second, key) in (31..).zip(keys.chars()) {
            user.types(&key.to_string()).sees_at(width, height);
            let count = if second % 3 == 0 { survivors } else { usize::MAX };
            user.is_shown(second, cgroups(second).into_iter().take(count).collect());
            let (cursor, length) = user.0.cursor();
            prop_assert!(cursor.row < length.max(1));
        }
    }
}
