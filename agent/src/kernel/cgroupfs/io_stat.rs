//! A cgroup's block I/O.

use std::collections::BTreeMap;
use std::fs;

use cgwarden_common::model::{Bytes, Io, Source};
use parking_lot::Mutex;

/// Sums an `io.stat` over the real disks.
pub fn parse(text: &str) -> Io {
    sum(text, is_stacked)
}

/// What goes to a device on top of others, as under LVM, is listed again under those.
fn sum(text: &str, is_stacked: impl Fn(&str) -> bool) -> Io {
    let mut io = Io { read: Bytes(0), written: Bytes(0), source: Source::Cgroupfs };
    let devices = text.lines().filter_map(|line| line.split_once(' '));
    for (_, counts) in devices.filter(|(device, _)| !is_stacked(device)) {
        for (key, count) in counts.split(' ').filter_map(|it| it.split_once('=')) {
            match (key, count.parse()) {
                ("rbytes", Ok(count)) => io.read += Bytes(count),
                ("wbytes", Ok(count)) => io.written += Bytes(count),
                _ => {}
            }
        }
    }
    io
}

fn is_stacked(device: &str) -> bool {
    static KNOWN: Mutex<BTreeMap<String, bool>> = Mutex::new(BTreeMap::new());
    let look = || {
        let below = fs::read_dir(format!("/sys/dev/block/{device}/slaves"));
        below.is_ok_and(|mut it| it.next().is_some())
    };
    *KNOWN.lock().entry(device.to_owned()).or_insert_with(look)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_volume_on_two_disks_counts_once() {
        let text = "253:0 rbytes=30 wbytes=700 rios=2 wios=9 dbytes=0 dios=0\n\
                    8:0 rbytes=10 wbytes=300 rios=1 wios=4 dbytes=5 dios=1\n\
                    8:32 \n\
                    8:16 rbytes=20 wbytes=400 rios=1 wios=5 dbytes=0 dios=0 cost.usage=77\n";
        let io = sum(text, |device| device == "253:0");
        assert_eq!((io.read, io.written), (Bytes(30), Bytes(700)));
    }
}
