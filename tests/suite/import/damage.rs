//! Damage to Flume's files is reported exactly, and costs only the events that it hit.

use std::ops::ControlFlow;
use std::path::PathBuf;

use penstock::Event;
use penstock::disk::{Disk, SimDisk};
use penstock::internal::flume::file_channel::{Backlog, LogFile, Pointer, Problem};

use super::logs::Log;
use super::{Case, bodies, numbered, with_sorted_headers};
use crate::support::mutated;

const LOG: &str = "/data/log-1";
const BACKUP: &str = "/backup/checkpoint.snappy";

struct Found {
    backlog: Backlog,
    events: Vec<Event>,
    pointers: Vec<Pointer>,
}

impl Found {
    /// Each problem with its bytes and its lost events.
    fn damage(&self) -> Vec<(Problem, u32, u32, u64)> {
        let all = self.backlog.damage.iter();
        all.map(|it| (it.problem, it.bytes.start, it.bytes.end, it.lost_events))
            .collect()
    }
}

fn try_read(disk: &SimDisk) -> anyhow::Result<Found> {
    let logs = LogFile::list(disk, &["/data", "/data1", "/data2"].map(PathBuf::from))?;
    let (backlog, pointers) = Backlog::survey(
        disk.shared(),
        logs,
        &["/checkpoint", "/backup"].map(PathBuf::from),
        &mut |_| Ok(vec![7; 16]),
        |all: &mut Vec<_>, entry| all.push(entry.pointer),
    )?;
    let mut events = Vec::new();
    backlog.for_each(
        |_, _| true,
        |_, event| {
            events.push(with_sorted_headers(event.to_event()));
            Ok(ControlFlow::Continue(()))
        },
    )?;
    assert_eq!(events.len() as u64, backlog.events);
    Ok(Found {
        backlog,
        events,
        pointers,
    })
}

fn read(disk: &SimDisk) -> Found {
    try_read(disk).unwrap()
}

fn read_log(log: &Log) -> Found {
    let disk = SimDisk::new(1);
    log.save_on(&disk);
    read(&disk)
}

#[test]
fn recorded_cases_show_no_damage_and_their_logs_alone_give_the_same_events() {
    for mut case in Case::all().into_iter().filter(|it| it.name != "encrypted") {
        let found = read(&case.on_sim_disk());
        assert_eq!((found.damage(), &found.backlog.doubts), (vec![], &vec![]));
        let has_checkpoint = case.name != "kill9-checkpoint-deleted";
        assert_eq!(found.backlog.checkpoint().is_some(), has_checkpoint);
        case.files
            .retain(|(path, _)| !path.starts_with("checkpoint"));
        case.assert_delivered(read(&case.on_sim_disk()).events);
    }
}

#[test]
fn a_flipped_bit_in_a_log_costs_at_most_its_own_event_and_is_reported() {
    for name in ["kill9-after-checkpoint", "kill9-checkpoint-deleted"] {
        let case = Case::named(name).trimmed();
        let (sound, mut rng) = (case.on_sim_disk(), fastrand::Rng::with_seed(1));
        let log = sound.read_file(LOG).unwrap();
        let len = log.iter().rposition(|byte| *byte != 0x80).unwrap() as u32;
        let (mut costly, mut free) = (0, 0);
        for offset in (0..len).step_by(17) {
            let disk = sound.fork(1);
            disk.flip_bit(LOG, offset.into(), rng.u8(..8)).unwrap();
            let found = read(&disk);
            let has = |event: &&Event| found.events.iter().any(|it| it.body == event.body);
            let lost = case.expected.len() - case.expected.iter().filter(has).count();
            let mut reported = found.backlog.damage.iter().filter(|it| it.costs_events());
            let is_reported = reported.any(|it| it.bytes.contains(&offset));
            let counted: u64 = found.backlog.damage.iter().map(|it| it.lost_events).sum();
            let story = format!("{name} at {offset}: lost {lost}, {:?}", found.damage());
            assert!(lost == 0 || (lost == 1 && is_reported), "{story}");
            assert!(
                counted <= lost as u64 || found.events.len() >= case.expected.len(),
                "{story}"
            );
            (costly, free) = (costly + lost, free + 1 - lost);
        }
        assert!(costly > 0 && free > 2 * costly, "{costly} of {free}");
    }
}

#[test]
fn a_bad_sector_costs_the_events_in_it_and_says_how_many() {
    let case = Case::named("clean-backlog").trimmed();
    let disk = case.on_sim_disk();
    let starts: Vec<_> = read(&disk).pointers.iter().map(|at| at.offset).collect();
    let sector = starts[100] / 512 * 512;
    disk.make_unreadable(LOG, sector.into()).unwrap();
    let found = read(&disk);
    let first = starts.partition_point(|start| *start < sector) - 1;
    let end = starts.partition_point(|start| *start < sector + 512);
    let lost = (end - first) as u64;
    assert_eq!(
        found.damage(),
        [(Problem::Unreadable, starts[first], starts[end], lost)]
    );
    assert!(found.events == [&case.expected[..first], &case.expected[end..]].concat());
}

#[test]
fn a_log_that_is_cut_short_or_missing_is_reported_with_its_events() {
    let mut case = Case::named("clean-backlog").trimmed();
    let cut = read(&case.on_sim_disk()).pointers[200].offset;
    case.file("data/log-1").truncate(cut as usize);
    let found = read(&case.on_sim_disk());
    assert!(matches!(found.damage()[..], [(_, start, _, 20)] if start == cut));
    assert!(found.events == case.expected[..200]);

    let case = Case::named("two-data-dirs").trimmed();
    let disk = case.on_sim_disk();
    let pointers = read(&disk).pointers;
    let log = pointers[200].log;
    for dir in case.data_dirs() {
        let _ = disk.remove(format!("{dir}/log-{log}").as_ref());
    }
    let (found, lost) = (
        read(&disk),
        pointers.iter().filter(|at| at.log == log).count(),
    );
    assert_eq!(found.damage(), [(Problem::Missing, 0, 0, lost as u64)]);
    assert_eq!(found.events.len(), case.expected.len() - lost);
}

#[test]
fn a_damaged_or_foreign_checkpoint_is_set_aside_and_costs_nothing() {
    let slot = 8232 + 8 * 100;
    for (file, offset, reason) in [
        ("checkpoint", slot + 7, "where no event lay"),
        ("checkpoint", slot + 2, "where no event lay"),
        ("checkpoint", 39, "did not finish"),
        ("checkpoint.meta", 16, "do not add up"),
        ("checkpoint.meta", 21, "where no event lay"),
        ("inflighttakes", 20, "missing or damaged"),
    ] {
        let mut case = Case::named("clean-backlog").trimmed();
        case.file(&format!("checkpoint/{file}"))[offset] ^= 1;
        let found = read(&case.on_sim_disk());
        let said = found.backlog.doubts.concat();
        assert!(said.contains(reason), "{file} at {offset}: {said}");
        assert_eq!(found.damage(), []);
        case.assert_delivered(found.events);
    }

    let (case, other) = (Case::named("clean-backlog"), Case::named("clean-drained"));
    let disk = case.on_sim_disk();
    for (dir, from) in [("/checkpoint", &other), ("/backup", &case)] {
        for (path, bytes) in &from.files {
            if let Ok(name) = path.strip_prefix("checkpoint") {
                disk.write_file(PathBuf::from(dir).join(name), bytes)
                    .unwrap();
            }
        }
    }
    let found = read(&disk);
    assert!(
        found
            .backlog
            .doubts
            .concat()
            .contains("none of the logs knows")
    );
    assert_eq!(
        found.backlog.checkpoint(),
        Some("/backup/checkpoint".as_ref())
    );
    case.assert_delivered(found.events);
}

/// `ring-wrapped` with only a backup of its checkpoint, in snappy-java's stream format.
fn with_compressed_backup(chunk_bytes: usize) -> (Case, SimDisk) {
    let mut case = Case::named("ring-wrapped").trimmed();
    let mut stream = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01".to_vec();
    for chunk in case.file("checkpoint/checkpoint").chunks(chunk_bytes) {
        let packed = snap::raw::Encoder::new().compress_vec(chunk).unwrap();
        stream.extend((packed.len() as u32).to_be_bytes());
        stream.extend(packed);
    }
    for (path, bytes) in &mut case.files {
        if path == "checkpoint/checkpoint" {
            (*path, *bytes) = (BACKUP[1..].into(), stream.clone());
        } else if let Ok(name) = path.strip_prefix("checkpoint") {
            *path = PathBuf::from("backup").join(name);
        }
    }
    let disk = case.on_sim_disk();
    (case, disk)
}

#[test]
fn a_compressed_backup_is_used_wherever_its_chunks_end() {
    for chunk_bytes in [13, 1000, 32 << 10] {
        let (case, disk) = with_compressed_backup(chunk_bytes);
        let found = read(&disk);
        assert_eq!(found.backlog.doubts, [""; 0]);
        assert_eq!(found.backlog.checkpoint(), Some(BACKUP.as_ref()));
        case.assert_delivered(found.events);
    }
}

#[test]
fn a_compressed_backup_that_is_cut_short_damaged_or_huge_is_set_aside() {
    let (case, disk) = with_compressed_backup(200);
    let stream = disk.read_file(BACKUP).unwrap();
    let doubts_about = |bytes: &[u8]| {
        disk.write_file(BACKUP, bytes).unwrap();
        let found = read(&disk);
        case.assert_delivered(found.events);
        found.backlog.doubts.concat()
    };
    let mut start = 16;
    while let Some(len) = stream[start..].first_chunk() {
        let end = start + 4 + u32::from_be_bytes(*len) as usize;
        for cut in [start, start + 2, end - 1] {
            assert!(
                doubts_about(&stream[..cut]).contains("is not used"),
                "{cut}"
            );
        }
        // This costs nothing either way, and is noticed only in a chunk that is needed.
        let mut spoilt = stream.clone();
        spoilt[start + 6..end].fill(0xff);
        doubts_about(&spoilt);
        start = end;
    }
    assert!(doubts_about(&stream[1..]).contains("not in snappy-java's format"));
    // These chunks only state their size: one of 4 GiB, and many of 1 MiB.
    let one = b"\0\0\0\x05\xff\xff\xff\xff\x0f".to_vec();
    for chunks in [one, b"\0\0\0\x03\x80\x80\x40".repeat(2048)] {
        assert!(doubts_about(&[&stream[..], &chunks].concat()).contains("too large"));
    }
}

#[test]
fn a_write_cut_short_at_any_byte_is_a_torn_tail_that_brings_nothing_unconfirmed() {
    let mut log = Log::new(1, 1000);
    log.put_all(&numbered(0..5));
    let confirmed = log.bytes.len();
    let put_ends = [
        log.put_all(&numbered(5..7))[1].offset,
        log.bytes.len() as u32 - 36,
    ];
    // Without its last byte, the empty footer, the commit would still count.
    for len in (confirmed..log.bytes.len() - 1).rev() {
        log.bytes.truncate(len);
        let found = read_log(&log);
        let damage = found.damage();
        let lacks_only_footer = put_ends.contains(&(len as u32 + 1));
        let expected = if lacks_only_footer {
            Problem::Marred
        } else {
            Problem::TornTail
        };
        assert!(
            damage.iter().all(|it| it.0 == expected),
            "{len}: {damage:?}"
        );
        assert_eq!(bodies(found.events), numbered(0..5), "{len}");
    }
}

#[test]
fn a_destroyed_commit_costs_nothing_and_an_erased_put_stays_erased() {
    let mut log = Log::new(1, 1000);
    let pointers = log.put_all(&numbered(0..20));
    let commit = pointers[10].offset - 36;
    log.bytes[commit as usize..][..36].fill(0x80);
    log.bytes[pointers[15].offset as usize] = 0;
    let found = read_log(&log);
    let erased = (
        Problem::Unknown,
        pointers[15].offset,
        pointers[16].offset,
        0,
    );
    assert_eq!(
        found.damage(),
        [(Problem::Unknown, commit, commit + 36, 0), erased]
    );
    assert_eq!(
        bodies(found.events),
        numbered((10..15).chain(16..20).chain(0..10))
    );
}

#[test]
fn a_lone_put_is_imported_only_if_a_later_commit_of_puts_may_be_its_own() {
    let mut log = Log::new(1, 1000);
    let pointers = log.put_all(&numbered(0..3));
    log.put(1, "event 3");
    log.take_all(&pointers[..1]);
    let disk = SimDisk::new(1);
    log.save_on(&disk);
    assert_eq!(bodies(read(&disk).events), numbered(1..3));

    // It may be the first put of this transaction, with a damaged id.
    let mut next = Log::new(2, 5000);
    next.put_all(&numbered(4..6));
    for (dir, expected) in [("/data1", &[1, 2, 4, 5][..]), ("/data", &[1, 2, 4, 5, 3])] {
        let disk = disk.fork(1);
        next.save(dir, |path, bytes| disk.write_file(path, bytes).unwrap());
        assert_eq!(bodies(read(&disk).events), numbered(expected.to_vec()));
    }
}

#[test]
fn records_within_a_damaged_body_are_not_taken_for_the_logs_own() {
    let (mut log, mut inner) = (Log::new(1, 1000), Log::new(1, 2000));
    inner.take_all(&log.put_all(&numbered(0..3)));
    let carrier = log.put(1, &inner.bytes);
    log.commit(1);
    log.bytes[carrier.offset as usize..][..1].fill(0);
    assert_eq!(bodies(read_log(&log).events), numbered(0..3));
}

#[test]
fn a_wrong_key_is_an_error_and_a_lost_meta_file_costs_only_an_encrypted_log() {
    let disk = Case::named("encrypted").trimmed().on_sim_disk();
    let error = try_read(&disk).err().unwrap().to_string();
    assert!(
        error.contains("the key \"key-0\" is not the one"),
        "{error}"
    );
    disk.remove("/data/log-1.meta".as_ref()).unwrap();
    assert!(matches!(read(&disk).damage()[..], [(Problem::NoMeta, ..)]));

    let case = Case::named("clean-backlog").trimmed();
    let disk = case.on_sim_disk();
    disk.remove("/data/log-1.meta".as_ref()).unwrap();
    case.assert_delivered(read(&disk).events);
}

#[test]
fn no_mutation_of_real_files_panics_or_makes_up_an_event() {
    let (mut rng, mut damaged) = (fastrand::Rng::with_seed(1), 0);
    for case in Case::all().into_iter().map(Case::trimmed) {
        let sound = case.on_sim_disk();
        let files = case.files.iter().filter(|(_, bytes)| !bytes.is_empty());
        let files: Vec<_> = files.collect();
        let logs = files
            .iter()
            .filter(|(path, _)| !path.starts_with("checkpoint"));
        let logs: Vec<_> = logs.map(|(_, bytes)| &bytes[..]).collect();
        for _ in 0..15 {
            let disk = sound.fork(1);
            for _ in 0..rng.usize(1..4) {
                let (path, bytes) = rng.choice(&files).unwrap();
                let path = PathBuf::from("/").join(path);
                disk.write_file(path, &mutated(&mut rng, bytes)).unwrap();
            }
            // Reading checks that it gives as many events as it counted.
            let Ok(found) = try_read(&disk) else {
                assert_eq!(case.name, "encrypted");
                continue;
            };
            damaged += usize::from(!found.damage().is_empty());
            let is_real = |event: &Event| {
                let has = |log: &&[u8]| memchr::memmem::find(log, &event.body).is_some();
                logs.iter().any(has)
            };
            assert!(found.events.iter().all(is_real), "{}", case.name);
        }
    }
    assert!(damaged > 10, "{damaged}");
}
