//! The sink that writes a series of local files.

use std::path::{self, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::codec::serializer;
use crate::config::{Component, Name, Settings, key, keys};
use crate::deliver::rolling::{Format, Local, Roll, RollingSink, Setup, WriteMode};
use crate::deliver::{Plan, path_manager};

keys! {
    KEYS;
    /// Where the files go. It is created if it is missing.
    DIRECTORY: PathBuf = key("sink.directory");
    /// How long a file stays open after its first event; 0 for no limit.
    ROLL_INTERVAL: Duration = key("sink.rollInterval").seconds().default("30");
    /// The most bytes in a file, unless one event is larger; 0 for no limit. Only roughly so with
    /// compression.
    ROLL_SIZE: u64 = key("sink.rollSize").default("0");
    /// How events are written.
    SERIALIZER: Name = key("sink.serializer").default("text");
    /// How files are named.
    PATH_MANAGER: Name = key("sink.pathManager").default("default");
    /// The sink takes whatever is ready.
    _BATCH_SIZE: () = key("sink.batchSize");
}

pub(crate) const FILE_ROLL: Component<Plan> = Component {
    alias: "file_roll",
    classes: &["org.apache.flume.sink.RollingFileSink"],
    help: "Writes events to a series of local files, exactly once.",
    keys: &[KEYS],
    configure,
};

fn configure(settings: &Settings) -> Option<Plan> {
    let directory = settings.get(DIRECTORY);
    // The cursor keeps the path, and the next run may have another working directory.
    let directory = path::absolute(&directory).unwrap_or(directory);
    let roll = Roll {
        interval: Roll::period(settings.get(ROLL_INTERVAL)),
        file_bytes: Roll::limit(settings.get(ROLL_SIZE)),
        ..Roll::NEVER
    };
    let serializer = settings.nested(SERIALIZER, &serializer::ALL);
    let path_manager = settings.nested(PATH_MANAGER, &path_manager::ALL)?;
    let (serializer, counters) = (serializer?, settings.counters().clone());
    Some(Plan::new(move |context| {
        let (directory, mut next_name) = (directory.clone(), path_manager.start());
        let setup = Setup {
            store: Arc::new(Local::new(&context.disk)),
            root: directory.clone(),
            partitioner: None,
            names: Mutex::new(Box::new(move |_, _| (directory.join(next_name()), None))),
            format: Format {
                serializer: serializer.clone(),
                wrapping: None,
            },
            roll,
            mode: WriteMode::Serial,
        };
        RollingSink::new(context, &counters, setup)
    }))
}
