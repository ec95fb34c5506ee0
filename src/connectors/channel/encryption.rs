//! The keys that encrypt and compress a file channel.

use std::path::{Path, PathBuf};

use super::ChannelConfig;
use crate::channel::inspect::Inspector;
use crate::channel::{BadKey, Compression, Encryption, Error, FileChannelConfig, Key};
use crate::component::Need;
use crate::config::{self, Settings, choices, key, keys, named_file};
use crate::flume::key_store::KeyStore;

choices! {
    pub(super) enum Codec { None = "none", Lz4 = "lz4", Zstd = "zstd" }
}

impl From<Codec> for Compression {
    fn from(codec: Codec) -> Self {
        match codec {
            Codec::None => Self::None,
            Codec::Lz4 => Self::Lz4,
            Codec::Zstd => Self::Zstd,
        }
    }
}

keys! {
    pub(crate) KEYS;
    /// The file with the key that encrypts new events: 16, 24 or 32 random bytes, raw, in hexadecimal or in base64.
    KEY_FILE: Option<PathBuf> = key("encryption.keyFile");
    /// The files of earlier keys, which only decrypt; commas separate several.
    OLD_KEY_FILES: Option<Vec<PathBuf>> = key("encryption.oldKeyFiles");
    /// How new events are compressed on disk.
    COMPRESSION: Codec = key("compression").default("none");
}

/// What to do when a channel with no `encryption.*` of its own lacks a key.
pub(crate) const LEND_KEY: &str = "add that key to `encryption.oldKeyFiles` of a file channel";

/// Reads the keys now, so that a configuration with a bad one never replaces a working one.
pub(crate) fn configure(settings: &Settings, config: &mut FileChannelConfig) {
    config.compression = Some(settings.get(COMPRESSION).into());
    if settings.environment().is_some_and(|it| it.skips_keys) {
        return;
    }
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
    if Key::is_given_as(path) {
        settings.hide_value(key);
        let problem = "there is no such file, and the value looks like a key, so it is not shown";
        let remedy = "put the key in a file that only this user can read, and name that file";
        settings.error(key, problem, remedy);
        return None;
    }
    settings.needs(Need::File(path.into()));
    let report = |error: BadKey| {
        let remedy = "name a file that this user can read; `openssl rand -hex 32` makes a new key";
        settings.error(key, format!("cannot use {path:?}: {error}"), remedy);
    };
    let content = named_file::read(path).map_err(BadKey::from);
    let key = content.and_then(|it| Key::from_file_content(&path.to_string_lossy(), &it));
    key.map_err(report).ok()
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

/// Fails if the channel would not open for want of a key, or of one of its directories. It only
/// looks, so the channel may be open. Whatever else is wrong is left for the opening to find.
pub(crate) fn expect_readable(config: &FileChannelConfig) -> Result<(), Error> {
    match inspect(config).and_then(|it| it.check_keys()) {
        Err(error @ (Error::MissingKey { .. } | Error::WrongDirectories { .. })) => Err(error),
        _ => Ok(()),
    }
}

pub(crate) fn inspect(config: &FileChannelConfig) -> Result<Inspector, Error> {
    let keys = active_key(config).into_iter().chain(&config.keys);
    let inspector = Inspector::open(config.disk.clone(), &config.data_dirs)?;
    Ok(inspector.with_keys(keys.cloned().collect()))
}

fn active_key(config: &FileChannelConfig) -> Option<&Key> {
    match &config.encryption {
        Encryption::With(key) => Some(key),
        _ => None,
    }
}

/// The keys of the channels that have none of their own: dead letters, unrouted events and
/// backlogs.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct SideKeys {
    active: Option<Key>,
    named: Vec<Key>,
}

impl SideKeys {
    /// An event of any channel may end up there, so they are encrypted if any channel is.
    pub fn of<'a>(channels: impl Iterator<Item = &'a ChannelConfig>) -> Self {
        let mut keys = Self::default();
        for channel in channels {
            if let ChannelConfig::File(config) = channel {
                if let Some(key) = active_key(config) {
                    keys.active.get_or_insert_with(|| key.clone());
                    keys.named.push(key.clone());
                }
                keys.named.extend_from_slice(&config.keys);
            }
        }
        keys
    }

    pub fn apply(&self, config: &mut FileChannelConfig) {
        config.encryption = (self.active.clone()).map_or(Encryption::Off, Encryption::With);
        config.keys.clone_from(&self.named);
    }
}
