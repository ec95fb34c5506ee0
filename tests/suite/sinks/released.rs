//! What version 3b6de5a left when it was killed with events 0 to 4 committed, and 5 to 9 written.

use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::SystemTime;

use bincode::Options;

use crate::channel::{files, open};
use crate::support::Sandbox;

const KINDS: &[(&str, &str)] = &[
    (
        "file-roll",
        "type = file_roll\na1.sinks.k1.sink.directory = ",
    ),
    #[cfg(feature = "hdfs")]
    (
        "hdfs",
        "type = hdfs\na1.sinks.k1.hdfs.fileType = DataStream\na1.sinks.k1.hdfs.emptyInUseSuffix = true\n\
         a1.sinks.k1.hdfs.path = file://",
    ),
];

type Identity = (u64, Option<u64>);

fn identity(path: &Path) -> Identity {
    let found = fs::metadata(path).unwrap();
    let created = found.created().ok();
    let since_1970 = created.map(|it| it.duration_since(SystemTime::UNIX_EPOCH).unwrap());
    (found.ino(), since_1970.map(|it| it.as_nanos() as u64))
}

/// Puts the files back, and the output's new path and inode into the cursor, which keeps its other bytes.
fn as_left(kind: &str) -> Sandbox {
    let sandbox = Sandbox::new(&[]);
    let stored = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/released");
    for dir in ["data", "out"] {
        for path in files(&stored.join(kind).join(dir)) {
            let name = Path::new(dir).join(path.file_name().unwrap());
            sandbox.write(name, fs::read(&path).unwrap());
        }
    }
    let (channel, bincode) = (open(&sandbox.path("data")), bincode::options());
    let cursors = channel.chain().unwrap().cursors("sink/k1/file").unwrap();
    let (name, mut rest) = cursors.iter().next().unwrap();
    let _: (OsString, Option<Identity>) = bincode.deserialize_from(&mut rest).unwrap();
    let path = files(&sandbox.path("out")).remove(0);
    let mut value = (bincode.serialize(&(path.as_os_str(), Some(identity(&path))))).unwrap();
    value.extend(rest);
    let mut take = channel.take().unwrap();
    take.set_cursor(name, value).unwrap();
    take.commit().unwrap();
    sandbox
}

#[test]
fn its_file_is_finished_and_keeps_the_bytes_that_no_claim_covers() {
    for (kind, sink) in KINDS {
        let sandbox = as_left(kind);
        let outcome = sandbox.run_until_idle(format!(
            "a1.channels = c1\na1.channels.c1.type = file\na1.channels.c1.dataDirs = data\n\
             a1.sinks = k1\na1.sinks.k1.channel = c1\na1.sinks.k1.{sink}{}",
            sandbox.path("out").display()
        ));
        outcome.says("keeps 10 bytes past its commit at 10");
        let read = |path| fs::read_to_string(path).unwrap();
        let mut texts = Vec::from_iter(files(&sandbox.path("out")).into_iter().map(read));
        texts.sort();
        let texts = texts.iter().map(|it| it.replace('\n', ""));
        assert_eq!(Vec::from_iter(texts), ["0123456789", "56789"], "{kind}");
        let cursors = open(&sandbox.path("data"))
            .chain()
            .unwrap()
            .cursors("sink/k1/file");
        assert_eq!(cursors.unwrap().iter().count(), 0);
    }
}
