//! Java's JKS stores. The `jks` crate reads passwords as Latin-1, where Java uses UTF-16.

use anyhow::{Context, ensure};
use rustls::pki_types::PrivateKeyDer;

use super::store::{Chain, Identity};
use crate::flume::java_store::{CUT_SHORT, DIGEST_BYTES, Input, entries, keyed_digest};

pub(super) const MAGIC: [u8; 4] = [0xfe, 0xed, 0xfe, 0xed];

/// The first private key and its chain.
pub(super) fn identity(
    store: &[u8],
    password: Option<&str>,
    key_password: Option<&str>,
) -> anyhow::Result<Identity> {
    let mut entries = entries(store, password)?.into_iter();
    let first = entries.find_map(|entry| Some((entry.protected_key?, entry.chain)));
    let (protected, chain) = first.context("it has no private key")?;
    let key = unprotect(
        protected,
        key_password
            .or(password)
            .context("keystore-password is not set")?,
    )?;
    let chain = chain.iter().map(|der| der.to_vec().into()).collect();
    Ok((chain, PrivateKeyDer::Pkcs8(key.into())))
}

/// The first certificate of each entry, which is what Java trusts.
pub(super) fn certificates(store: &[u8], password: Option<&str>) -> anyhow::Result<Chain> {
    let entries = entries(store, password)?.into_iter();
    Ok(entries
        .filter_map(|entry| Some(entry.chain.first()?.to_vec().into()))
        .collect())
}

/// The key is XORed with a chain of digests that starts from a salt, and followed by its own digest.
fn unprotect(info: &[u8], password: &str) -> anyhow::Result<Vec<u8>> {
    let mut fields = Input(Input(info).der()?);
    let (_algorithm, data) = (fields.der()?, fields.der()?);
    let (salt, rest) = data
        .split_first_chunk::<DIGEST_BYTES>()
        .context(CUT_SHORT)?;
    let (masked, checksum) = rest.split_last_chunk::<DIGEST_BYTES>().context(CUT_SHORT)?;
    let mut key = Vec::with_capacity(masked.len());
    let mut mask = keyed_digest(password, &[salt]);
    for block in masked.chunks(DIGEST_BYTES) {
        key.extend(
            block
                .iter()
                .zip(mask.as_ref())
                .map(|(byte, mask)| byte ^ mask),
        );
        mask = keyed_digest(password, &[mask.as_ref()]);
    }
    ensure!(
        keyed_digest(password, &[&key]).as_ref() == checksum,
        "the key's password differs from the store's"
    );
    Ok(key)
}
