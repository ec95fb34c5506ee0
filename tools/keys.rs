//! The options that give a command the keys of an encrypted channel.

use std::path::PathBuf;
use std::sync::OnceLock;

use anyhow::{Context, ensure};
use penstock::channel::Key;
use penstock::internal::flume::key_store::KeyStore;

#[derive(clap::Args)]
pub struct Keys {
    #[arg(skip)]
    loaded: OnceLock<Vec<Key>>,

    /// A file with a key of an encrypted channel; repeat for several
    #[arg(long, value_name = "FILE")]
    key_file: Vec<PathBuf>,

    /// Flume's JCEKS store with such keys
    #[arg(long, value_name = "FILE", requires = "key_store_password_file")]
    key_store: Option<PathBuf>,

    /// The file with the store's password
    #[arg(long, value_name = "FILE", requires = "key_store")]
    key_store_password_file: Option<PathBuf>,

    /// The file with the password of a key in the store that has its own; repeat for several
    #[arg(long, value_name = "ALIAS=FILE", requires = "key_store", value_parser = alias_and_file)]
    key_password_file: Vec<(String, PathBuf)>,
}

impl Keys {
    pub fn store(&self) -> Option<KeyStore> {
        Some(KeyStore {
            file: self.key_store.clone()?,
            password_file: self.key_store_password_file.clone()?,
            key_password_files: self.key_password_file.clone(),
            ..KeyStore::default()
        })
    }

    /// Reads them, once only, since a file may be a pipe.
    pub fn load(&self) -> anyhow::Result<Vec<Key>> {
        if let Some(keys) = self.loaded.get() {
            return Ok(keys.clone());
        }
        let read = |path: &PathBuf| {
            ensure!(
                !Key::is_given_as(path),
                "--key-file names no file, and looks like a key; put the key in a file, and name that"
            );
            Key::from_file(path).with_context(|| format!("cannot use the key file {path:?}"))
        };
        let mut keys = (self.key_file.iter().map(read)).collect::<anyhow::Result<Vec<_>>>()?;
        if let Some(store) = self.store() {
            keys.extend(store.channel_keys()?);
        }
        Ok(self.loaded.get_or_init(|| keys).clone())
    }
}

fn alias_and_file(text: &str) -> Result<(String, PathBuf), &'static str> {
    let (alias, file) = text.split_once('=').ok_or("write it as ALIAS=FILE")?;
    Ok((alias.to_lowercase(), file.into()))
}
