//! The sink that writes bucketed files to HDFS, an object store or the local file system.

mod cloud;
mod cluster;
mod keys;
mod location;
mod objects;
mod paths;
mod remote;
mod site_files;

use std::sync::Arc;

use jiff::tz::TimeZone;
use parking_lot::Mutex;

use self::keys::*;
use self::location::Location;
use self::paths::Paths;
use crate::codec::escapes::{Clock, Rounding};
use crate::codec::hadoop::{Codec, SequenceFile, Wrapping};
use crate::codec::serializer;
use crate::component::resources::Descriptors;
use crate::config::{Component, Settings, Value};
use crate::deliver::Plan;
use crate::deliver::rolling::{Format, Roll, RollingSink, Setup, WriteMode};
use crate::net;

/// The most files that one step fills.
const FILES_PER_STEP: usize = 256;

pub(crate) const HDFS: Component<Plan> = Component {
    alias: "hdfs",
    classes: &["org.apache.flume.sink.hdfs.HDFSEventSink"],
    help: "Writes events to files on HDFS, an object store or the local file system, in \
           directories named after their headers and times, exactly once.",
    keys: &[KEYS],
    configure,
};

fn configure(settings: &Settings) -> Option<Plan> {
    // This comes first, since it keeps a secret in the path out of the messages that follow.
    let location = Location::configure(settings);
    let (clock, roll) = (clock(settings), roll(settings));
    let (threads, longest_pause) = (settings.get(THREADS), settings.get(RETRY_INTERVAL));
    let format = format(settings);
    let extension = match format.as_ref().and_then(|format| format.wrapping) {
        Some(Wrapping::Stream(codec)) => codec.extension(),
        _ => "",
    };
    let location = location?;
    let paths = Arc::new(Paths::configure(settings, &location, extension, clock)?);
    let (format, counters) = (format?, settings.counters().clone());
    Some(Plan::new(move |context| {
        let namer = Arc::clone(&paths);
        // Sources and channels get the other half of the descriptors.
        let files = (net::raise_file_limit() / 2 / context.sinks).max(2);
        let files_per_step = FILES_PER_STEP.min(files / 2);
        // Each opens directories for a moment too.
        let threads = threads.min(files.div_ceil(8));
        let descriptors =
            Descriptors::reserve(files.min(roll.open_files.saturating_add(files_per_step)));
        let setup = Setup {
            store: location.store(&context.disk),
            root: paths.root.clone().into(),
            partitioner: Some(paths.partitioner()),
            names: Mutex::new(Box::new(move |bucket, failures| {
                let _held_by_the_sink = &descriptors;
                namer.next(bucket, failures)
            })),
            format: format.clone(),
            roll: Roll {
                open_files: roll.open_files.min(files - files_per_step),
                ..roll
            },
            mode: WriteMode::Concurrent {
                threads,
                files_per_step,
                longest_pause,
            },
        };
        RollingSink::new(context, &counters, setup)
    }))
}

fn roll(settings: &Settings) -> Roll {
    Roll {
        interval: Roll::period(settings.get(ROLL_INTERVAL)),
        idle: Roll::period(settings.get(IDLE_TIMEOUT)),
        body_bytes: Roll::limit(settings.get(ROLL_SIZE)),
        events: Roll::limit(settings.get(ROLL_COUNT)),
        open_files: settings.get(MAX_OPEN_FILES),
        ..Roll::NEVER
    }
}

fn clock(settings: &Settings) -> Clock {
    let rounding = settings.get(ROUND).then(|| {
        let rounding = Rounding::new(
            settings.try_get(ROUND_UNIT)?,
            settings.try_get(ROUND_VALUE)?,
        );
        let refuse = |most| {
            let remedy = format!("write a number from 1 to {most}");
            settings.error(ROUND_VALUE, "it is out of range for its unit", remedy);
        };
        rounding.map_err(refuse).ok()
    });
    Clock {
        zone: settings.get(TIME_ZONE).unwrap_or_else(TimeZone::system),
        rounding: rounding.flatten(),
        is_local: settings.get(USE_LOCAL_TIME),
    }
}

fn format(settings: &Settings) -> Option<Format> {
    let serializer = settings.nested(SERIALIZER, &serializer::ALL);
    let name = settings
        .get(CODEC)
        .filter(|name| !name.eq_ignore_ascii_case("none"));
    let codec = name.map(|name| Codec::parse(&name, &CODEC.declaration));
    let refuse =
        |choices| settings.error(CODEC, "there is no such codec", format!("write {choices}"));
    let codec = codec.transpose().map_err(refuse).ok()?;
    let wrapping = match (settings.try_get(FILE_TYPE)?, codec) {
        (FileType::SequenceFile, codec) => {
            if settings.is_set(SERIALIZER) {
                let problem = "a SequenceFile holds each body as it is, so this has no effect";
                settings.warn(SERIALIZER, problem, "set `hdfs.fileType = DataStream`");
            }
            let is_text = settings.get(WRITE_FORMAT) == WriteFormat::Text;
            Some(Wrapping::Sequence(SequenceFile::new(is_text, codec)))
        }
        (FileType::DataStream, None) => None,
        (FileType::CompressedStream, Some(codec)) => Some(Wrapping::Stream(codec)),
        (FileType::DataStream, Some(_)) => {
            let remedy = "set `hdfs.fileType = CompressedStream`, or remove the codec";
            settings.error(CODEC, "a DataStream is not compressed", remedy);
            return None;
        }
        (FileType::CompressedStream, None) => {
            let remedy = "set `hdfs.codeC`, with a capital C, to gzip or another";
            settings.error(FILE_TYPE, "a CompressedStream needs a codec", remedy);
            return None;
        }
    };
    Some(Format {
        serializer: serializer?,
        wrapping,
    })
}
