//! Channels stored by released versions, and by versions yet to come.

use std::fs;
use std::path::Path;

use penstock::channel::inspect::Inspector;
use penstock::channel::{Compression, Key, Seek};
use penstock::disk::{Disk, SimDisk};
use penstock::{Error, Event, FileChannel};

use super::{config, copy_of, drain, files, put_numbers, segments};

/// Never write these channels anew: they stand for those that users have.
fn stored(version: impl std::fmt::Display) -> tempfile::TempDir {
    copy_of(&Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/format-v{version}")))
}

#[test]
fn a_channel_of_version_1_opens_whole() {
    let expected = [
        (
            2,
            Event::new("")
                .with_header("state", "CZ")
                .with_header("město", "北京"),
        ),
        (
            3,
            Event::new((0..=255).collect::<Vec<u8>>())
                .with_header("state", "US")
                .with_header("město", "北京"),
        ),
        (4, Event::new("from a second run")),
    ];
    for has_checkpoint in [false, true] {
        let dir = stored(1);
        let found = Inspector::open(penstock::disk::os(), &[dir.path().into()])
            .unwrap()
            .verify(|_| {});
        assert_eq!(found.unwrap(), []);
        let mut config = config(dir.path());
        config.checkpoint_dir = has_checkpoint.then(|| dir.path().into());
        let channel = FileChannel::open_with(config).unwrap();
        assert_eq!(channel.cursor("input").unwrap().unwrap(), b"four events");
        assert_eq!(channel.cursor("output").unwrap().unwrap(), b"two events");
        let events = channel.take().unwrap().take(10).unwrap();
        let events: Vec<_> = events
            .numbered()
            .map(|(seq, event)| (seq.0, event.to_event()))
            .collect();
        assert_eq!((events, channel.damage()), (expected.to_vec(), vec![]));
    }
}

/// Its state file is smaller than a new one, and cannot be enlarged.
#[test]
fn a_channel_of_version_1_drains_on_a_full_disk() {
    let (disk, dir) = (SimDisk::new(1), Path::new("/data"));
    for path in files(stored(1).path()) {
        let name = path.file_name().unwrap();
        disk.write_file(dir.join(name), &fs::read(&path).unwrap())
            .unwrap();
    }
    drop(disk.lock(dir).unwrap());
    let mut config = config(dir);
    config.disk = disk.shared();
    for left in [3, 2, 1] {
        disk.set_free_bytes(Some(0));
        let channel = FileChannel::open_with(config.clone()).unwrap();
        assert_eq!(channel.stats().events, left);
        let mut take = channel.take().unwrap();
        assert_eq!(take.take(1).unwrap().len(), 1);
        take.set_cursor(left.to_string(), [0; 4000]).unwrap();
        take.commit().unwrap();
    }
}

#[test]
fn a_channel_of_version_2_opens_whole() {
    let dir = stored(2);
    let keys = vec![
        Key::new("old", &[1; 16]).unwrap(),
        Key::new("new", &[2; 32]).unwrap(),
    ];
    let inspector = Inspector::open(penstock::disk::os(), &[dir.path().into()])
        .unwrap()
        .with_keys(keys.clone());
    assert_eq!(inspector.verify(|_| {}).unwrap(), []);
    let packing = inspector.ledger().encoding();
    assert_eq!(
        (packing.key, packing.compression),
        (Some(keys[1].id()), Compression::Zstd)
    );
    let mut config = config(dir.path());
    config.keys = keys;
    let channel = FileChannel::open_with(config).unwrap();
    let events = channel.take().unwrap().take(10).unwrap();
    let expected = ["plain", "lz4", "old key", "new key and zstd"]
        .map(|how| Event::new(how.repeat(100)).with_header("stored", how));
    assert!(events.iter().map(|event| event.to_event()).eq(expected));
}

/// Each was left by a kill, after takes that committed out of order and a later put.
#[test]
fn killed_channels_of_versions_1_and_2_open_whole_and_gain_readers() {
    for (version, has_checkpoint) in [(1, false), (1, true), (2, false), (2, true)] {
        let dir = stored(format!("{version}-killed"));
        let mut config = config(dir.path());
        config.checkpoint_dir = has_checkpoint.then(|| dir.path().into());
        config.retention_bytes = Some(1 << 30);
        let channel = FileChannel::open_with(config.clone()).unwrap();
        assert_eq!((channel.stats().events, channel.stats().bytes), (33, 3300));
        assert_eq!(channel.cursor("input").unwrap().unwrap(), b"120");
        assert_eq!(channel.cursor("output").unwrap().unwrap(), b"90");
        assert!(
            drain(&channel.reader("new").unwrap())
                .into_iter()
                .eq(5..120)
        );
        put_numbers(&channel, [120]);
        drop(channel);
        let channel = FileChannel::open_with(config).unwrap();
        assert!(drain(&channel).into_iter().eq((5..8).chain(90..121)));
        let since_ever = Seek::Time(std::time::UNIX_EPOCH);
        assert_eq!(channel.seek(since_ever).unwrap().rewound_events, 116);
        assert_eq!((drain(&channel).len(), channel.damage()), (116, vec![]));
    }
}

/// It was left by a kill. Its history reaches back to the start, and `late` has gone back into it.
#[test]
fn a_channel_of_version_3_opens_whole() {
    let dir = stored(3);
    let channel = FileChannel::open_with(config(dir.path())).unwrap();
    let late = channel.reader("late").unwrap();
    assert_eq!(channel.cursor("input").unwrap().unwrap(), b"100");
    assert_eq!(late.cursor("output").unwrap().unwrap(), b"90");
    assert_eq!(
        (late.stats().rewound_events, late.stats().bytes),
        (70, 1000)
    );
    assert!(drain(&late).into_iter().eq(20..100));
    assert!(drain(&channel).into_iter().eq(60..100));
    assert_eq!(channel.seek(Seek::Oldest).unwrap().rewound_events, 100);
    assert_eq!((drain(&channel).len(), channel.damage()), (100, vec![]));
}

/// The first release checks the stamps and the newest segments, and would take packed frames for damage.
#[test]
fn opening_marks_a_channel_of_version_1_so_that_the_first_release_refuses_it() {
    let dir = stored(1);
    let _channel = FileChannel::open_with(config(dir.path())).unwrap();
    for path in [
        dir.path().join("penstock.id"),
        segments(dir.path()).pop().unwrap(),
    ] {
        assert_eq!(fs::read(path).unwrap()[12..16], 3u32.to_le_bytes());
    }
}

#[test]
fn a_newer_version_is_refused_and_left_untouched() {
    for name in ["penstock.id", "penstock.checkpoint", "the newest segment"] {
        let dir = stored(1);
        let path = Some(dir.path().join(name)).filter(|path| path.exists());
        let path = path.unwrap_or_else(|| segments(dir.path()).pop().unwrap());
        let mut bytes = fs::read(&path).unwrap();
        let checked_end = if bytes.starts_with(b"PENSTOCK") {
            64
        } else {
            bytes.len()
        };
        bytes[12] = 4;
        let checksum = crc32fast::hash(&bytes[12..checked_end]);
        bytes[8..12].copy_from_slice(&checksum.to_le_bytes());
        fs::write(&path, bytes).unwrap();
        let snapshot = || {
            Vec::from_iter(
                files(dir.path())
                    .into_iter()
                    .map(|path| (fs::read(&path).unwrap(), path)),
            )
        };
        let before = snapshot();

        let mut config = config(dir.path());
        config.checkpoint_dir = Some(dir.path().into());
        let error = FileChannel::open_with(config).unwrap_err();
        assert!(matches!(error, Error::NewerFormat { path: named, version: 4 } if named == path));
        assert_eq!(snapshot(), before);
    }
}
