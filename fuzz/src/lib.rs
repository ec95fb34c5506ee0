//! A small channel on a simulated disk, for fuzz targets to spoil and then use.

use std::path::PathBuf;

use penstock::channel::SeqSet;
use penstock::channel::inspect::{Inspector, Repair};
use penstock::disk::SimDisk;
use penstock::{FileChannel, FileChannelConfig};

fn config(disk: &SimDisk) -> FileChannelConfig {
    let mut config = FileChannelConfig::new("/data");
    config.checkpoint_dir = Some("/checkpoint".into());
    config.limits.capacity = u64::MAX;
    config.limits.keep_alive = std::time::Duration::ZERO;
    (config.max_file_size, config.minimum_required_space) = (8192, 0);
    (config.disk, config.background_thread) = (disk.shared(), false);
    config
}

/// A closed channel of two segments with three events each.
pub fn small_channel() -> SimDisk {
    thread_local! {
        static ORIGINAL: SimDisk = {
            let disk = SimDisk::new(1);
            for _ in 0..2 {
                let channel = FileChannel::open_with(config(&disk)).unwrap();
                let mut put = channel.put().unwrap();
                ["a", "b", "c"].iter().for_each(|body| put.put(body).unwrap());
                put.set_cursor("input", "3").unwrap();
                put.commit().unwrap();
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
            .segments()
            .iter()
            .flat_map(|segment| inspector.records(segment));
        records.flatten().for_each(drop);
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
