use std::io::ErrorKind;

use super::*;
use crate::disk::{Access, BLOCK_BYTES, File, Open, SECTOR_BYTES};

fn create(disk: &SimDisk, path: &str) -> Box<dyn File> {
    (disk.open(path.as_ref(), Open::Create(Access::Private))).unwrap()
}

/// A disk whose file `/f` holds `bytes`, durably.
fn disk_with(bytes: &[u8]) -> (SimDisk, Box<dyn File>) {
    let disk = SimDisk::new(1);
    disk.write_file("/f", bytes).unwrap();
    let file = disk.open("/f".as_ref(), Open::Write).unwrap();
    (disk, file)
}

/// Everything that `look` sees after many different power cuts.
fn outcomes<T: Ord>(disk: &SimDisk, look: impl Fn(&SimDisk) -> T) -> Vec<T> {
    let seen = (0..500).map(|seed| {
        let fork = disk.fork(seed);
        fork.cut_power();
        fork.restart();
        look(&fork)
    });
    seen.collect::<BTreeSet<_>>().into_iter().collect()
}

fn text(disk: &SimDisk, path: &str) -> String {
    (disk.read_file(path)).map_or("-".into(), |bytes| String::from_utf8(bytes).unwrap())
}

#[test]
fn each_unsynced_sector_survives_whole_at_any_of_its_versions() {
    let (disk, mut file) = disk_with(&[0; 2 * SECTOR_BYTES]);
    file.write_at(&[1; 2 * SECTOR_BYTES], 0).unwrap();
    file.write_at(&[2; 2 * SECTOR_BYTES], 0).unwrap();
    let sectors = |disk: &SimDisk| {
        let bytes = disk.read_file("/f").unwrap();
        let (first, second) = (bytes[0], bytes[SECTOR_BYTES]);
        assert_eq!(
            bytes,
            [[first; SECTOR_BYTES], [second; SECTOR_BYTES]].concat()
        );
        (first, second)
    };
    assert_eq!(outcomes(&disk, sectors).len(), 9);
    file.sync().unwrap();
    assert_eq!(outcomes(&disk, sectors), [(2, 2)]);
}

#[test]
fn an_unsynced_append_is_lost_kept_or_left_as_zeros() {
    let (disk, mut file) = disk_with(b"a");
    file.write_at(b"b", 1).unwrap();
    assert_eq!(outcomes(&disk, |disk| text(disk, "/f")), ["a", "a\0", "ab"]);
}

#[test]
fn a_synced_truncation_never_gives_its_bytes_back() {
    let (disk, mut file) = disk_with(b"abc");
    file.set_len(1).unwrap();
    assert!(outcomes(&disk, |disk| text(disk, "/f")).contains(&"abc".into()));
    file.sync().unwrap();
    file.set_len(2).unwrap();
    assert_eq!(outcomes(&disk, |disk| text(disk, "/f")), ["a", "a\0"]);
}

#[test]
fn a_file_is_safe_only_once_every_directory_above_it_is_synced() {
    let disk = SimDisk::new(1);
    disk.create_dir("/d".as_ref(), Access::Private).unwrap();
    let mut file = create(&disk, "/d/f");
    file.write_at(b"a", 0).unwrap();
    file.sync().unwrap();
    for dir in ["/d", "/"] {
        assert_eq!(outcomes(&disk, |disk| text(disk, "/d/f")), ["-", "a"]);
        disk.sync_dir(dir.as_ref()).unwrap();
    }
    assert_eq!(outcomes(&disk, |disk| text(disk, "/d/f")), ["a"]);
}

#[test]
fn a_renamed_file_always_has_exactly_one_name() {
    let (disk, _) = disk_with(b"a");
    disk.rename("/f".as_ref(), "/g".as_ref()).unwrap();
    disk.rename("/g".as_ref(), "/h".as_ref()).unwrap();
    create(&disk, "/f");
    let names = |disk: &SimDisk| ["/f", "/g", "/h"].map(|path| text(disk, path)).join(",");
    assert_eq!(
        outcomes(&disk, names),
        [",-,a", ",a,-", "-,-,a", "-,a,-", "a,-,-"]
    );
}

#[test]
fn what_a_failed_sync_missed_reads_back_but_is_saved_only_by_writing_it_again() {
    let mut missed = 0;
    for seed in 0..20 {
        let disk = disk_with(b"a").0.fork(seed);
        let mut file = disk.open("/f".as_ref(), Open::Write).unwrap();
        file.write_at(b"b", 0).unwrap();
        disk.fail_next(Op::Sync, Fault::Io);
        file.sync().unwrap_err();
        file.sync().unwrap();
        assert_eq!(text(&disk, "/f"), "b");
        disk.evict_cache();
        let saved = text(&disk, "/f");
        assert_eq!(outcomes(&disk, |disk| text(disk, "/f")), [saved.as_str()]);
        missed += usize::from(saved == "a");
        file.write_at(b"b", 0).unwrap();
        file.sync().unwrap();
        assert_eq!(outcomes(&disk, |disk| text(disk, "/f")), ["b"]);
    }
    assert!(missed > 0);
}

#[test]
fn a_kill_keeps_the_page_cache_but_not_handles_or_locks() {
    let (disk, mut file) = disk_with(b"a");
    let old_lock = disk.lock("/".as_ref()).unwrap();
    file.write_at(b"b", 0).unwrap();
    disk.kill();
    disk.restart();
    file.sync().unwrap_err();
    assert_eq!(text(&disk, "/f"), "b");
    assert_eq!(outcomes(&disk, |disk| text(disk, "/f")), ["a", "b"]);
    let _lock = disk.lock("/".as_ref()).unwrap();
    drop(old_lock);
    let refused = disk.lock("/".as_ref()).err().unwrap();
    assert_eq!(refused.kind(), ErrorKind::WouldBlock);
}

#[test]
fn a_deleted_file_gives_its_inode_to_the_next() {
    let (disk, file) = disk_with(b"a");
    let id = file.metadata().unwrap().id;
    drop(file);
    disk.remove("/f".as_ref()).unwrap();
    disk.sync_dir("/".as_ref()).unwrap();
    assert_eq!(create(&disk, "/g").metadata().unwrap().id, id);
}

#[test]
fn a_full_disk_takes_overwrites_only_and_frees_space_at_the_last_close() {
    let (disk, mut file) = disk_with(b"");
    disk.set_free_bytes(Some(BLOCK_BYTES as u64));
    let error = file.write_at(&[1; BLOCK_BYTES + 1], 0).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::StorageFull);
    assert_eq!(disk.read_file("/f").unwrap(), [1; BLOCK_BYTES]);
    file.write_at(&[2; BLOCK_BYTES], 0).unwrap();
    file.allocate(BLOCK_BYTES as u64 + 1).unwrap_err();
    disk.remove("/f".as_ref()).unwrap();
    assert_eq!(disk.free_bytes("/".as_ref()).unwrap(), 0);
    drop(file);
    assert_eq!(disk.free_bytes("/".as_ref()).unwrap(), BLOCK_BYTES as u64);
}

#[test]
fn damage_outlives_a_power_cut_but_not_a_write() {
    let (disk, _) = disk_with(&[0; 2 * SECTOR_BYTES]);
    disk.flip_bit("/f", 0, 3).unwrap();
    disk.make_unreadable("/f", 600).unwrap();
    disk.cut_power();
    disk.restart();
    let mut file = disk.open("/f".as_ref(), Open::Write).unwrap();
    assert_eq!(file.map(0, SECTOR_BYTES).unwrap()[0], 8);
    file.read_at(&mut [0; 2], 511).unwrap_err();
    file.write_at(&[0; SECTOR_BYTES], 512).unwrap();
    assert_eq!(file.read_at(&mut [0; 2], 511).unwrap(), 2);
}

#[test]
fn power_can_be_cut_at_a_chosen_operation_and_history_shows_each_step() {
    let (disk, mut file) = disk_with(b"a");
    disk.keep_history();
    disk.fail_after(2, Fault::PowerCut);
    file.write_at(b"b", 0).unwrap();
    file.sync().unwrap();
    file.set_len(0).unwrap_err();
    assert!(!disk.is_running());
    let history = disk.take_history();
    let seen = (history.iter()).map(|step| outcomes(step, |disk| text(disk, "/f")).concat());
    assert_eq!(seen.collect::<Vec<_>>(), ["a", "ab", "b"]);
}
