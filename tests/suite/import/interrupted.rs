//! Imports that are cut short, and Flume running again afterwards, on the simulated disk.

use penstock::disk::{Disk, Fault, SimDisk};
use penstock::internal::flume::key_store::KeyStore;

use super::logs::Log;
use super::{Case, bodies, drain, numbered, open};

const DATA: &[&str] = &["/data"];

/// The disk as it is at about `count` moments of an import, each after a power cut.
fn cut_short(disk: &SimDisk, count: usize, import: impl FnOnce()) -> Vec<SimDisk> {
    disk.keep_history();
    import();
    let history = disk.take_history();
    let step = (history.len() / count) | 1;
    let moments = history.into_iter().skip(step / 2).step_by(step);
    let cut = |disk: &SimDisk| {
        disk.cut_power();
        disk.restart();
    };
    moments.inspect(cut).collect()
}

/// How many events the channel has, without importing more.
fn held(disk: &SimDisk, dirs: &[&str]) -> u64 {
    let dirs: Vec<_> = dirs.iter().map(Into::into).collect();
    let inspector = penstock::channel::inspect::Inspector::open(disk.shared(), &dirs);
    inspector.map_or(0, |inspector| inspector.ledger().queued().len())
}

#[test]
fn every_recorded_case_arrives_exactly_wherever_the_power_fails() {
    for case in Case::all().into_iter().map(Case::trimmed) {
        // The key store is read from the real disk, and takes a second to open.
        let sandbox = case.in_sandbox("");
        let key_store = (case.name == "encrypted").then(|| KeyStore {
            file: sandbox.path("test.keystore"),
            password_file: sandbox.path("test.password"),
            ..KeyStore::default()
        });
        let open = |disk: &SimDisk| open(disk, case.data_dirs(), key_store.clone()).unwrap();
        let disk = case.on_sim_disk();
        let mut moments = cut_short(&disk, 30, || drop(open(&disk)));
        let is_midway = |disk: &SimDisk| {
            (1..case.expected.len() as u64).contains(&held(disk, case.data_dirs()))
        };
        if key_store.is_some() {
            moments = Vec::from_iter(moments.into_iter().find(is_midway));
        }
        assert!(
            moments.iter().any(is_midway) || case.expected.len() < 100,
            "{}",
            case.name
        );
        for disk in moments {
            case.assert_delivered(drain(&open(&disk)));
            assert_eq!(drain(&open(&disk)), [], "it is imported once");
            for (path, bytes) in &case.files {
                assert!(disk.read_file(format!("/{}", path.display())).unwrap() == *bytes);
            }
        }
    }
}

#[test]
fn interleaved_transactions_arrive_once_in_commit_order_through_failures() {
    let (disk, mut log) = (SimDisk::new(1), Log::new(1, 1000));
    let events = numbered(0..600);
    for (round, pair) in (0..).zip(events.chunks(200)) {
        let (early, late) = pair.split_at(100);
        for (early, late) in early.iter().zip(late) {
            log.put(2 * round + 1, late);
            log.put(2 * round, early);
        }
        log.commit(2 * round);
        log.commit(2 * round + 1);
    }
    log.save_on(&disk);
    for disk in cut_short(&disk, 20, || drop(open(&disk, DATA, None))) {
        disk.fail_after(150, Fault::Io);
        drop(open(&disk, DATA, None));
        disk.heal();
        assert_eq!(bodies(drain(&open(&disk, DATA, None).unwrap())), events);
    }
}

#[test]
fn after_flume_has_run_again_only_what_the_channel_never_had_is_imported() {
    let (disk, mut first) = (SimDisk::new(1), Log::new(1, 1000));
    let pointers = first.put_all(&numbered(0..600));
    first.save_on(&disk);
    let mut second = Log::new(2, 5000);
    second.take_all(&pointers[..200]);
    second.put_all(&numbered(600..700));
    let mut moments = std::collections::BTreeSet::new();
    for disk in cut_short(&disk, 100, || drop(open(&disk, DATA, None))) {
        let held = held(&disk, DATA) as usize;
        moments.insert(held);
        second.save_on(&disk);
        let expected = numbered((0..held).chain(held.max(200)..700));
        assert_eq!(bodies(drain(&open(&disk, DATA, None).unwrap())), expected);
    }
    assert!(moments.len() > 3, "{moments:?}");
}

#[test]
fn a_log_that_has_grown_or_that_reuses_a_number_is_noticed() {
    let (disk, mut log) = (SimDisk::new(1), Log::new(1, 1000));
    for numbers in [0..30, 30..50] {
        log.put_all(&numbered(numbers.clone()));
        log.save_on(&disk);
        assert_eq!(
            bodies(drain(&open(&disk, DATA, None).unwrap())),
            numbered(numbers)
        );
    }
    // The old files were deleted, so Flume counts from 1 again, and its clock is behind.
    let mut log = Log::new(1, 7);
    log.put_all(&numbered(50..60));
    log.save_on(&disk);
    assert_eq!(
        bodies(drain(&open(&disk, DATA, None).unwrap())),
        numbered(50..60)
    );
}

#[test]
fn nothing_is_copied_without_room_for_all_of_it() {
    let case = Case::named("ring-wrapped").trimmed();
    let disk = SimDisk::new(1);
    drop(open(&disk, DATA, None).unwrap());
    case.write_to(&disk);
    disk.set_free_bytes(Some(20_000));
    let error = format!("{:#}", open(&disk, DATA, None).unwrap_err());
    assert!(error.contains("bytes free and needs"), "{error}");
    assert_eq!(held(&disk, DATA), 0);
    disk.set_free_bytes(None);
    case.assert_delivered(drain(&open(&disk, DATA, None).unwrap()));
}

#[test]
fn a_backlog_over_the_capacity_is_taken_whole_and_then_the_capacity_holds() {
    let case = Case::named("clean-backlog").trimmed();
    let channel = open(&case.on_sim_disk(), DATA, None).unwrap();
    assert_eq!(
        (channel.stats().events, channel.limits().capacity),
        (220, 20)
    );
    let mut put = channel.put().unwrap();
    put.put("one more").unwrap();
    assert!(put.reserve(Default::default()).unwrap_err().is_full());
}

#[test]
fn a_directory_that_is_not_mounted_stops_the_import_with_or_without_a_checkpoint() {
    let case = Case::named("two-data-dirs").trimmed();
    let (disk, mut bare) = (case.on_sim_disk(), Case::named("two-data-dirs").trimmed());
    (bare.files).retain(|(path, _)| !path.starts_with("checkpoint"));
    for (disk, dirs, problem) in [
        (&disk, &["/data1", "/mount"][..], "\"/mount\" holds none of"),
        (&bare.on_sim_disk(), &["/data1", "/mount"], "holds none of"),
        (&disk, &["/mount"], "its logs are not in [\"/mount\"]"),
    ] {
        let error = open(disk, dirs, None).unwrap_err().to_string();
        assert!(error.contains(problem), "{error}");
        assert!(disk.metadata("/mount".as_ref()).is_err());
    }
    drop(open(&disk, case.data_dirs(), None).unwrap());
    let with_new_one = open(&disk, &["/data1", "/data2", "/new"], None);
    case.assert_delivered(drain(&with_new_one.unwrap()));
}

#[test]
fn what_a_log_that_was_cut_short_lacked_is_imported_when_it_is_put_back() {
    let mut case = Case::named("clean-backlog").trimmed();
    let whole = case.file("data/log-1").clone();
    for len in [10_000, 15_000, 29_600] {
        let disk = case.on_sim_disk();
        disk.write_file("/data/log-1", &whole[..len]).unwrap();
        let mut delivered = drain(&open(&disk, DATA, None).unwrap());
        assert_eq!(drain(&open(&disk, DATA, None).unwrap()), []);
        disk.write_file("/data/log-1", &whole).unwrap();
        delivered.extend(drain(&open(&disk, DATA, None).unwrap()));
        case.assert_delivered(delivered);
    }
}

/// Imports and takes what `/data` holds.
fn import(disk: &SimDisk) -> Vec<String> {
    bodies(drain(&open(disk, DATA, None).unwrap()))
}

/// A log in which the commit of `0..3` follows that of `3..5`, and `7` is never committed.
fn interleaved_log() -> Log {
    let mut log = Log::new(1, 1000);
    for (transaction, n) in [(1, 0), (2, 3), (1, 1), (3, 7), (3, 7), (2, 4)] {
        log.put(transaction, format!("event {n}"));
    }
    log.commit(2);
    log.put(1, "event 2");
    log.commit(1);
    log.put_all(&numbered(5..7));
    log
}

#[test]
fn transactions_that_span_a_cut_at_any_byte_are_imported_once_when_the_log_is_put_back() {
    let log = interleaved_log();
    for len in 0..log.bytes.len() {
        let disk = SimDisk::new(1);
        log.save_on(&disk);
        let mut delivered = Vec::new();
        // The first attempt to put it back is cut short too.
        for len in [len, log.bytes.len().min(len + 50)] {
            disk.write_file("/data/log-1", &log.bytes[..len]).unwrap();
            delivered.extend(import(&disk));
        }
        log.save_on(&disk);
        delivered.extend(import(&disk));
        // Any new log has all of them read again.
        Log::new(2, 5000).save_on(&disk);
        delivered.extend(import(&disk));
        delivered.sort();
        assert_eq!(delivered, numbered(0..7), "{len}");
    }
}

#[test]
fn a_transaction_that_was_open_at_the_checkpoint_or_began_after_it_outlasts_a_cut() {
    for name in ["kill9-after-checkpoint", "kill9-open-across-checkpoint"] {
        let mut case = Case::named(name).trimmed();
        let whole = case.file("data/log-1").clone();
        let end = whole.iter().rposition(|byte| *byte != 0x80).unwrap();
        for len in (end / 4..end).step_by(end / 40) {
            let disk = case.on_sim_disk();
            disk.write_file("/data/log-1", &whole[..len]).unwrap();
            let mut delivered = drain(&open(&disk, DATA, None).unwrap());
            disk.write_file("/data/log-1", &whole).unwrap();
            delivered.extend(drain(&open(&disk, DATA, None).unwrap()));
            // The takes that were cut off bring other events back.
            for event in &case.expected {
                let times = delivered.iter().filter(|it| *it == event).count();
                assert_eq!(times, 1, "{name} cut at {len}: {event:?}");
            }
        }
    }
}

#[test]
fn a_commit_in_a_log_that_was_missing_brings_its_puts_once_wherever_the_power_fails() {
    let (mut first, mut second) = (Log::new(1, 1000), Log::new(2, 5000));
    for n in 0..300 {
        first.put(1, format!("event {}", 300 + n));
        first.put_all(&numbered([n]));
    }
    second.commit(1);
    let disk = SimDisk::new(1);
    first.save_on(&disk);
    for disk in cut_short(&disk, 6, || drop(open(&disk, DATA, None))) {
        second.save_on(&disk);
        for disk in cut_short(&disk, 6, || drop(open(&disk, DATA, None))) {
            let mut delivered = import(&disk);
            Log::new(3, 9000).save_on(&disk);
            delivered.extend(import(&disk));
            assert_eq!(delivered, numbered(0..600));
        }
    }
}
