//! The agent's channels for dead letters and unrouted events.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::anyhow;
use parking_lot::Mutex;
use tracing::{info, warn};

use super::observer::Observed;
use super::offer::Held;
use super::status::Status;
use super::{Observer, State};
use crate::agent::metrics::{Health, Kind};
use crate::channel::{Channel, Error, FileChannelConfig};
use crate::component::ErrorKind;
use crate::config::paths::resolved;
use crate::connectors::channel::encryption::{LEND_KEY, SideKeys, expect_readable, inspect};
use crate::ingest::SideChannel;
use crate::ingest::quotas::Quotas;

pub(super) const KINDS: [(&str, Kind); 2] = [
    ("dead-letters", Kind::DeadLetters),
    ("unrouted", Kind::Unrouted),
];

/// What each component may keep in each of the two.
const QUOTA_BYTES: u64 = 1 << 30;

type Opened = Arc<Mutex<BTreeMap<&'static str, (PathBuf, Channel, Status)>>>;

#[derive(Clone)]
pub(super) struct SideChannels {
    dead_letters: SideChannel,
    unrouted: SideChannel,
    quotas: [Quotas; 2],
    /// It has no events, only the cursors of sinks whose own channels cannot commit them.
    pub open_files: SideChannel,
    /// What those two open, under the present keys.
    openers: Arc<Mutex<[SideChannel; 2]>>,
    /// With their directories, once they are open.
    opened: Opened,
    observer: Observer,
}

impl SideChannels {
    pub fn new(state: &State, observer: &Observer) -> Self {
        let opened = Opened::default();
        let quotas = KINDS.map(|(name, _)| Quotas::new(name, QUOTA_BYTES));
        let openers = Arc::new(Mutex::new(openers(state, &opened, &quotas, observer)));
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
            quotas,
            open_files: state.open_files(),
            openers,
            opened,
            observer: observer.clone(),
        }
    }

    /// The dead letters, for the component that messages call `origin`.
    pub fn dead_letters(&self, origin: String) -> SideChannel {
        self.dead_letters.with_quota(self.quotas[0].of(origin))
    }

    /// The unrouted events, for the source that messages call `origin`.
    pub fn unrouted(&self, origin: String) -> SideChannel {
        self.unrouted.with_quota(self.quotas[1].of(origin))
    }

    /// Under names that no configured channel can have.
    pub fn titled(&self) -> [(&'static str, &SideChannel); 2] {
        [
            ("dead letters", &self.dead_letters),
            ("unrouted events", &self.unrouted),
        ]
    }

    /// Opens those that exist. It fails if one lacks a key, since no source could then start.
    pub fn open_existing(&self) -> anyhow::Result<()> {
        for ((name, _), channel) in KINDS.iter().zip([&self.dead_letters, &self.unrouted]) {
            // Other errors are logged, and may pass.
            if let Err(error @ Error::MissingKey { .. }) = channel.existing() {
                return Err(unreadable(name, &error));
            }
        }
        Ok(())
    }

    /// Fails if they hold events that the keys of `state` cannot read. It changes nothing.
    pub fn expect_keys(&self, state: &State) -> anyhow::Result<()> {
        let opened = self.opened.lock().clone();
        opened.into_iter().try_for_each(|(name, (dir, ..))| {
            expect_readable(&state.backlog_config(&[dir])).map_err(|it| unreadable(name, &it))
        })
    }

    /// Has them opened again with the keys of `state`. Those who use them take that as they take
    /// any reopening of a channel.
    pub fn change_keys(&self, state: &State) -> anyhow::Result<()> {
        let new = openers(state, &self.opened, &self.quotas, &self.observer);
        let _old = std::mem::replace(&mut *self.openers.lock(), new);
        for channel in [&self.dead_letters, &self.unrouted] {
            if let Err(error) = channel.close() {
                warn!("{error}");
            }
        }
        self.open_existing()
    }

    pub fn show_outages(&self) {
        for (_, channel, status) in self.opened.lock().values() {
            match channel.outage() {
                Some(outage) => status.failed(&ErrorKind::NotFound.error(outage).into()),
                None => status.set(Health::Healthy),
            }
        }
    }

    /// Those that are open, for the tools. What those remove no longer counts against a quota.
    pub fn held(&self, keys: &SideKeys) -> Vec<Held> {
        let opened = self.opened.lock().clone();
        let held = |((name, _), quotas): (&(&str, Kind), &Quotas)| {
            let (dir, channel, _) = opened.get(name)?.clone();
            let held = Held::new(vec![resolved(&dir)], channel.clone());
            let (keys, quotas) = (keys.clone(), quotas.clone());
            let recount = move || reset_quotas(&quotas, &dir, &channel, &keys);
            Some(Held {
                name: Some((*name).into()),
                on_removal: Some(Arc::new(recount)),
                ..held
            })
        };
        KINDS.iter().zip(&self.quotas).filter_map(held).collect()
    }

    /// With their titles.
    pub fn opened(&self) -> Vec<(String, Channel)> {
        let opened = self.opened.lock();
        let all = opened.iter();
        all.map(|(name, (dir, channel, _))| (title(name, dir), channel.clone()))
            .collect()
    }
}

fn title(name: &str, dir: &Path) -> String {
    format!("channel {name} ({})", dir.display())
}

fn reset_quotas(quotas: &Quotas, dir: &Path, channel: &Channel, keys: &SideKeys) {
    let mut config = FileChannelConfig::new(dir);
    keys.apply(&mut config);
    quotas.reset(channel.stats().bytes, move || inspect(&config));
}

fn unreadable(name: &str, error: &Error) -> anyhow::Error {
    anyhow!(
        "the events in `{name}` cannot be read: {error}; {LEND_KEY}, or empty it with \
         `penstock take` or `penstock replay` while the agent is stopped"
    )
}

fn openers(
    state: &State,
    opened: &Opened,
    quotas: &[Quotas; 2],
    observer: &Observer,
) -> [SideChannel; 2] {
    [0, 1].map(|index| {
        let ((name, kind), quotas, keys) =
            (KINDS[index], quotas[index].clone(), state.side_keys.clone());
        let (opened, observer) = (Arc::clone(opened), observer.clone());
        state.side_channel(name, move |dir, mut channel| {
            info!("{} is open", title(name, dir));
            if let Some((_, predecessor, _)) = opened.lock().get(name) {
                channel = channel.succeeding(predecessor);
            }
            reset_quotas(&quotas, dir, &channel, &keys);
            let status = Status::default();
            status.opened(&channel);
            observer.show_side_channel(Observed {
                kind,
                name: name.into(),
                alias: "file",
                channels: Vec::new(),
                reader: None,
                status: status.clone(),
            });
            opened
                .lock()
                .insert(name, (dir.into(), channel.clone(), status));
            channel
        })
    })
}
