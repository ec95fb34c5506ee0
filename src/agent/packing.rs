//! The keys that encrypt and compress a file channel.

use std::path::{Path, PathBuf};

use super::Plan;
use super::channels::ChannelConfig;
use super::flume_keys::KeyStore;
use crate::channel::{Compression, Encryption, FileChannelConfig, Key};
use crate::config::{self, Settings, choices, key, keys};

choices! {
    enum Codec { None = "none", Lz4 = "lz4", Zstd = "zstd" }
}

keys! {
    pub(super) KEYS;
    /// The file with the key that encrypts new events: 16, 24 or 32 random bytes, raw, in hexadecimal or in base64.
    KEY_FILE: Option<PathBuf> = key("encryption.keyFile");
    /// The files of earlier keys, which only decrypt; commas separate several.
    OLD_KEY_FILES: Option<Vec<PathBuf>> = key("encryption.oldKeyFiles");
    /// How new events are compressed on disk.
    COMPRESSION: Codec = key("compression").default("none");
}

/// Reads the keys now, so that a configuration with a bad one never replaces a working one.
pub(super) fn configure(settings: &Settings, config: &mut FileChannelConfig) {
    config.compression = Some(match settings.get(COMPRESSION) {
        Codec::None => Compression::None,
        Codec::Lz4 => Compression::Lz4,
        Codec::Zstd => Compression::Zstd,
    });
    let own = settings.get(KEY_FILE);
    let own = own.and_then(|path| read(settings, KEY_FILE, &path));
    let stored = read_store(settings);
    let active = own.or_else(|| stored.first().cloned());
    config.encryption = active.map_or(Encryption::Off, Encryption::With);
    let old = settings.get(OLD_KEY_FILES).unwrap_or_default();
    let old = old
        .iter()
        .filter_map(|path| read(settings, OLD_KEY_FILES, path));
    config.keys = old.chain(stored).collect();
    if settings.is_blank(KEY_FILE) && config.encryption == Encryption::Off {
        let problem = "it names no file, so events would be stored unencrypted";
        settings.error(
            KEY_FILE,
            problem,
            "name the key's file, or remove this line",
        );
    }
}

fn read<T>(settings: &Settings, key: config::Key<T>, path: &Path) -> Option<Key> {
    let report = |error| {
        let remedy = "name a file that this user can read; `openssl rand -hex 32` makes a new key";
        settings.error(key, format!("cannot use {path:?}: {error}"), remedy);
    };
    Key::from_file(path).map_err(report).ok()
}

/// The keys in Flume's store, the active one first.
fn read_store(settings: &Settings) -> Vec<Key> {
    let keys = KeyStore::configure(settings).map(|store| store.channel_keys());
    keys.transpose().map_or_else(
        |error| {
            let remedy = "check the store, its passwords and the alias";
            settings.error("encryption.activeKey", format!("{error:#}"), remedy);
            Vec::new()
        },
        Option::unwrap_or_default,
    )
}

impl KeyStore {
    /// What [`load`](Self::load) gives, as a channel takes it.
    pub fn channel_keys(&self) -> anyhow::Result<Vec<Key>> {
        let keys = self.load()?.into_iter();
        keys.map(|key| Ok(Key::new(&key.alias, &key.bytes)?))
            .collect()
    }
}

/// The keys of the channels for dead letters and unrouted events.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct SideKeys {
    active: Option<Key>,
    all: Vec<Key>,
}

impl SideKeys {
    /// An event of any channel may end up there, so they are encrypted if any channel is.
    pub fn of(plan: &Plan) -> Self {
        let mut keys = Self::default();
        for channel in &plan.channels {
            if let ChannelConfig::File(config) = &channel.plan {
                if let Encryption::With(key) = &config.encryption {
                    keys.active.get_or_insert_with(|| key.clone());
                    keys.all.push(key.clone());
                }
                keys.all.extend_from_slice(&config.keys);
            }
        }
        keys
    }

    /// Keeps the keys that ran before a reload, which events on disk may need. Says whether the
    /// active key differs.
    pub fn follow(&mut self, earlier: &Self) -> bool {
        let dropped = earlier.all.iter().filter(|key| !self.all.contains(key));
        self.all.extend(dropped.cloned().collect::<Vec<_>>());
        self.active != earlier.active
    }

    pub fn apply(&self, config: &mut FileChannelConfig) {
        config.encryption = (self.active.clone()).map_or(Encryption::Off, Encryption::With);
        config.keys.clone_from(&self.all);
    }
}
