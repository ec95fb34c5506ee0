//! The secret keys in a JCEKS store, where Flume keeps those of an encrypted file channel.

pub(crate) mod serialized;

use anyhow::{Context, ensure};
use cbc::cipher::block_padding::Pkcs7;
use cbc::cipher::{BlockModeDecrypt, KeyIvInit};
use md5::{Digest, Md5};

use super::java_store::{self, Input};

const MAGIC: [u8; 4] = [0xce; 4];
/// Java's own limit. `keytool` uses 200,000.
const MAX_ITERATIONS: usize = 5_000_000;

/// A secret key, still protected by its password.
pub struct SealedKey<'a> {
    /// Its name, which Java stores in lower case.
    pub alias: String,
    parameters: &'a [u8],
    encrypted: &'a [u8],
}

/// The secret keys of a store. Other entries are passed over.
pub fn secret_keys<'a>(store: &'a [u8], password: &str) -> anyhow::Result<Vec<SealedKey<'a>>> {
    ensure!(
        store.starts_with(&MAGIC),
        "it is not a JCEKS store; `keytool -importkeystore -deststoretype jceks` converts other kinds"
    );
    let entries = java_store::entries(store, Some(password))?.into_iter();
    Ok(entries
        .filter_map(|entry| {
            let [parameters, encrypted] = entry.sealed_key?;
            Some(SealedKey {
                alias: String::from_utf8_lossy(entry.alias).into(),
                parameters,
                encrypted,
            })
        })
        .collect())
}

impl SealedKey<'_> {
    /// The bytes of the key. The cipher is Java's `PBEWithMD5AndTripleDES`.
    pub fn unseal(&self, password: &str) -> anyhow::Result<Vec<u8>> {
        const WRONG: &str = "the key's password is wrong";
        let mut fields = Input(Input(self.parameters).der()?);
        let salt = fields.der()?.try_into();
        let salt = salt.ok().context("the key's salt is not 8 bytes long")?;
        let count = fields.der()?;
        let iterations = Input(count).number(count.len())?;
        ensure!(
            (1..=MAX_ITERATIONS).contains(&iterations),
            "the key's password is hashed {iterations} times, and the limit is {MAX_ITERATIONS}"
        );
        let derived = derive(password.as_bytes(), salt, iterations);
        let (key, iv) = derived.split_at(24);
        let cipher = cbc::Decryptor::<des::TdesEde3>::new_from_slices(key, iv);
        let mut plain = self.encrypted.to_vec();
        let object = cipher
            .ok()
            .and_then(|cipher| cipher.decrypt_padded::<Pkcs7>(&mut plain).ok())
            .context(WRONG)?;
        let arrays = serialized::byte_arrays(&mut Input(object)).ok();
        Ok(arrays.and_then(|mut all| all.pop()).context(WRONG)?.into())
    }
}

/// 24 bytes of key and 8 of IV: a chain of digests from each half of the salt.
fn derive(password: &[u8], mut salt: [u8; 8], iterations: usize) -> Vec<u8> {
    if salt[..4] == salt[4..] {
        salt[..4].reverse();
    }
    let digest = |bytes: &[u8]| {
        Md5::new()
            .chain_update(bytes)
            .chain_update(password)
            .finalize()
    };
    salt.chunks(4)
        .flat_map(|half| (1..iterations).fold(digest(half), |last, _| digest(&last)))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Made by `Make.java`, which lies beside it.
    const STORE: &[u8] = include_bytes!("../../../tests/flume/keys/mixed.jceks");

    #[test]
    fn keys_of_each_size_and_class_are_read_from_among_other_entries() {
        let mut keys = secret_keys(STORE, "store-secret").unwrap();
        keys.sort_by(|a, b| a.alias.cmp(&b.alias));
        let aliases: Vec<_> = keys.iter().map(|key| key.alias.as_str()).collect();
        assert_eq!(aliases, ["des", "key-0", "key-1"]);
        assert_eq!(keys[0].unseal("store-secret").unwrap(), [1; 8]);
        assert_eq!(
            keys[1].unseal("store-secret").unwrap(),
            Vec::from_iter(0..16)
        );
        assert_eq!(keys[2].unseal("own-secret").unwrap(), Vec::from_iter(0..32));
        let error = keys[2].unseal("store-secret").unwrap_err();
        assert_eq!(error.to_string(), "the key's password is wrong");
    }

    #[test]
    fn a_wrong_password_or_another_kind_of_file_is_named() {
        let error = |store, password| secret_keys(store, password).err().unwrap().to_string();
        assert!(error(STORE, "other").contains("password is wrong"));
        assert!(error(&STORE[..200], "store-secret").contains("damaged"));
        assert!(error(b"0\x82", "store-secret").contains("not a JCEKS store"));
    }
}
