//! Searching, following and compressing a file channel's history.

use std::ops::ControlFlow;
use std::path::Path;
use std::time::{Duration, SystemTime};

use penstock::channel::inspect::{Follower, Inspector, Query, Searched};
use penstock::channel::{Compression, Encryption, Key, Seek};
use penstock::{FileChannel, FileChannelConfig};

use super::{config, drain, numbers, put_numbers, segments};
use crate::support::wait_for;

fn with_history(dir: &Path) -> FileChannelConfig {
    let mut config = config(dir);
    (config.retention, config.max_file_size) = (Some(Duration::from_secs(3600)), 64 << 10);
    config
}

fn inspect(config: &FileChannelConfig) -> Inspector {
    let inspector = Inspector::open(config.disk.clone(), &config.data_dirs).unwrap();
    inspector.with_keys(config.keys.clone())
}

fn gather(all: &mut Vec<u64>, found: Searched) -> ControlFlow<()> {
    let Searched::Events(events) = found else {
        panic!("{found:?}")
    };
    all.extend(numbers(&events));
    ControlFlow::Continue(())
}

fn search(inspector: &Inspector, query: &Query) -> Vec<u64> {
    let (readable, mut all) = (inspector.ledger().readable(), Vec::new());
    let _ = (inspector.search(&readable, query, |it| gather(&mut all, it))).unwrap();
    all
}

fn query(text: &str, since: Option<SystemTime>, until: Option<SystemTime>) -> Query {
    let mut query = Query::default();
    (query.text, query.since, query.until) = (text.into(), since, until);
    query
}

#[test]
fn history_is_found_by_text_and_time_before_while_and_after_it_is_compressed() {
    let key = Key::new("key", &[1; 32]).unwrap();
    for encryption in [Encryption::Off, Encryption::With(key.clone())] {
        let dir = tempfile::tempdir().unwrap();
        let mut config = with_history(dir.path());
        (config.encryption, config.keys) = (encryption, vec![key.clone()]);
        let channel = FileChannel::open_with(config.clone()).unwrap();
        (0..30).for_each(|it| put_numbers(&channel, it * 100..(it + 1) * 100));
        let first_end = SystemTime::now();
        std::thread::sleep(Duration::from_millis(1100));
        let second_start = SystemTime::now();
        (30..60).for_each(|it| put_numbers(&channel, it * 100..(it + 1) * 100));
        assert_eq!(drain(&channel).len(), 6000);
        let (early, plain_bytes) = (inspect(&config), channel.disk_bytes().unwrap());
        let check = |inspector: &Inspector| {
            let find = |text, since, until| search(inspector, &query(text, since, until));
            assert!(find("", None, Some(first_end)).into_iter().eq(0..3000));
            assert!(
                find("", Some(second_start), None)
                    .into_iter()
                    .eq(3000..6000)
            );
            assert_eq!(find("777", None, None), [777, 1777, 2777, 3777, 4777, 5777]);
            assert_eq!(find("777", Some(second_start), None), [3777, 4777, 5777]);
            // The end of one body and the start of the next are no match.
            assert!(find(" 12", None, None).is_empty());
        };
        drop(channel);
        config.history_compression = Compression::Zstd;
        let channel = FileChannel::open_with(config.clone()).unwrap();
        wait_for("the compression", || {
            check(&inspect(&config));
            let sizes = segments(dir.path())
                .into_iter()
                .flat_map(|it| it.metadata());
            sizes.map(|it| it.len()).sum::<u64>() < plain_bytes / 4
        });
        check(&early);
        let outcome = channel.seek(Seek::Time(second_start)).unwrap();
        assert_eq!(outcome.position.0, 3000);
        assert_eq!(inspect(&config).verify(|_| {}).unwrap(), []);
        assert!(drain(&channel).into_iter().eq(3000..6000));
    }
}

#[test]
fn a_follower_gets_each_event_once_through_new_segments_and_openings() {
    let dir = tempfile::tempdir().unwrap();
    let config = with_history(dir.path());
    drop(FileChannel::open_with(config.clone()).unwrap());
    let mut follower = Follower::new(inspect(&config), Query::default()).unwrap();
    let mut all = Vec::new();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for opening in 0..4 {
                let channel = FileChannel::open_with(config.clone()).unwrap();
                for first in (opening * 2000..(opening + 1) * 2000).step_by(50) {
                    put_numbers(&channel, first..first + 50);
                    drain(&channel);
                }
            }
        });
        wait_for("all events", || {
            let _ = follower.poll(|_, it| gather(&mut all, it)).unwrap();
            all.len() >= 8000
        });
    });
    assert!(all.into_iter().eq(0..8000));
}
