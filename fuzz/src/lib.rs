//! A small channel on a simulated disk, for fuzz targets to spoil and then use.

use std::ops::ControlFlow;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use penstock::channel::inspect::{Follower, Inspector, Query, Repair};
use penstock::channel::{Compression, Seek, SeqSet};
use penstock::disk::SimDisk;
use penstock::{FileChannel, FileChannelConfig};

fn config(disk: &SimDisk) -> FileChannelConfig {
    let mut config = FileChannelConfig::new("/data");
    config.checkpoint_dir = Some("/checkpoint".into());
    config.limits.capacity = u64::MAX;
    config.limits.keep_alive = std::time::Duration::ZERO;
    (config.max_file_size, config.minimum_required_space) = (8192, 0);
    config.retention = Some(Duration::from_secs(1 << 30));
    config.history_compression = Compression::Lz4;
    (config.disk, config.background_thread) = (disk.shared(), false);
    config
}

/// A closed channel with two readers and three segments of three events each. The first is history,
/// and compressed.
pub fn small_channel() -> SimDisk {
    thread_local! {
        static ORIGINAL: SimDisk = {
            let disk = SimDisk::new(1);
            for opening in 0..3 {
                let channel = FileChannel::open_with(config(&disk)).unwrap();
                let readers = ["default", "other"].map(|name| channel.reader(name).unwrap());
                let mut put = channel.put().unwrap();
                ["a", "b", "c"].iter().for_each(|body| put.put(body.repeat(40)).unwrap());
                put.set_cursor("input", "3").unwrap();
                put.commit().unwrap();
                for reader in readers.iter().filter(|_| opening == 0) {
                    let mut take = reader.take().unwrap();
                    take.take(3).unwrap();
                    take.commit().unwrap();
                }
                channel.maintain().unwrap();
            }
            disk
        };
    }
    ORIGINAL.with(|disk| disk.fork(1))
}

/// Its view for the tools.
pub fn inspect(disk: &SimDisk) -> penstock::Result<Inspector> {
    Inspector::open(disk.shared(), &[PathBuf::from("/data")])
}

/// Does to the channel all that users can. Any step may fail, but none may panic or hang.
pub fn exercise(disk: &SimDisk) {
    if let Ok(inspector) = inspect(disk) {
        let _ = inspector.verify(|_| {});
        inspector.events(inspector.ledger().queued()).for_each(drop);
        let records = inspector
            .all_segments()
            .iter()
            .flat_map(|segment| inspector.records(segment));
        records.flatten().for_each(drop);
        let (mut query, go_on) = (Query::default(), ControlFlow::<()>::Continue(()));
        (query.since, query.text) = (
            Some(SystemTime::UNIX_EPOCH + Duration::from_secs(1)),
            "b".into(),
        );
        let _ = inspector.search(&inspector.ledger().readable(), &query, |_| go_on);
        let _ = Follower::new(inspector, query).and_then(|mut it| it.poll(|_, _| go_on));
    }
    let _ = repair(&disk.fork(2));
    let _ = put_and_drain(disk);
}

fn repair(disk: &SimDisk) -> penstock::Result<()> {
    let repair = Repair::open(config(disk))?;
    let damage = repair.inspector().verify(|_| {})?;
    damage
        .iter()
        .try_for_each(|damage| repair.salvage(damage).map(drop))?;
    repair.mend(&damage, &SeqSet::default(), 0)
}

fn put_and_drain(disk: &SimDisk) -> penstock::Result<()> {
    let channel = FileChannel::open_with(config(disk))?;
    channel.maintain()?;
    channel
        .reader("other")?
        .seek(Seek::Time(SystemTime::now()))?;
    channel.rewind(Seek::Oldest)?;
    let mut put = channel.put()?;
    put.put("new")?;
    put.commit()?;
    let mut last = None;
    loop {
        let mut take = channel.take()?;
        let events = take.take(1000)?;
        take.commit()?;
        match events.iter().last() {
            Some(event) => last = Some(event.to_event()),
            None => break,
        }
    }
    assert_eq!(
        last,
        Some(penstock::Event::new("new")),
        "a committed put was lost"
    );
    channel.close()
}
