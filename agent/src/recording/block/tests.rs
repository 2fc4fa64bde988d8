use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const ID: SeriesId = SeriesId(0x0102);

fn values(cpu_micros: u64, memory_kib: u64, wait_millis: Option<u64>) -> Values {
    let mut values = Values::default();
    values.set(Column::CpuTime, Some(cpu_micros * 1_000));
    values.set(Column::Memory, Some(memory_kib << 10));
    values.set(Column::CpuWait, wait_millis.map(|it| it * 1_000_000));
    values
}

/// Frames of a second, of which every third is a turn.
fn block(from: i64, all: &[Values]) -> Block {
    let (mut block, mut writer) = (Block::default(), EntryWriter::default());
    for (index, values) in all.iter().enumerate() {
        let period = Period::before(from + 1_000 * (index as i64 + 1), 1_000);
        block.frames.push(Frame { period, is_turn: index % 3 == 2 });
        writer.push(index, values);
    }
    block.entries.extend(writer.entry(ID));
    block
}

fn column(points: &[Point], column: Column) -> Vec<Option<u64>> {
    points.iter().map(|it| it.values.get(column).map(|it| it / column.spec().precision)).collect()
}

#[test]
fn the_stored_bytes_stay_as_they_were_released() {
    let mut block = block(5_000, &[values(7, 2, None), values(7, 2, None), values(0, 3, Some(9))]);
    block.blame.push(Blame { frame: 2, waiter: ID, holder: SeriesId(-2), time: Nanos(4_000) });
    let released = b"\x03\x90\x4e\xd0\x0f\x00\xd0\x0f\x00\xd1\x0f\
        \x01\x02\x01\0\0\0\0\0\0\x0c\x00\x09\x10\x06\x02\x89\x80\x80\x08\x0d\x02\x14\
        \x01\x02\x02\x01\0\0\0\0\0\0\xfe\xff\xff\xff\xff\xff\xff\xff\x04";
    assert_eq!(block.encode(), released);
    assert_eq!(Block::decode(Bytes::from_static(released)), Some(block));

    let format = Column::specs().map(|(_, it)| format!("{}/{}", it.name, it.precision));
    insta::assert_snapshot!("columns", Vec::from_iter(format).join("\n"));
}

#[test]
fn what_a_turn_has_counted_is_spread_over_it() {
    let block = block(
        0,
        &[
            values(1, 1, Some(0)),
            values(1, 1, Some(0)),
            values(1, 1, Some(900)),
            values(1, 1, None),
        ],
    );
    let points = block.points(&block.entries[0]);
    assert_eq!(column(&points, Column::CpuWait), [Some(300), Some(300), Some(300), None]);
}

#[test]
fn a_minute_has_the_sums_and_the_peaks() {
    let minute = block(
        0,
        &[values(5, 1, None), values(5, 1, None), values(2, 80, Some(7)), values(0, 1, None)],
    )
    .rolled_up();
    let points = minute.points(&minute.entries[0]);
    let found = [Column::CpuTime, Column::Memory, Column::CpuWait].map(|it| column(&points, it)[0]);
    assert_eq!(found, [Some(12), Some(80), Some(7)]);
}

fn any_values() -> impl Strategy<Value = Vec<Values>> {
    let present = (0..3_u64, prop_oneof![0..2_u64, Just(u64::MAX >> 11)])
        .prop_map(|(cpu, memory)| values(cpu, memory, None));
    proptest::collection::vec(prop_oneof![3 => present, 1 => Just(Values::default())], 1..9)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..<_>::default() })]

    #[test]
    fn blocks_that_are_joined_and_stored_give_back_each_point(first in any_values(), second in any_values()) {
        let joined = Block::join([block(0, &first), block(60_000, &second)], |_| true, |_| true);
        let read = Block::decode(joined.encode().into()).unwrap();
        let found = read.entries.iter().flat_map(|it| read.points(it)).map(|it| (it.period.from, it.values));
        let written = (0..).step_by(1_000).zip(first).chain((60_000..).step_by(1_000).zip(second));
        prop_assert_eq!(Vec::from_iter(found), Vec::from_iter(written.filter(|it| !it.1.is_empty())));
    }

    #[test]
    fn a_damaged_block_is_refused_or_read_within_its_frames(all in any_values(), place: usize, byte: u8) {
        let mut bytes = block(0, &all).encode();
        let place = place % bytes.len();
        prop_assert_eq!(Block::decode(bytes[..place].to_vec().into()), None);
        bytes[place] = byte;
        if let Some(block) = Block::decode(bytes.into()) {
            prop_assert!(block.entries.iter().all(|it| block.points(it).len() <= block.frames.len()));
            prop_assert!(block.rolled_up().frames.len() <= 1);
        }
    }
}
