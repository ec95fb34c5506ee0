//! Spool files that another user writes in place, so that the agent may not ask for their writers.

use std::ffi::OsString;
use std::fs;
use std::io::{Result, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use penstock::disk::{self, Access, Disk, File, Lock, Mapping, Metadata, Open};

use crate::source_rig::Rig;
use crate::spooldir::spool;

/// A disk or a file that cannot tell of writers.
#[derive(Debug)]
struct Foreign<T>(T);

macro_rules! forward {
    ($this:ty: $($name:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {
        $(fn $name(self: $this, $($argument: $type),*) -> $result {
            self.0.$name($($argument),*)
        })*
    };
}

impl Disk for Foreign<Arc<dyn Disk>> {
    fn open(&self, path: &Path, how: Open) -> Result<Box<dyn File>> {
        Ok(Box::new(Foreign(self.0.open(path, how)?)))
    }

    forward! { &Self:
        metadata(path: &Path) -> Result<Metadata>;
        list(dir: &Path) -> Result<Vec<OsString>>;
        create_dir(dir: &Path, access: Access) -> Result<()>;
        rename(from: &Path, to: &Path) -> Result<()>;
        rename_new(from: &Path, to: &Path) -> Result<()>;
        remove(path: &Path) -> Result<()>;
        sync_dir(dir: &Path) -> Result<()>;
        free_bytes(dir: &Path) -> Result<u64>;
        lock(dir: &Path) -> Result<Lock>;
        random() -> u64;
    }
}

impl File for Foreign<Box<dyn File>> {
    forward! { &Self: metadata() -> Result<Metadata>; }
    forward! { &mut Self:
        read_at(buffer: &mut [u8], offset: u64) -> Result<usize>;
        write_at(bytes: &[u8], offset: u64) -> Result<()>;
        sync() -> Result<()>;
        set_len(len: u64) -> Result<()>;
        allocate(len: u64) -> Result<()>;
        map(offset: u64, len: usize) -> Result<Mapping>;
    }
}

fn foreign(keys: &str) -> Rig {
    let mut rig = spool(keys);
    rig.disk = Arc::new(Foreign(disk::os()));
    rig
}

/// A file that is finished while its writer, who came before the source, still has it open.
fn finished_early(keys: &str) -> (Rig, fs::File) {
    let mut rig = foreign(keys);
    let mut writer = fs::File::create(rig.path("a.log")).unwrap();
    writer.write_all(b"one\n").unwrap();
    rig.run_until(|rig, _| rig.count("files completed") == 1);
    rig.settle();
    (rig, writer)
}

#[test]
fn a_file_is_not_finished_until_whoever_created_it_closes_it() {
    let mut rig = foreign("deletePolicy = immediate");
    rig.settle();
    let mut writer = fs::File::create(rig.path("a.log")).unwrap();
    for part in ["one\ntw", "o\nthree"] {
        let began = Instant::now();
        rig.run_until(|_, _| began.elapsed() > Duration::from_millis(60));
        assert_eq!(rig.names(), ["a.log"]);
        writer.write_all(part.as_bytes()).unwrap();
    }
    drop(writer);
    rig.run_until(|rig, _| rig.names().is_empty());
    assert_eq!(rig.bodies(), ["one", "two", "three"]);
}

#[test]
fn a_file_that_is_linked_in_has_no_writer_to_wait_for() {
    let mut rig = foreign("");
    rig.settle();
    rig.write(".a.log", "one");
    fs::hard_link(rig.path(".a.log"), rig.path("a.log")).unwrap();
    rig.run_until(|rig, _| rig.count("files completed") == 1);
    assert_eq!(rig.bodies(), ["one"]);
}

#[test]
fn what_a_renamed_or_deleted_file_gains_is_sent_and_reported() {
    for policy in ["never", "immediate"] {
        let keys = format!("basenameHeader = true\ndeletePolicy = {policy}");
        let (mut rig, mut writer) = finished_early(&keys);
        writer.write_all(b"two\n").unwrap();
        rig.expect(2);
        writer.write_all(b"three\nlast").unwrap();
        rig.expect(4);
        assert_eq!(rig.bodies(), ["one", "two", "three", "last"]);
        assert_eq!(rig.events[3].headers.get("basename"), Some("a.log"));
        assert_eq!(rig.count("file warnings"), 1);
    }
}

#[test]
fn a_finished_file_is_watched_across_restarts_and_can_still_be_put_back() {
    let (mut rig, mut writer) = finished_early("");
    for (count, line) in [(2, "two\n"), (3, "three\n")] {
        rig.kill();
        writer.write_all(line.as_bytes()).unwrap();
        rig.expect(count);
    }
    rig.stop();
    rig.rename("a.log.COMPLETED", "a.log");
    rig.expect(6);
    assert_eq!(rig.bodies(), ["one", "two", "three"].repeat(2));
    fs::remove_file(rig.path("a.log.COMPLETED")).unwrap();
    rig.run_until(|rig, _| rig.cursors() == 0);
}
