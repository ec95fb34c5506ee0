//! Java's JKS stores. The `jks` crate reads passwords as Latin-1, where Java uses UTF-16.

use anyhow::{Context, bail, ensure};
use aws_lc_rs::digest::{self, SHA1_FOR_LEGACY_USE_ONLY};
use rustls::pki_types::PrivateKeyDer;

use super::store::{Chain, Identity};

pub(super) const MAGIC: [u8; 4] = [0xfe, 0xed, 0xfe, 0xed];
const DIGEST_BYTES: usize = 20;
const KEY_ENTRY: usize = 1;
const CERTIFICATE_ENTRY: usize = 2;
const CUT_SHORT: &str = "the JKS store is cut short";

struct Entry<'a> {
    protected_key: Option<&'a [u8]>,
    chain: Chain,
}

/// The first private key and its chain.
pub(super) fn identity(store: &[u8], password: Option<&str>) -> anyhow::Result<Identity> {
    let mut entries = entries(store, password)?.into_iter();
    let first = entries.find_map(|entry| Some((entry.protected_key?, entry.chain)));
    let (protected, chain) = first.context("it has no private key")?;
    let key = unprotect(protected, password.context("keystore-password is not set")?)?;
    Ok((chain, PrivateKeyDer::Pkcs8(key.into())))
}

/// The first certificate of each entry, which is what Java trusts.
pub(super) fn certificates(store: &[u8], password: Option<&str>) -> anyhow::Result<Chain> {
    let entries = entries(store, password)?.into_iter();
    Ok(entries
        .filter_map(|entry| entry.chain.into_iter().next())
        .collect())
}

/// SHA-1 of the password followed by `parts`.
fn keyed_digest(password: &str, parts: &[&[u8]]) -> digest::Digest {
    let mut context = digest::Context::new(&SHA1_FOR_LEGACY_USE_ONLY);
    password
        .encode_utf16()
        .for_each(|unit| context.update(&unit.to_be_bytes()));
    parts.iter().for_each(|part| context.update(part));
    context.finish()
}

/// As in Java, the store's checksum is only checked if there is a password.
fn entries<'a>(store: &'a [u8], password: Option<&str>) -> anyhow::Result<Vec<Entry<'a>>> {
    let (content, checksum) = store
        .split_last_chunk::<DIGEST_BYTES>()
        .context(CUT_SHORT)?;
    if let Some(password) = password {
        let expected = keyed_digest(password, &[b"Mighty Aphrodite", content]);
        ensure!(
            expected.as_ref() == checksum,
            "the password is wrong, or the file is damaged"
        );
    }
    let mut input = Input(content);
    input.take(MAGIC.len())?;
    ensure!(input.number(4)? == 2, "only version 2 of JKS is supported");
    let mut entries = Vec::new();
    for _ in 0..input.number(4)? {
        let tag = input.number(4)?;
        let (_alias, _created) = (input.counted(2)?, input.take(8)?);
        let (protected_key, certificates) = match tag {
            KEY_ENTRY => (Some(input.counted(4)?), input.number(4)?),
            CERTIFICATE_ENTRY => (None, 1),
            _ => bail!("the JKS store has an entry of the unknown kind {tag}"),
        };
        let mut chain = Chain::new();
        for _ in 0..certificates {
            let _format = input.counted(2)?;
            chain.push(input.counted(4)?.to_vec().into());
        }
        entries.push(Entry {
            protected_key,
            chain,
        });
    }
    Ok(entries)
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

struct Input<'a>(&'a [u8]);

impl<'a> Input<'a> {
    fn take(&mut self, bytes: usize) -> anyhow::Result<&'a [u8]> {
        self.0.split_off(..bytes).context(CUT_SHORT)
    }

    fn number(&mut self, bytes: usize) -> anyhow::Result<usize> {
        let digits = self.take(bytes)?.iter();
        Ok(digits.fold(0, |number, &digit| number << 8 | usize::from(digit)))
    }

    /// Bytes that follow their count.
    fn counted(&mut self, count_bytes: usize) -> anyhow::Result<&'a [u8]> {
        let count = self.number(count_bytes)?;
        self.take(count)
    }

    /// The content of a DER value.
    fn der(&mut self) -> anyhow::Result<&'a [u8]> {
        let _tag = self.take(1)?;
        match self.number(1)? {
            short @ ..0x80 => self.take(short),
            long => self.counted(long - 0x80),
        }
    }
}
