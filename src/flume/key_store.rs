//! Flume's `encryption.*` keys, and the AES keys that they lead to.

use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};

use crate::component::Need;
use crate::config::{Family, Name, Settings, choices, key, keys, named_file};
use crate::flume::jceks;

choices! {
    enum Cipher { AesCtr = "AESCTRNOPADDING" }
}

choices! {
    enum Provider { Jceks = "JCEKSFILE" }
}

keys! {
    pub KEYS;
    /// The alias of the key in the JCEKS store that encrypts new events.
    ACTIVE_KEY: Option<Name> = key("encryption.activeKey");
    /// The cipher of Flume's own logs.
    CIPHER: Option<Cipher> = key("encryption.cipherProvider");
    /// Where the keys come from.
    PROVIDER: Option<Provider> = key("encryption.keyProvider");
    /// The JCEKS store.
    STORE_FILE: Option<PathBuf> = key("encryption.keyProvider.keyStoreFile");
    /// The file that holds the store's password.
    STORE_PASSWORD_FILE: Option<PathBuf> = key("encryption.keyProvider.keyStorePasswordFile");
    /// The aliases of the active key and of those that older events need.
    ALIASES: Option<Vec<String>> = key("encryption.keyProvider.keys");
    /// The file that holds one key's password, if that is not the store's.
    KEY_PASSWORD_FILE: Family<PathBuf> = key("encryption.keyProvider.keys.<ALIAS>.passwordFile");
}

/// Where a channel's keys are. Nothing is read before [`load`](Self::load).
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct KeyStore {
    /// The JCEKS store.
    pub file: PathBuf,
    /// The file that holds its password.
    pub password_file: PathBuf,
    /// The alias of the key for new events, in lower case like all aliases here.
    pub active: String,
    /// The keys with passwords of their own, each with the file that holds it.
    pub key_password_files: Vec<(String, PathBuf)>,
}

/// A key from the store.
#[derive(Clone, PartialEq, Eq)]
pub struct AesKey {
    /// Its name, in lower case.
    pub alias: String,
    /// 16, 24 or 32 bytes.
    pub bytes: Vec<u8>,
}

impl fmt::Debug for AesKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("AesKey").field(&self.alias).finish()
    }
}

impl KeyStore {
    /// `None` if the channel sets none of the [`KEYS`], or if an error was recorded.
    pub fn configure(settings: &Settings) -> Option<Self> {
        let (_, _) = (settings.get(CIPHER), settings.get(PROVIDER));
        // Every key in the store is tried, as in Flume, so the list only has to be well formed.
        let _ = settings.get(ALIASES);
        let (active, file) = (settings.get(ACTIVE_KEY), settings.get_file(STORE_FILE));
        let password_file = settings.get_file(STORE_PASSWORD_FILE);
        let is_asked_for = |name| KEYS.iter().any(|key| key.matches(name));
        let mut names = settings.key_names();
        if !names.any(|name| is_asked_for(name) && settings.is_set(name)) {
            return None;
        }
        let required = [
            ACTIVE_KEY.declaration,
            STORE_FILE.declaration,
            STORE_PASSWORD_FILE.declaration,
        ];
        for key in required.iter().filter(|key| !settings.is_set(key.name)) {
            let remedy = format!("set it. {}", key.help);
            settings.error(
                key.name,
                "encryption with a key store needs this key",
                remedy,
            );
        }
        let own_passwords = settings.members(KEY_PASSWORD_FILE).into_iter();
        let own_passwords =
            own_passwords.inspect(|(_, file)| settings.needs(Need::File(file.clone())));
        Some(Self {
            file: file?,
            password_file: password_file?,
            active: active?.to_lowercase(),
            key_password_files: own_passwords
                .map(|(alias, file)| (alias.to_lowercase(), file))
                .collect(),
        })
    }

    /// The active key, then every other AES key in the store that its password opens. A key that is
    /// left out is reported by whatever needs it.
    pub fn load(&self) -> anyhow::Result<Vec<AesKey>> {
        let in_store = || format!("cannot use the key store {:?}", self.file);
        let password = read_password(&self.password_file)?;
        let store = named_file::read(&self.file).with_context(in_store)?;
        let mut keys = Vec::new();
        for sealed in jceks::secret_keys(&store, &password).with_context(in_store)? {
            let is_active = sealed.alias == self.active;
            match self.unseal(&sealed, &password) {
                Ok(key) if is_active => keys.insert(0, key),
                Ok(key) => keys.push(key),
                Err(error) if is_active => {
                    let key = format!("its key {:?}", self.active);
                    return Err(error.context(key).context(in_store()));
                }
                Err(error) => log::debug!("{}: its key {:?}: {error:#}", in_store(), sealed.alias),
            }
        }
        ensure!(
            self.active.is_empty() || keys.first().is_some_and(|key| key.alias == self.active),
            "{}: it has no secret key named {:?}",
            in_store(),
            self.active
        );
        Ok(keys)
    }

    fn unseal(&self, sealed: &jceks::SealedKey, store_password: &str) -> anyhow::Result<AesKey> {
        let mut files = self.key_password_files.iter();
        // Flume too falls back to the store's password if the key's own file is missing.
        let bytes = match files.find(|(alias, file)| *alias == sealed.alias && file.exists()) {
            Some((_, file)) => sealed.unseal(&read_password(file)?)?,
            None => sealed.unseal(store_password)?,
        };
        ensure!(matches!(bytes.len(), 16 | 24 | 32), "it is not an AES key");
        let alias = sealed.alias.clone();
        Ok(AesKey { alias, bytes })
    }
}

/// Finds keys by alias, as Flume's logs name them. The store is loaded when the first is asked for.
pub fn lookup(store: Option<&KeyStore>) -> impl FnMut(&str) -> anyhow::Result<Vec<u8>> {
    let mut loaded = None;
    move |alias| {
        let store = store
            .with_context(|| format!("it needs the key {alias:?}, and no key store is given"))?;
        let keys = match &mut loaded {
            Some(keys) => keys,
            None => loaded.insert(store.load()?),
        };
        let key = keys.iter().find(|key| key.alias == alias.to_lowercase());
        let missing = || {
            format!(
                "{:?} has no key {alias:?}, or not with the password given",
                store.file
            )
        };
        Ok(key.with_context(missing)?.bytes.clone())
    }
}

/// Trimmed as Java trims.
fn read_password(file: &Path) -> anyhow::Result<String> {
    ensure!(
        file.parent() != Some(Path::new("")) || file.exists(),
        "the password file does not exist; its name is not shown, since it may be the password"
    );
    let text = named_file::read_text(file)
        .with_context(|| format!("cannot read the password file {file:?}"))?;
    Ok(text.trim_matches(|c| c <= ' ' || c == '\u{feff}').into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(more: &str) -> anyhow::Result<Vec<(String, usize)>> {
        let dir = tempfile::tempdir()?;
        std::fs::write(dir.path().join("store"), "\u{feff}store-secret\r\n")?;
        std::fs::write(dir.path().join("own"), " own-secret\n")?;
        let text = format!(
            "encryption.keyProvider.keyStoreFile = {}/tests/flume/keys/mixed.jceks
             encryption.keyProvider.keyStorePasswordFile = @/store \n {more}",
            env!("CARGO_MANIFEST_DIR")
        );
        let settings =
            Settings::from_text(&text.replace("= @", &format!("= {}", dir.path().display())));
        let keys = KeyStore::configure(&settings).unwrap().load()?.into_iter();
        Ok(keys.map(|key| (key.alias, key.bytes.len())).collect())
    }

    #[test]
    fn the_active_key_comes_first_and_may_have_its_own_password() {
        let keys = load(
            "encryption.activeKey = KEY-1 \n encryption.keyProvider.keys.KEY-1.passwordFile = @/own",
        );
        assert_eq!(keys.unwrap(), [("key-1".into(), 32), ("key-0".into(), 16)]);
        let keys = load("encryption.activeKey = key-0");
        assert_eq!(keys.unwrap(), [("key-0".into(), 16)]);
    }

    #[test]
    fn an_active_key_that_cannot_be_used_is_an_error() {
        for (alias, problem) in [
            ("key-1", "password is wrong"),
            ("des", "not an AES key"),
            ("other", "no secret key named \"other\""),
        ] {
            let error = load(&format!("encryption.activeKey = {alias}")).unwrap_err();
            assert!(format!("{error:#}").contains(problem), "{error:#}");
        }
    }

    #[test]
    fn half_a_configuration_is_an_error_rather_than_no_encryption() {
        let settings = Settings::from_text("encryption.keyProvider = JCEKSFILE");
        assert_eq!(KeyStore::configure(&settings), None);
        assert_eq!(settings.error_count(), 3);
        let settings = Settings::from_text("encryption.keyProvider =");
        assert_eq!(KeyStore::configure(&settings), None);
        assert!(!settings.has_errors());
    }
}
