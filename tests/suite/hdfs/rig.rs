//! Runs the sink on a simulated disk, under `/out`.

use std::path::Path;
use std::task::Waker;
use std::time::{Duration, Instant};

use penstock::Event;
use penstock::channel::Signal;
use penstock::disk::Disk;
use penstock::internal::codec::hadoop::{Codec, SequenceFile, Wrapping};
use penstock::internal::component::Activity;
use penstock::internal::deliver::Sink;

use super::agent::gunzip;
use crate::sinks::rig::{Rig, avro_events};

/// Plain files, by the header `to`, that roll only as `keys` say.
pub fn settings(keys: &str) -> String {
    let usual = [
        "type = hdfs",
        "hdfs.path = file:///out/%{to}",
        "hdfs.fileType = DataStream",
        "hdfs.rollCount = 0",
        "hdfs.rollSize = 0",
        "hdfs.rollInterval = 0",
    ];
    let is_kept = |line: &&str| !keys.contains(line.split('=').next().unwrap());
    let usual: Vec<_> = usual.into_iter().filter(is_kept).collect();
    format!("{} \n {keys}", usual.join("\n"))
}

pub fn hdfs(rig: &Rig, keys: &str) -> Box<dyn Sink> {
    rig.sink("k1", &settings(keys))
}

pub fn to(bucket: &str, body: &str) -> Event {
    Event::new(body).with_header("to", bucket)
}

/// Polls until the sink is idle.
pub fn drain(rig: &Rig, sink: &mut dyn Sink) -> anyhow::Result<()> {
    until_idle(rig, |waker| sink.poll(waker))
}

/// Drains and stops the sink.
pub fn finish(rig: &Rig, sink: &mut dyn Sink) -> anyhow::Result<()> {
    drain(rig, sink)?;
    until_idle(rig, |waker| sink.stop(waker))
}

fn until_idle(
    rig: &Rig,
    mut step: impl FnMut(&Waker) -> anyhow::Result<Activity>,
) -> anyhow::Result<()> {
    let (signal, start) = (Signal::new(), Instant::now());
    loop {
        match step(&signal.waker())? {
            Activity::Busy => {}
            Activity::Waiting(_) => {
                // The sink learns of a failure from its tickets.
                let _ = rig.channel.flush();
                let was_woken = signal.wait(Some(Duration::from_secs(60)));
                assert!(was_woken, "nothing woke the sink");
            }
            Activity::Idle(_) => return Ok(()),
        }
        assert!(start.elapsed().as_secs() < 60, "the sink never became idle");
    }
}

/// Every file's path, in order.
pub fn paths(rig: &Rig) -> Vec<String> {
    fn under(disk: &dyn Disk, path: &Path) -> Vec<String> {
        match disk.list(path) {
            Ok(names) => names
                .iter()
                .flat_map(|name| under(disk, &path.join(name)))
                .collect(),
            Err(_) if disk.metadata(path).is_ok() => vec![path.display().to_string()],
            Err(_) => Vec::new(),
        }
    }
    let mut paths = under(&rig.disk.fork(0), Path::new("/"));
    paths.retain(|path| !path.starts_with("/channel") && !path.starts_with("/ledger"));
    paths.sort();
    paths
}

/// Each file as its path, with `N` for the number, a colon and the bodies.
pub fn listing(rig: &Rig) -> Vec<String> {
    let number = regex::Regex::new(r"\.\d{13}").unwrap();
    let describe = |path: &String| {
        format!(
            "{}: {}",
            number.replace(path, ".N"),
            bodies(rig, path).join(" ")
        )
    };
    paths(rig).iter().map(describe).collect()
}

/// The bodies in a file, which must be whole. Its name tells its format.
pub fn bodies(rig: &Rig, path: &str) -> Vec<String> {
    let mut bytes = rig.disk.read_file(path).unwrap();
    let unwrap = |wrapping: Wrapping, bytes: &[u8]| {
        let (content, end) = wrapping.unwrap(bytes, true);
        assert_eq!(&bytes[end..], wrapping.trailer(), "{path} is torn");
        content
    };
    if path.contains(".gz") {
        bytes = gunzip(&bytes);
    } else if path.contains(".lzo") {
        bytes = unwrap(Wrapping::Stream(Codec::Lzop), &bytes);
    }
    let text = |body: &[u8]| String::from_utf8(body.into()).unwrap();
    if bytes.starts_with(b"Obj") {
        return avro_events(&bytes)
            .iter()
            .map(|it| text(&it.body))
            .collect();
    }
    if bytes.starts_with(b"SEQ") {
        let form = SequenceFile::new(false, path.contains("snappy").then_some(Codec::Snappy));
        let mut header = Vec::new();
        Wrapping::Sequence(form).write_header(&mut header);
        let marker = u128::from_le_bytes(*bytes[..header.len()].last_chunk().unwrap());
        let form = form.with_marker([(marker >> 64) as u64, marker as u64]);
        let values = unwrap(Wrapping::Sequence(form), &bytes);
        let mut rest = &values[..];
        let next = || {
            let len = u32::from_be_bytes(rest.split_off(..4)?.try_into().unwrap());
            Some(text(rest.split_off(..len as usize).unwrap()))
        };
        return std::iter::from_fn(next).collect();
    }
    assert_eq!(bytes.last(), Some(&b'\n'), "{path} is empty or torn");
    text(&bytes).lines().map(String::from).collect()
}
