//! The agent's channels for dead letters and unrouted events.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tracing::{info, warn};

use super::observer::Shown;
use super::status::Status;
use super::{Observer, State};
use crate::channel::Channel;
use crate::metrics::{Counters, Kind};
use crate::route::SideChannel;

const KINDS: [(&str, Kind); 2] = [
    ("dead-letters", Kind::DeadLetters),
    ("unrouted", Kind::Unrouted),
];

type Opened = Arc<Mutex<BTreeMap<&'static str, (String, Channel)>>>;

#[derive(Clone)]
pub(super) struct SideChannels {
    pub dead_letters: SideChannel,
    pub unrouted: SideChannel,
    /// It has no events, only the cursors of sinks whose own channels cannot commit them.
    pub open_files: SideChannel,
    /// What those two open, under the present keys.
    openers: Arc<Mutex<[SideChannel; 2]>>,
    /// With their titles, once they are open.
    opened: Opened,
    observer: Observer,
}

impl SideChannels {
    pub fn new(state: &State, observer: &Observer) -> Self {
        let opened = Opened::default();
        let openers = Arc::new(Mutex::new(openers(state, &opened, observer)));
        let [dead_letters, unrouted] = [0, 1].map(|index| {
            let openers = Arc::clone(&openers);
            SideChannel::new(move |create| {
                let opener = openers.lock()[index].clone();
                opener.open(create)
            })
        });
        Self {
            dead_letters,
            unrouted,
            open_files: state.open_files(),
            openers,
            opened,
            observer: observer.clone(),
        }
    }

    /// Has them opened again with the keys of `state`. Those who use them take that as they take
    /// any reopening of a channel.
    pub fn change_keys(&self, state: &State) {
        let new = openers(state, &self.opened, &self.observer);
        let _old = std::mem::replace(&mut *self.openers.lock(), new);
        for channel in [&self.dead_letters, &self.unrouted] {
            if let Err(error) = channel.close().and_then(|()| channel.existing()) {
                warn!("{error}");
            }
        }
    }

    pub fn opened(&self) -> Vec<(String, Channel)> {
        self.opened.lock().values().cloned().collect()
    }
}

fn openers(state: &State, opened: &Opened, observer: &Observer) -> [SideChannel; 2] {
    KINDS.map(|(name, kind)| {
        let (opened, observer) = (Arc::clone(opened), observer.clone());
        state.side_channel(name, move |dir, channel| {
            let title = format!("channel {name} ({})", dir.display());
            info!("{title} is open");
            let status = Status::default();
            status.opened(channel);
            observer.show_side_channel(Shown {
                kind,
                name: name.into(),
                alias: "file",
                channels: Vec::new(),
                counters: Counters::default(),
                status,
            });
            opened.lock().insert(name, (title, channel.clone()));
        })
    })
}
