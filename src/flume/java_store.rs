//! The layout that Java's JKS and JCEKS key stores share.

use anyhow::{Context, bail, ensure};
use aws_lc_rs::digest::{self, SHA1_FOR_LEGACY_USE_ONLY};

use super::jceks::serialized::byte_arrays;

pub(crate) const DIGEST_BYTES: usize = 20;
pub(crate) const CUT_SHORT: &str = "the store is cut short";
const PRIVATE_KEY_ENTRY: usize = 1;
const CERTIFICATE_ENTRY: usize = 2;
const SECRET_KEY_ENTRY: usize = 3;

#[derive(Default)]
#[cfg_attr(not(feature = "net"), allow(dead_code))]
pub(crate) struct Entry<'a> {
    pub(crate) alias: &'a [u8],
    pub(crate) protected_key: Option<&'a [u8]>,
    pub(crate) chain: Vec<&'a [u8]>,
    /// For a secret key: the parameters of its cipher, and the encrypted key.
    pub(crate) sealed_key: Option<[&'a [u8]; 2]>,
}

/// SHA-1 of the password followed by `parts`.
pub(crate) fn keyed_digest(password: &str, parts: &[&[u8]]) -> digest::Digest {
    let mut context = digest::Context::new(&SHA1_FOR_LEGACY_USE_ONLY);
    password
        .encode_utf16()
        .for_each(|unit| context.update(&unit.to_be_bytes()));
    parts.iter().for_each(|part| context.update(part));
    context.finish()
}

/// As in Java, the store's checksum is only checked if there is a password.
pub(crate) fn entries<'a>(
    store: &'a [u8],
    password: Option<&str>,
) -> anyhow::Result<Vec<Entry<'a>>> {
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
    let _magic = input.take(4)?;
    ensure!(
        input.number(4)? == 2,
        "only version 2 of Java's stores is supported"
    );
    let mut entries = Vec::new();
    for _ in 0..input.number(4)? {
        let tag = input.number(4)?;
        let mut entry = Entry {
            alias: input.counted(2)?,
            ..Entry::default()
        };
        let _created = input.take(8)?;
        let certificates = match tag {
            PRIVATE_KEY_ENTRY => {
                entry.protected_key = Some(input.counted(4)?);
                input.number(4)?
            }
            CERTIFICATE_ENTRY => 1,
            SECRET_KEY_ENTRY => {
                let parts = byte_arrays(&mut input)?.try_into().ok();
                entry.sealed_key = Some(parts.context("a secret key is not a sealed object")?);
                0
            }
            _ => bail!("the store has an entry of the unknown kind {tag}"),
        };
        for _ in 0..certificates {
            let _format = input.counted(2)?;
            entry.chain.push(input.counted(4)?);
        }
        entries.push(entry);
    }
    Ok(entries)
}

/// The bytes of a store that are yet to be read.
pub(crate) struct Input<'a>(pub(crate) &'a [u8]);

impl<'a> Input<'a> {
    pub(crate) fn take(&mut self, bytes: usize) -> anyhow::Result<&'a [u8]> {
        self.0.split_off(..bytes).context(CUT_SHORT)
    }

    pub(crate) fn number(&mut self, bytes: usize) -> anyhow::Result<usize> {
        let digits = self.take(bytes)?.iter();
        Ok(digits.fold(0, |number, &digit| number << 8 | usize::from(digit)))
    }

    /// Bytes that follow their count.
    pub(crate) fn counted(&mut self, count_bytes: usize) -> anyhow::Result<&'a [u8]> {
        let count = self.number(count_bytes)?;
        self.take(count)
    }

    /// The content of a DER value.
    pub(crate) fn der(&mut self) -> anyhow::Result<&'a [u8]> {
        let _tag = self.take(1)?;
        match self.number(1)? {
            short @ ..0x80 => self.take(short),
            long => self.counted(long - 0x80),
        }
    }
}
