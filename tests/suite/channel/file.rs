//! What only the file channel promises: files, reopening and space.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use penstock::{Error, FileChannel, FileChannelConfig};

use super::{config, drain, open, put_numbers, segments, take_numbers};

#[test]
fn events_takes_and_cursors_survive_reopening() {
    let dir = tempfile::tempdir().unwrap();
    let channel = open(dir.path());
    put_numbers(&channel, 0..10);
    let mut abandoned = channel.take().unwrap();
    abandoned.take(2).unwrap();
    let mut take = channel.take().unwrap();
    take.take(3).unwrap();
    take.set_cursor("out", "5").unwrap();
    let _unawaited = take.submit().unwrap();
    let stats = channel.flush().map(|()| channel.stats()).unwrap();
    drop((abandoned, channel));
    for _ in 0..3 {
        let reopened = open(dir.path());
        assert_eq!(reopened.cursor("out").unwrap().unwrap(), b"5");
        assert_eq!(
            (reopened.stats().events, reopened.stats().bytes),
            (7, stats.bytes)
        );
        assert_eq!(reopened.damage(), []);
    }
    assert_eq!(drain(&open(dir.path())), [0, 1, 5, 6, 7, 8, 9]);
    assert!(drain(&open(dir.path())).is_empty());
}

#[test]
fn no_taker_sees_a_put_before_its_sync_and_one_sync_serves_many() {
    let dir = tempfile::tempdir().unwrap();
    let mut config = config(dir.path());
    config.background_thread = false;
    let channel = FileChannel::open_with(config).unwrap();
    let chain = channel.chain().unwrap();
    let submit = |number: u64| {
        let mut put = chain.put();
        put.put(number.to_string()).unwrap();
        put.submit().unwrap()
    };
    let tickets: Vec<_> = (0..100).map(submit).collect();
    assert!(channel.take().unwrap().take(1).unwrap().is_empty());
    tickets.iter().for_each(|ticket| ticket.wait().unwrap());
    assert_eq!(channel.stats().syncs, 1);
    assert_eq!(drain(&channel), Vec::from_iter(0..100));
}

#[test]
fn the_lock_admits_one_writer_and_shuts_out_flume() {
    let dir = tempfile::tempdir().unwrap();
    let channel = open(dir.path());
    assert!(matches!(
        FileChannel::open(dir.path()),
        Err(Error::Locked(_))
    ));
    // Java's `FileLock` is a POSIX lock, and the refused open must not have dropped ours.
    let inode =
        std::os::unix::fs::MetadataExt::ino(&fs::metadata(dir.path().join("in_use.lock")).unwrap());
    let is_locked = || {
        let locks = fs::read_to_string("/proc/locks").unwrap();
        locks
            .lines()
            .any(|lock| lock.contains("POSIX") && lock.contains(&format!(":{inode} ")))
    };
    // That list can skip entries while other tests change it.
    assert!((0..20).any(|_| is_locked()));
    channel.close().unwrap();
    open(dir.path());
}

#[test]
fn its_files_are_private() {
    let dir = tempfile::tempdir().unwrap();
    let data = dir.path().join("deep/data");
    put_numbers(&open(&data), 0..1);
    let files = fs::read_dir(&data)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    for path in files.chain([data.clone()]) {
        assert_eq!(
            fs::metadata(&path).unwrap().permissions().mode() & 0o077,
            0,
            "{path:?}"
        );
    }
}

#[test]
fn segments_are_reused_without_their_old_frames_coming_back() {
    let dir = tempfile::tempdir().unwrap();
    let mut config = config(dir.path());
    config.max_file_size = 32 << 10;
    let channel = FileChannel::open_with(config).unwrap();
    let inode = |path| std::os::unix::fs::MetadataExt::ino(&fs::metadata(path).unwrap());
    let mut kept_open = Vec::new();
    for round in 0..200 {
        put_numbers(&channel, round * 50..round * 50 + 50);
        assert!(
            take_numbers(&channel, 50)
                .into_iter()
                .eq(round * 50..round * 50 + 50)
        );
        // An open file's inode cannot go to a new one.
        let newest = segments(dir.path()).pop().unwrap();
        kept_open.push((inode(newest.clone()), fs::File::open(newest).unwrap()));
        assert!(segments(dir.path()).len() <= 3);
    }
    let files: std::collections::BTreeSet<_> = kept_open.iter().map(|(inode, _)| inode).collect();
    assert!(
        files.len() <= 10,
        "{} files for about 40 segments",
        files.len()
    );
    put_numbers(&channel, [7]);
    let copy = super::copy_of(dir.path());
    let recovered = open(copy.path());
    assert_eq!((drain(&recovered), recovered.damage()), (vec![7], vec![]));
}

#[test]
fn a_drained_channel_gives_its_space_back_unasked() {
    let dir = tempfile::tempdir().unwrap();
    let channel = open(dir.path());
    (0..10).for_each(|_| put_numbers(&channel, 0..10_000));
    let disk_bytes = || {
        let lens = segments(dir.path())
            .into_iter()
            .filter_map(|path| fs::metadata(path).ok());
        lens.map(|file| file.len()).sum::<u64>()
    };
    assert!(disk_bytes() > 10 << 20);
    assert_eq!(drain(&channel).len(), 100_000);
    let deadline = std::time::Instant::now() + std::time::Duration::from_secs(60);
    while disk_bytes() > 1 << 20 {
        assert!(
            std::time::Instant::now() < deadline,
            "{} bytes remain",
            disk_bytes()
        );
        std::thread::sleep(std::time::Duration::from_millis(50));
    }
    assert_eq!(segments(dir.path()).len(), 1);
}

#[test]
fn below_the_minimum_space_puts_are_refused_and_takes_work() {
    let dir = tempfile::tempdir().unwrap();
    put_numbers(&open(dir.path()), 0..5);
    let mut config = config(dir.path());
    config.minimum_required_space = u64::MAX / 2;
    config.limits.keep_alive = std::time::Duration::ZERO;
    let channel = FileChannel::open_with(config).unwrap();
    let mut put = channel.put().unwrap();
    put.put("5").unwrap();
    assert!(matches!(put.commit(), Err(Error::DiskFull { .. })));
    assert_eq!(drain(&channel), [0, 1, 2, 3, 4]);
}

fn spread(dirs: &[&std::path::Path]) -> Result<FileChannel, Error> {
    let mut config = FileChannelConfig::with_data_dirs(dirs.iter().copied());
    (config.minimum_required_space, config.max_file_size) = (0, 16 << 10);
    FileChannel::open_with(config)
}

#[test]
fn directories_alternate_and_a_missing_one_stops_the_channel() {
    let root = tempfile::tempdir().unwrap();
    let [a, b, away, other] = ["a", "b", "away", "other"].map(|name| root.path().join(name));
    put_numbers(&spread(&[&a]).unwrap(), 0..50);
    let channel = spread(&[&a, &b]).unwrap();
    (1..20).for_each(|n| put_numbers(&channel, n * 50..n * 50 + 50));
    drop(channel);
    assert!(segments(&a).len() > 2 && segments(&a).len().abs_diff(segments(&b).len()) <= 1);

    fs::rename(&b, &away).unwrap();
    fs::create_dir(&b).unwrap();
    let error = spread(&[&a, &b]).unwrap_err().to_string();
    assert!(
        error.contains("/b\" holds nothing of its channel: is its disk mounted?"),
        "{error}"
    );
    assert_eq!(fs::read_dir(&b).unwrap().count(), 0);
    assert!(
        spread(&[&a])
            .unwrap_err()
            .to_string()
            .contains("Found 1 of 2")
    );
    drop(open(&other));
    assert!(
        spread(&[&a, &other])
            .unwrap_err()
            .to_string()
            .contains("another channel")
    );
    assert_eq!(
        drain(&spread(&[&away, &a]).unwrap()),
        Vec::from_iter(0..1000)
    );
}

#[test]
fn a_checkpoint_without_its_data_directory_stops_the_channel() {
    let root = tempfile::tempdir().unwrap();
    let mut config = config(&root.path().join("data"));
    config.checkpoint_dir = Some(root.path().join("checkpoint"));
    put_numbers(&FileChannel::open_with(config.clone()).unwrap(), 0..5);
    fs::remove_dir_all(root.path().join("data")).unwrap();
    let error = FileChannel::open_with(config.clone())
        .unwrap_err()
        .to_string();
    assert!(error.contains("is its disk mounted?"), "{error}");
    fs::remove_file(root.path().join("checkpoint/penstock.checkpoint")).unwrap();
    assert!(drain(&FileChannel::open_with(config).unwrap()).is_empty());
}

#[test]
fn it_need_not_create_a_channel() {
    let root = tempfile::tempdir().unwrap();
    let mut config = config(&root.path().join("typo"));
    config.create = false;
    assert!(matches!(
        FileChannel::open_with(config),
        Err(Error::NotFound(_))
    ));
    assert_eq!(fs::read_dir(root.path()).unwrap().count(), 0);
}

#[test]
fn events_name_the_opening_that_wrote_them_unless_its_header_is_damaged() {
    let dir = tempfile::tempdir().unwrap();
    let spans = |channel: &FileChannel| {
        let events = channel.take().unwrap().take(100).unwrap();
        events.spans().collect::<Vec<_>>()
    };
    let channel = open(dir.path());
    put_numbers(&channel, 0..3);
    let first = spans(&channel).remove(0);
    drop(channel);
    let channel = open(dir.path());
    put_numbers(&channel, 3..5);
    let both = spans(&channel);
    assert_eq!(both[0], first);
    assert!(first.0.is_some() && both[1].0.is_some() && both[1].0 != first.0);
    drop(channel);

    let oldest = &segments(dir.path())[0];
    let mut bytes = fs::read(oldest).unwrap();
    bytes[25] ^= 1;
    fs::write(oldest, bytes).unwrap();
    let channel = open(dir.path());
    assert_eq!(spans(&channel), [(None, first.1), both[1].clone()]);
    assert_eq!(channel.stats().delivered_before.0, 0);
    drain(&channel);
    assert_eq!(channel.stats().delivered_before.0, 5);
}

#[test]
fn a_put_that_ignores_the_capacity_may_use_half_of_the_minimum_required_space() {
    let disk = penstock::disk::SimDisk::new(1);
    disk.set_free_bytes(Some(3 << 20));
    let mut config = FileChannelConfig::new("/data");
    (config.disk, config.minimum_required_space) = (disk.shared(), 4 << 20);
    (config.limits.keep_alive, config.background_thread) = (Default::default(), false);
    let channel = FileChannel::open_with(config).unwrap();
    let try_put = |is_urgent, bytes| {
        let mut put = channel.put().unwrap();
        if is_urgent {
            put.ignore_capacity();
        }
        put.put(vec![0; bytes]).and_then(|()| put.commit())
    };
    try_put(true, 300_000).unwrap();
    assert!(matches!(try_put(false, 1), Err(Error::DiskFull { .. })));
    assert!(matches!(
        try_put(true, 1 << 20),
        Err(Error::DiskFull { .. })
    ));
}
