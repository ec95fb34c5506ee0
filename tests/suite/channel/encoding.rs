//! Encryption and compression, on the simulated disk.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};

use aws_lc_rs::{aead, hkdf};
use penstock::channel::inspect::{Inspector, Record, Repair};
use penstock::channel::{Compression, Encryption, Key, SeqSet};
use penstock::disk::{Disk, Fault, Kind, Op, SimDisk};
use penstock::internal::wal::Frame;
use penstock::{Error, Event, FileChannel, FileChannelConfig};

use super::{drain, put_numbers, take_numbers};
use crate::simulation::engine::check::small_channel;

const SECRET: &str = "top secret";

fn key(byte: u8) -> Key {
    Key::new(&format!("key {byte}"), &[byte; 32]).unwrap()
}

fn config(disk: &SimDisk, active: Option<u8>, old: &[u8]) -> FileChannelConfig {
    let mut config = small_channel(&["/data"]);
    config.disk = disk.shared();
    config.checkpoint_dir = Some("/data/checkpoint".into());
    config.encryption = active.map(key).map_or(Encryption::Off, Encryption::With);
    config.keys = old.iter().copied().map(key).collect();
    config
}

fn open(disk: &SimDisk, active: Option<u8>, old: &[u8]) -> FileChannel {
    FileChannel::open_with(config(disk, active, old)).unwrap()
}

fn inspect(disk: &SimDisk) -> Inspector {
    Inspector::open(disk.shared(), &["/data".into()]).unwrap()
}

fn files(disk: &SimDisk, dir: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut found = BTreeMap::new();
    for name in disk.list(dir).unwrap_or_default() {
        let path = dir.join(name);
        match disk.metadata(&path).unwrap().kind {
            Kind::Directory => found.extend(files(disk, &path)),
            _ => drop(found.insert(path.clone(), disk.read_file(&path).unwrap())),
        }
    }
    found
}

fn all_files(disk: &SimDisk) -> BTreeMap<PathBuf, Vec<u8>> {
    files(disk, Path::new("/data"))
}

fn shows_secret(disk: &SimDisk) -> bool {
    let shows = |bytes: &Vec<u8>| memchr::memmem::find(bytes, SECRET.as_bytes()).is_some();
    all_files(disk).values().any(shows)
}

fn put_secret(channel: &FileChannel, padding: usize) -> penstock::Result<()> {
    let mut put = channel.put()?;
    put.put(Event::new(format!("{SECRET:padding$}")).with_header(SECRET, SECRET))?;
    put.commit()
}

fn discard(channel: &FileChannel, count: usize) -> penstock::Result<()> {
    let mut take = channel.take()?;
    take.take(count)?;
    take.commit()
}

fn event_frames(disk: &SimDisk) -> Vec<(PathBuf, Frame)> {
    let (inspector, mut frames) = (inspect(disk), Vec::new());
    for segment in inspector.segments() {
        for record in inspector.records(segment).unwrap() {
            match record.unwrap() {
                Record::Frame(frame, _) if frame.events > 0 => {
                    frames.push((segment.path.clone(), frame))
                }
                _ => {}
            }
        }
    }
    frames
}

#[test]
fn one_backlog_may_hold_every_mix_of_keys_and_codecs() {
    let (disk, mut next) = (SimDisk::new(1), 0);
    for active in [None, Some(1), Some(2), None, Some(1)] {
        for compression in [Compression::Lz4, Compression::None, Compression::Zstd] {
            let mut config = config(&disk, active, &[1, 2]);
            config.compression = Some(compression);
            put_numbers(&FileChannel::open_with(config).unwrap(), next..next + 700);
            next += 700;
            let (_, frame) = event_frames(&disk).pop().unwrap();
            assert_eq!(
                (frame.is_encrypted, frame.compression),
                (active.is_some(), compression)
            );
            let has_shrunk = frame.payload_bytes < frame.event_bytes / 4;
            assert_eq!(has_shrunk, compression != Compression::None);
        }
    }
    let found = inspect(&disk)
        .with_keys(vec![key(1), key(2)])
        .verify(|_| {});
    assert_eq!(found.unwrap(), []);
    assert!(drain(&open(&disk, None, &[1, 2])).into_iter().eq(0..next));
}

#[test]
fn an_old_key_is_needed_until_its_last_event_is_taken() {
    let disk = SimDisk::new(1);
    put_numbers(&open(&disk, Some(1), &[]), 0..10);
    let channel = open(&disk, Some(2), &[1]);
    put_numbers(&channel, 10..15);
    take_numbers(&channel, 9);
    assert_eq!(channel.stats().old_key_events, 1);
    let counts = BTreeMap::from([(key(1).id(), 1), (key(2).id(), 5)]);
    assert_eq!(inspect(&disk).ledger().events_by_key(), counts);
    let refused = FileChannel::open_with(config(&disk.fork(1), Some(2), &[])).unwrap_err();
    assert!(matches!(refused, Error::MissingKey { key: id, .. } if id == key(1).id()));

    take_numbers(&channel, 1);
    assert_eq!(channel.stats().old_key_events, 0);
    assert_eq!(
        drain(&open(&disk.fork(1), Some(2), &[])),
        [10, 11, 12, 13, 14]
    );
}

#[test]
fn a_wrong_or_missing_key_is_an_error_that_changes_nothing() {
    let original = SimDisk::new(1);
    let channel = open(&original, Some(1), &[]);
    put_numbers(&channel, 0..10);
    // With a torn tail and a leftover, which opening would clear away.
    original.fail_next(Op::Sync, Fault::Io);
    put_secret(&channel, 2000).unwrap_err();
    original.cut_power();
    drop(channel);
    original.restart();
    original
        .write_file("/data/penstock.new", b"leftover")
        .unwrap();
    for (active, old) in [(None, &[][..]), (Some(2), &[]), (Some(2), &[3])] {
        let disk = original.fork(1);
        let config = config(&disk, active, old);
        let inspector = inspect(&disk).with_keys(config.keys.clone());
        let errors = [
            FileChannel::open_with(config.clone()).err(),
            Repair::open(config).err(),
            inspector.verify(|_| {}).err(),
            inspector
                .events(inspector.ledger().queued())
                .next()
                .unwrap()
                .err(),
        ];
        for error in errors {
            assert!(matches!(error, Some(Error::MissingKey { .. })), "{error:?}");
        }
        assert!(inspector.oldest_put_at().unwrap().is_some());
        assert!(all_files(&disk) == all_files(&original));
    }
}

#[test]
fn by_default_a_channel_stays_encrypted_even_when_it_is_empty() {
    let disk = SimDisk::new(1);
    drop(open(&disk, Some(1), &[]));
    let mut config = config(&disk, None, &[2]);
    config.encryption = Encryption::default();
    let refused = FileChannel::open_with(config.clone());
    assert!(matches!(refused, Err(Error::MissingKey { .. })));
    config.keys.push(key(1));
    put_secret(&FileChannel::open_with(config).unwrap(), 0).unwrap();
    assert!(!shows_secret(&disk));
}

#[test]
fn the_key_is_still_demanded_when_every_checkpoint_is_damaged() {
    let disk = SimDisk::new(1);
    let channel = open(&disk, Some(1), &[]);
    put_numbers(&channel, 0..3);
    put_numbers(&channel, 3..6);
    let disk = disk.fork(1);
    let (path, first) = event_frames(&disk).remove(0);
    (64..first.offset.0).for_each(|offset| disk.flip_bit(&path, offset, 0).unwrap());
    let refused = FileChannel::open_with(config(&disk, None, &[]));
    assert!(matches!(refused, Err(Error::MissingKey { .. })));
    assert_eq!(drain(&open(&disk, None, &[1])), [0, 1, 2, 3, 4, 5]);
}

#[test]
fn no_plaintext_lingers_in_reused_segments_once_its_events_are_delivered() {
    let disk = SimDisk::new(1);
    let channel = open(&disk, None, &[]);
    (0..100).for_each(|_| put_secret(&channel, 200).unwrap());
    drop(channel);
    assert!(shows_secret(&disk));
    let channel = open(&disk, Some(1), &[]);
    discard(&channel, 100).unwrap();
    disk.keep_history();
    for _ in 0..100 {
        put_secret(&channel, 200).unwrap();
        discard(&channel, 1).unwrap();
    }
    assert!(!disk.take_history().iter().any(shows_secret));
}

#[test]
fn an_altered_frame_with_true_checksums_is_damage_and_stays_encrypted() {
    let disk = SimDisk::new(1);
    let channel = open(&disk, Some(1), &[]);
    put_secret(&channel, 100).unwrap();
    put_numbers(&channel, [1]);
    drop(channel);
    let (path, frame) = event_frames(&disk).remove(0);
    let mut bytes = disk.read_file(&path).unwrap();
    let salt_high = u32::from_le_bytes(bytes[52..56].try_into().unwrap());
    let whole = &mut bytes[frame.offset.0 as usize..frame.extent().end.0 as usize];
    whole[120] ^= 1;
    let checksum = crc32fast::hash(&whole[40..]);
    whole[8..12].copy_from_slice(&checksum.to_le_bytes());
    let mut checksum = crc32fast::Hasher::new_with_initial(salt_high);
    checksum.update(&frame.offset.0.to_le_bytes());
    checksum.update(&whole[8..40]);
    whole[4..8].copy_from_slice(&checksum.finalize().to_le_bytes());
    disk.write_file(&path, &bytes).unwrap();
    assert_eq!(event_frames(&disk).len(), 2, "its header is sound");

    let repaired = disk.fork(1);
    let repair = Repair::open(config(&repaired, Some(1), &[])).unwrap();
    let damage = repair.inspector().verify(|_| {}).unwrap();
    assert_eq!((damage.len(), damage[0].lost_events), (1, 1));
    assert!(repair.salvage(&damage[0]).unwrap().is_empty());
    repair.mend(&damage, &SeqSet::default(), 0).unwrap();
    assert_eq!(files(&repaired, Path::new("/data/originals")).len(), 1);

    assert_eq!(drain(&open(&disk, Some(1), &[])), [1]);
    assert_eq!(files(&disk, Path::new("/data/quarantine")).len(), 1);
    assert!(!shows_secret(&disk) && !shows_secret(&repaired));
}

/// Every (key, nonce) that has been seen on a disk, with what it encrypted. It reads the files as
/// `docs/format.md` describes them, and decrypts to prove that these are the keys and nonces used.
#[derive(Default)]
struct Nonces(HashMap<([u8; 32], u64), Vec<u8>>);

impl Nonces {
    fn record(&mut self, disk: &SimDisk) {
        let secret = hkdf::Salt::new(hkdf::HKDF_SHA256, b"penstock").extract(&[1; 32]);
        for file in all_files(disk).values() {
            let mut offset = 64;
            while file.starts_with(b"PENSTOCK")
                && let Some(header) = file.get(offset..offset + 40)
                && header[0] == file[48] | 1
                && header[1..4] == file[49..52]
                && let len = u32::from_le_bytes(header[12..16].try_into().unwrap()) as usize
                && let Some(payload) = file.get(offset + 40..offset + 40 + len)
                && header[8..12] == crc32fast::hash(payload).to_le_bytes()
            {
                if header[38] == 1 {
                    let (info, mut key) = ([b"segment", &payload[8..24]], [0; 32]);
                    let derived = secret.expand(&info, hkdf::HKDF_SHA256).unwrap();
                    derived.fill(&mut key).unwrap();
                    let bound = [
                        &file[48..56],
                        &header[16..28],
                        &header[36..38],
                        &[header[39] >> 2],
                    ];
                    self.add((key, offset as u64), &bound.concat(), &payload[24..]);
                }
                offset += 40 + len;
            }
        }
    }

    fn add(&mut self, (key, offset): ([u8; 32], u64), bound: &[u8], sealed: &[u8]) {
        let first = self.0.entry((key, offset)).or_insert_with(|| {
            let cipher =
                aead::LessSafeKey::new(aead::UnboundKey::new(&aead::AES_256_GCM, &key).unwrap());
            let nonce = &u128::from(offset).to_le_bytes()[..12];
            let nonce = aead::Nonce::try_assume_unique_for_key(nonce).unwrap();
            cipher
                .open_in_place(nonce, aead::Aad::from(bound), &mut sealed.to_vec())
                .unwrap();
            sealed.to_vec()
        });
        assert!(
            first == sealed,
            "a nonce was used twice, at offset {offset}"
        );
    }
}

#[test]
fn no_nonce_repeats_across_reuse_crashes_failed_syncs_restores_and_clones() {
    let (mut rng, mut nonces) = (fastrand::Rng::with_seed(1), Nonces::default());
    let (mut backups, mut inodes, mut reuses) = (vec![SimDisk::new(1)], HashMap::new(), 0);
    for _ in 0..40 {
        // Clones get the same seed, and so the same names, salts and offsets.
        let disk = rng.choice(&backups).unwrap().fork(1);
        disk.keep_history();
        inodes.clear();
        let channel = open(&disk, Some(1), &[]);
        for _ in 0..25 {
            if rng.u32(..20) == 0 {
                disk.fail_next(Op::Sync, Fault::Io);
            }
            // A failure makes the channel recover, and write its last frames again.
            let _ = put_secret(&channel, rng.usize(500..1500));
            let _ = discard(&channel, 5);
            disk.heal();
            for name in disk.list(Path::new("/data")).unwrap() {
                let inode = disk.metadata(&Path::new("/data").join(&name)).unwrap().id;
                let earlier = inodes.insert(inode, name.clone());
                reuses += usize::from(earlier.is_some_and(|earlier| earlier != name));
            }
        }
        let history = disk.take_history();
        history.iter().for_each(|moment| nonces.record(moment));
        let crashed = rng.choice(history).unwrap();
        backups.push(crashed.fork(1));
        crashed.cut_power();
        crashed.restart();
        backups.push(crashed);
    }
    let keys: HashSet<_> = nonces.0.keys().map(|(key, _)| key).collect();
    assert!(nonces.0.len() > 800 && keys.len() > 100 && reuses > 20);
}
