//! Reading keys and certificates from JKS, PKCS#12 and PEM files.

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail, ensure};
use p12_keystore::{KeyStore, KeyStoreEntry, Pkcs12ImportPolicy};
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::jks;
use crate::config::named_file;

const JCEKS_MAGIC: [u8; 4] = [0xce; 4];

pub(super) type Chain = Vec<CertificateDer<'static>>;
pub(super) type Identity = (Chain, PrivateKeyDer<'static>);

/// A file that is yet to be read.
#[derive(Clone)]
pub(super) struct Store {
    /// `keystore` or `truststore`.
    pub role: &'static str,
    pub path: PathBuf,
    pub key_path: Option<PathBuf>,
    pub password: Option<String>,
    /// The password of a JKS store's key, if that has its own.
    pub key_password: Option<String>,
}

enum Format {
    Jks,
    Pem,
    Pkcs12,
}

fn read(path: &Path) -> anyhow::Result<(Format, Vec<u8>)> {
    let mut bytes = named_file::read(path)?;
    if bytes.starts_with(b"\xef\xbb\xbf") {
        bytes.drain(..3);
    }
    ensure!(
        !bytes.starts_with(&JCEKS_MAGIC),
        "it is a JCEKS store; convert it with `keytool -importkeystore -deststoretype PKCS12`"
    );
    let format = if bytes.starts_with(&jks::MAGIC) {
        Format::Jks
    } else if memchr::memmem::find(&bytes, b"-----BEGIN ").is_some() {
        Format::Pem
    } else {
        Format::Pkcs12
    };
    Ok((format, bytes))
}

impl Store {
    /// The start of any message about it.
    pub fn unusable(&self) -> String {
        format!("cannot use the {} {:?}", self.role, self.path)
    }

    /// Its first private key, with that key's certificates.
    pub fn identity(&self) -> anyhow::Result<Identity> {
        let identity = || match read(&self.path)? {
            (Format::Pem, bytes) => Ok((pem_certificates(&bytes)?, self.pem_key(bytes)?)),
            _ if self.key_path.is_some() => bail!("keystore-key goes only with a PEM keystore"),
            (Format::Jks, bytes) => jks::identity(
                &bytes,
                self.password.as_deref(),
                self.key_password.as_deref(),
            ),
            (Format::Pkcs12, bytes) => {
                let store = self.pkcs12(&bytes, Pkcs12ImportPolicy::Strict)?;
                let (_, entry) = store.private_key_chain().context("it has no private key")?;
                let chain = entry
                    .certs()
                    .iter()
                    .map(|cert| cert.as_der().to_vec().into());
                let key = PrivateKeyDer::Pkcs8(entry.key().as_der().to_vec().into());
                Ok((chain.collect(), key))
            }
        };
        identity().with_context(|| self.unusable())
    }

    /// The certificates that it trusts.
    pub fn certificates(&self) -> anyhow::Result<Chain> {
        let certificates = || {
            let certificates = match read(&self.path)? {
                (Format::Pem, bytes) => pem_certificates(&bytes)?,
                (Format::Jks, bytes) => jks::certificates(&bytes, self.password.as_deref())?,
                (Format::Pkcs12, bytes) => self.pkcs12_certificates(&bytes)?,
            };
            ensure!(!certificates.is_empty(), "it has no certificate");
            Ok(certificates)
        };
        certificates().with_context(|| self.unusable())
    }

    /// As in Java, a key's own certificate is trusted, but not the rest of its chain. OpenSSL does
    /// not mark certificates as trusted, so in a store with neither kind all of them count.
    fn pkcs12_certificates(&self, bytes: &[u8]) -> anyhow::Result<Chain> {
        let listed = |policy| -> anyhow::Result<Chain> {
            let store = self.pkcs12(bytes, policy)?;
            let certificates = store.entries().filter_map(|(_, entry)| match entry {
                KeyStoreEntry::Certificate(certificate) => Some(certificate),
                KeyStoreEntry::PrivateKeyChain(entry) => entry.certs().first(),
                KeyStoreEntry::Secret(_) => None,
            });
            Ok(certificates
                .map(|cert| cert.as_der().to_vec().into())
                .collect())
        };
        let marked = listed(Pkcs12ImportPolicy::Strict)?;
        if marked.is_empty() {
            return listed(Pkcs12ImportPolicy::Raw);
        }
        Ok(marked)
    }

    fn pkcs12(&self, bytes: &[u8], policy: Pkcs12ImportPolicy) -> anyhow::Result<KeyStore> {
        let password = self.password.as_deref().unwrap_or_default();
        KeyStore::from_pkcs12(bytes, password, policy).map_err(|error| match error {
            p12_keystore::error::Error::MacError(_) => anyhow!("the password is wrong or missing"),
            error => anyhow!("it is not a readable JKS, PKCS#12 or PEM file: {error}"),
        })
    }

    fn pem_key(&self, own: Vec<u8>) -> anyhow::Result<PrivateKeyDer<'static>> {
        let bytes = match &self.key_path {
            Some(path) => {
                read(path)
                    .with_context(|| format!("keystore-key {path:?}"))?
                    .1
            }
            None => own,
        };
        pem_key(&bytes)
    }
}

pub(super) fn pem_key(bytes: &[u8]) -> anyhow::Result<PrivateKeyDer<'static>> {
    ensure!(
        memchr::memmem::find(bytes, b"ENCRYPTED").is_none(),
        "the PEM key is encrypted; decrypt it, or convert it with `openssl pkcs12 -export`"
    );
    // The parser's own errors can quote a line of the key.
    PrivateKeyDer::from_pem_slice(bytes).map_err(|error| match error {
        pem::Error::NoItemsFound => anyhow!("it has no private key; see `keystore-key`"),
        _ => anyhow!("the PEM key is damaged"),
    })
}

pub(super) fn pem_certificates(bytes: &[u8]) -> anyhow::Result<Chain> {
    let certificates: Result<_, _> = CertificateDer::pem_slice_iter(bytes).collect();
    certificates.map_err(|_| anyhow!("the PEM text is damaged"))
}
