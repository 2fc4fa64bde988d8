use super::*;
use crate::kernel::footprint::Resident;

/// A lone cgroup's tolerance is then 4.
const BATCHING: Batching = Batching { batch: Bytes(1), is_per_cgroup: false };

/// A walked process that has `anon` in common with `sharers` processes, itself included.
fn process(anon: u64, sharers: u64) -> Footprint {
    let share = Resident { anon: Bytes(anon / sharers), ..Resident::default() };
    Footprint {
        rss: Bytes(anon),
        anon: Bytes(anon),
        share,
        is_walked: true,
        ..Footprint::default()
    }
}

fn anon(amount: u64) -> Charges {
    Charges { usage: Bytes(amount), anon: Bytes(amount), ..Charges::default() }
}

fn still(charges: Charges, processes: &[Footprint]) -> Survey {
    Survey { before: charges, after: charges, processes: processes.to_vec(), ..Survey::default() }
}

fn verdict(survey: &Survey) -> Rest {
    MemoryGap::new(survey, BATCHING).verdict
}

#[test]
fn forked_children_share_their_parents_pages() {
    let parts = Parts::new(&anon(900), &[process(900, 9); 9]);
    assert_eq!((parts.rss, parts.shared, parts.rest), (Bytes(8100), Bytes(7200), 0));
}

#[test]
fn each_kind_of_memory_has_its_own_part() {
    let share = Resident { anon: Bytes(100), file: Bytes(50), tmpfs: Bytes(20) };
    let mapper = Footprint { rss: Bytes(170), share, page_tables: Bytes(3), ..process(100, 1) };
    let charges = Charges {
        usage: Bytes(100 + 500 + 10 + 3 + 7 + 2),
        file: Bytes(500),
        mapped: Bytes(30),
        tmpfs: Bytes(120),
        kernel: Bytes(10),
        omits_page_tables: true,
        sockets: Bytes(7),
        ..anon(100)
    };
    let Parts { charged_elsewhere, cache, tmpfs, kernel, rest, .. } =
        Parts::new(&charges, &[mapper]);
    assert_eq!([charged_elsewhere, cache, tmpfs, kernel], [40, 370, 100, 13].map(Bytes));
    assert_eq!(rest, 2);
}

#[test]
fn files_that_only_others_map_are_explained() {
    let charges = Charges { usage: Bytes(80), file: Bytes(80), mapped: Bytes(60), ..anon(0) };
    let parts = Parts::new(&charges, &[]);
    assert_eq!((parts.mapped_elsewhere, parts.cache, parts.rest), (Bytes(60), Bytes(20), 0));
}

#[test]
fn a_rest_above_the_tolerance_is_unexplained_either_way() {
    let holding = |amount| verdict(&still(anon(100), &[process(amount, 1)]));
    assert_eq!([96, 104].map(holding), [Rest::Explained; 2]);
    assert_eq!([95, 105].map(holding), [Rest::Unexplained; 2]);
}

#[test]
fn movement_excuses_no_more_than_moved() {
    let grown = |held| Survey { before: anon(100), ..still(anon(200), &[process(held, 1)]) };
    assert_eq!(verdict(&grown(120)), Rest::Moving);
    assert_eq!(verdict(&grown(900)), Rest::Unexplained);
}

#[test]
fn a_rest_is_confirmed_only_if_it_lasts_while_little_moves() {
    let first = still(anon(100), &[process(10, 1)]);
    let confirm = |second| MemoryGap::confirm(&first, &second, BATCHING).verdict;
    assert_eq!(confirm(first.clone()), Rest::Unexplained);
    assert_eq!(confirm(still(anon(100), &[process(200, 1)])), Rest::Moving);
    let refilled = Charges { faulted: Bytes(100), ..anon(100) };
    assert_eq!(confirm(still(refilled, &first.processes)), Rest::Moving);
}

#[test]
fn what_was_not_read_is_not_faulted() {
    let large = Footprint { is_walked: false, ..process(900, 1) };
    assert_eq!(verdict(&still(anon(900), &[large; 9])), Rest::Unwalked);
    assert_eq!(verdict(&still(anon(0), &[large])), Rest::Unexplained);
    assert_eq!(verdict(&Survey { partial: true, ..still(anon(900), &[]) }), Rest::Unseen);
}
