//! Stores as PEM text, for a client library that does its own TLS.

use std::path::PathBuf;

use anyhow::{Context, anyhow, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rustls::pki_types::PrivateKeyDer;

pub(crate) use super::options::global;
use super::store::{Chain, Store, pem_certificates, pem_key};

/// Certificates, and perhaps a key, that are yet to be read.
#[derive(Clone)]
pub(crate) enum Material {
    /// A JKS, PKCS#12 or PEM file.
    File {
        path: PathBuf,
        password: Option<String>,
        /// If the key of a JKS store has its own.
        key_password: Option<String>,
    },
    /// PEM text, whose line breaks may have become blanks or been dropped.
    Text(String),
}

impl Material {
    fn store(&self, role: &'static str) -> Result<Store, Vec<u8>> {
        match self.clone() {
            Self::File {
                path,
                password,
                key_password,
            } => Ok(Store {
                role,
                path,
                key_path: None,
                password,
                key_password,
            }),
            Self::Text(text) => Err(with_line_breaks(&text).into_bytes()),
        }
    }
}

/// The certificates to trust: those of `material`, or else the system's.
pub(crate) fn trusted(material: Option<&Material>) -> anyhow::Result<String> {
    let certificates = match material.map(|it| it.store("truststore")) {
        Some(Ok(store)) => store.certificates()?,
        Some(Err(text)) => {
            some_certificates(&text).context("cannot use the trusted certificates")?
        }
        None => {
            let system = rustls_native_certs::load_native_certs().certs;
            let problem = "this system has no CA certificates; install them, or name a truststore";
            ensure!(!system.is_empty(), problem);
            system
        }
    };
    Ok(encode_all(&certificates))
}

/// The chain of certificates, and the private key.
pub(crate) fn identity(material: &Material) -> anyhow::Result<(String, String)> {
    let (chain, key) = match material.store("keystore") {
        Ok(store) => store.identity()?,
        Err(text) => some_certificates(&text)
            .and_then(|chain| Ok((chain, pem_key(&text)?)))
            .context("cannot use the client's key and certificates")?,
    };
    let label = match key {
        PrivateKeyDer::Pkcs1(_) => "RSA PRIVATE KEY",
        PrivateKeyDer::Sec1(_) => "EC PRIVATE KEY",
        _ => "PRIVATE KEY",
    };
    Ok((encode_all(&chain), encode(label, key.secret_der())))
}

fn some_certificates(text: &[u8]) -> anyhow::Result<Chain> {
    let certificates = Some(pem_certificates(text)?).filter(|it| !it.is_empty());
    certificates.ok_or(anyhow!("the text has no PEM certificate"))
}

/// Puts each `-----BEGIN` and `-----END` on a line of its own.
fn with_line_breaks(text: &str) -> String {
    let line = |(index, part): (usize, &str)| match index % 2 {
        0 => part.split_whitespace().collect::<String>() + "\n",
        _ => format!("-----{part}-----\n"),
    };
    text.split("-----").enumerate().map(line).collect()
}

fn encode_all(certificates: &Chain) -> String {
    let each = certificates.iter().map(|der| encode("CERTIFICATE", der));
    each.collect()
}

fn encode(label: &str, der: &[u8]) -> String {
    let lines = der.chunks(48).map(|it| BASE64_STANDARD.encode(it) + "\n");
    let body: String = lines.collect();
    format!("-----BEGIN {label}-----\n{body}-----END {label}-----\n")
}
