//! A channel whose files are deleted, moved or replaced while it is open.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use penstock::{Channel, Error, FileChannel};
use tempfile::TempDir;

use super::{config, copy_of, drain, files, open, put_numbers, segments, take_numbers};

fn copy_dir(from: &Path, to: &Path) {
    fs::rename(copy_of(from).keep(), to).unwrap();
}

/// A channel in `data` with ten events, of which `copy` is a copy.
fn copied() -> (TempDir, [PathBuf; 2], FileChannel) {
    let root = tempfile::tempdir().unwrap();
    let [data, copy] = ["data", "copy"].map(|name| root.path().join(name));
    let channel = open(&data);
    put_numbers(&channel, 0..10);
    copy_dir(&data, &copy);
    (root, [data, copy], channel)
}

fn try_put(channel: &Channel, bytes: usize) -> Result<(), Error> {
    let mut put = channel.put()?;
    put.put(format!("99{}", " ".repeat(bytes)))?;
    put.set_cursor("in", "99")?;
    put.commit()
}

fn contents(dir: &Path) -> Vec<(PathBuf, Vec<u8>)> {
    let read = |path: PathBuf| (path.clone(), fs::read(path).unwrap());
    files(dir).into_iter().map(read).collect()
}

#[test]
fn the_very_next_put_fails_and_takes_still_save_what_is_in_memory() {
    let losses: [fn(&Path); 3] = [
        |data| fs::remove_dir_all(data).unwrap(),
        |data| fs::rename(data, data.with_file_name("away")).unwrap(),
        |data| {
            segments(data)
                .iter()
                .for_each(|it| fs::remove_file(it).unwrap())
        },
    ];
    // The larger needs a new segment.
    for (lose, bytes) in losses.into_iter().flat_map(|it| [(it, 1), (it, 1 << 20)]) {
        let (_root, [data, _], channel) = copied();
        lose(&data);
        for _ in 0..2 {
            let error = try_put(&channel, bytes).unwrap_err().to_string();
            assert!(error.contains("was deleted or moved"), "{error}");
        }
        assert_eq!(channel.cursor("in").unwrap(), None);
        assert_eq!(drain(&channel), Vec::from_iter(0..10));
        channel.close().unwrap();
        assert!(!data.exists() || segments(&data).is_empty());
    }
}

#[test]
fn it_goes_on_from_a_copy_and_counts_what_that_lacks() {
    let (_root, [data, copy], channel) = copied();
    put_numbers(&channel, 10..13);
    assert_eq!(take_numbers(&channel, 2), [0, 1]);
    fs::remove_dir_all(&data).unwrap();
    fs::rename(&copy, &data).unwrap();
    try_put(&channel, 1).unwrap_err();
    put_numbers(&channel, 20..30);
    assert_eq!(channel.stats().damaged_events, 3);
    assert!(matches!(FileChannel::open(&data), Err(Error::Locked(_))));
    drop(channel);
    assert_eq!(drain(&open(&data)), Vec::from_iter((0..10).chain(20..30)));
}

#[test]
fn a_failed_put_that_came_back_with_its_directory_shows_in_its_cursor() {
    let (root, [data, _], channel) = copied();
    fs::rename(&data, root.path().join("away")).unwrap();
    let error = try_put(&channel, 1).unwrap_err();
    assert!(matches!(error, Error::CommitUnknown(_)), "{error}");
    assert_eq!(take_numbers(&channel, 8).len(), 8);
    fs::rename(root.path().join("away"), &data).unwrap();
    assert_eq!(channel.cursor("in").unwrap().unwrap(), b"99");
    assert_eq!(drain(&channel), [8, 9, 99]);
}

#[test]
fn a_copy_that_is_still_being_written_is_waited_for() {
    let (_root, [data, copy], channel) = copied();
    fs::remove_dir_all(&data).unwrap();
    try_put(&channel, 1).unwrap_err();
    copy_dir(&copy, &data);
    let bytes = fs::read(&segments(&copy)[0]).unwrap();
    let mut file = fs::File::create(&segments(&data)[0]).unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for piece in bytes[..1500].chunks(100).chain([&bytes[1500..]]) {
                std::thread::sleep(Duration::from_millis(80));
                file.write_all(piece).unwrap();
            }
        });
        while try_put(&channel, 1).is_err() {}
    });
    assert_eq!(drain(&channel), Vec::from_iter((0..10).chain([99])));
}

#[test]
fn a_copy_that_another_channel_has_opened_in_its_place_is_left_alone() {
    let (_root, [data, copy], channel) = copied();
    fs::remove_dir_all(&data).unwrap();
    fs::rename(&copy, &data).unwrap();
    let mut quiet = config(&data);
    quiet.background_thread = false;
    let _other = FileChannel::open_with(quiet).unwrap();
    let before = contents(&data);
    try_put(&channel, 1 << 20).unwrap_err();
    assert!(matches!(try_put(&channel, 1), Err(Error::Locked(_))));
    drop(channel);
    assert!(contents(&data) == before);
}
