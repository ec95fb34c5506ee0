//! Channels stored by released versions, and by versions yet to come.

use std::fs;
use std::path::Path;

use penstock::channel::inspect::Inspector;
use penstock::{Error, Event, FileChannel};

use super::{config, copy_of, files, segments};

/// Never write this channel anew: it stands for those that users have.
fn stored() -> tempfile::TempDir {
    copy_of(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/format-v1"))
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
        let dir = stored();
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

#[test]
fn a_newer_version_is_refused_and_left_untouched() {
    for name in ["penstock.id", "penstock.checkpoint", "the newest segment"] {
        let dir = stored();
        let path = Some(dir.path().join(name)).filter(|path| path.exists());
        let path = path.unwrap_or_else(|| segments(dir.path()).pop().unwrap());
        let mut bytes = fs::read(&path).unwrap();
        let checked_end = if bytes.starts_with(b"PENSTOCK") {
            64
        } else {
            bytes.len()
        };
        bytes[12] = 2;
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
        assert!(matches!(error, Error::NewerFormat { path: named, version: 2 } if named == path));
        assert_eq!(snapshot(), before);
    }
}
