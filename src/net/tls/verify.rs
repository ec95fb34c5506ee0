//! Deciding whether to trust a peer.
//!
//! This is the usual verification, plus what Java deployments rely on: a certificate that is itself
//! in the truststore is trusted whoever signed it, and needs no host name if it states none.

use std::sync::Arc;

use anyhow::ensure;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, RootCertStore,
    SignatureScheme,
};
use x509_parser::x509::X509Version;

use super::ClientOptions;
use super::store::Chain;

fn roots(certificates: &Chain) -> RootCertStore {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates.iter().cloned());
    roots
}

/// Those that may vouch for others. The verifier takes any root for a CA, so a trusted peer could
/// otherwise sign for any name. Before version 3 a certificate cannot say what it is.
fn authorities(certificates: &Chain) -> RootCertStore {
    let is_authority = |der: &&CertificateDer<'_>| {
        x509_parser::parse_x509_certificate(der)
            .is_ok_and(|(_, parsed)| parsed.is_ca() || parsed.version() != X509Version::V3)
    };
    roots(&certificates.iter().filter(is_authority).cloned().collect())
}

/// A certificate that is in the truststore needs no issuer, but must be in date.
fn excuse(verdict: Result<(), Error>, is_pinned: bool) -> Result<(), Error> {
    use CertificateError::{Expired, ExpiredContext, NotValidYet, NotValidYetContext};
    match verdict {
        Err(Error::InvalidCertificate(
            Expired | ExpiredContext { .. } | NotValidYet | NotValidYetContext { .. },
        )) => verdict,
        _ if is_pinned => Ok(()),
        _ => verdict,
    }
}

/// The proof that the peer has its certificate's key, which is the same for both sides.
macro_rules! check_signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            crypto::verify_tls12_signature(message, certificate, signed, &self.algorithms)
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            crypto::verify_tls13_signature(message, certificate, signed, &self.algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            self.algorithms.supported_schemes()
        }
    };
}

#[derive(Debug)]
pub(super) struct ServerVerifier {
    /// `None` trusts everyone.
    roots: Option<RootCertStore>,
    pinned: Chain,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerVerifier {
    pub fn new(options: &ClientOptions, provider: &CryptoProvider) -> anyhow::Result<Self> {
        let (roots, pinned) = match &options.servers {
            _ if options.trusts_all => (None, Chain::new()),
            Some(store) => {
                let certificates = store.certificates()?;
                (Some(authorities(&certificates)), certificates)
            }
            None => {
                let system = roots(&rustls_native_certs::load_native_certs().certs);
                let problem =
                    "this system has no CA certificates; install them, or set `truststore`";
                ensure!(!system.is_empty(), problem);
                (Some(system), Chain::new())
            }
        };
        Ok(Self {
            roots,
            pinned,
            checks_name: options.checks_name,
            algorithms: provider.signature_verification_algorithms,
        })
    }
}

impl ServerCertVerifier for ServerVerifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(roots) = &self.roots else {
            return Ok(ServerCertVerified::assertion());
        };
        let is_pinned = self.pinned.contains(leaf);
        let (leaf, all) = (ParsedCertificate::try_from(leaf)?, self.algorithms.all);
        let signed =
            verify_server_cert_signed_by_trust_anchor(&leaf, roots, intermediates, now, all);
        excuse(signed, is_pinned)?;
        match verify_server_name(&leaf, name) {
            Err(Error::InvalidCertificate(CertificateError::NotValidForNameContext {
                presented,
                ..
            })) if is_pinned && presented.is_empty() => {}
            named if self.checks_name => named?,
            _ => {}
        }
        Ok(ServerCertVerified::assertion())
    }

    check_signatures!();
}

#[derive(Debug)]
pub(super) struct ClientVerifier {
    /// Over the whole truststore. It tells clients what to show, and checks the dates of the pinned.
    of_pinned: Arc<dyn ClientCertVerifier>,
    /// `None` if the truststore has no CA.
    of_others: Option<Arc<dyn ClientCertVerifier>>,
    pinned: Chain,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ClientVerifier {
    pub fn new(trusted: Chain, provider: Arc<CryptoProvider>) -> anyhow::Result<Self> {
        let algorithms = provider.signature_verification_algorithms;
        let usual = |roots: RootCertStore| {
            WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).build()
        };
        let authorities = Some(authorities(&trusted)).filter(|found| !found.is_empty());
        Ok(Self {
            of_pinned: usual(roots(&trusted))?,
            of_others: authorities.map(usual).transpose()?,
            pinned: trusted,
            algorithms,
        })
    }
}

impl ClientCertVerifier for ClientVerifier {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.of_pinned.root_hint_subjects()
    }

    fn verify_client_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        let is_pinned = self.pinned.contains(leaf);
        let usual = match &self.of_others {
            _ if is_pinned => &self.of_pinned,
            Some(usual) => usual,
            None => return Err(CertificateError::UnknownIssuer.into()),
        };
        let signed = usual.verify_client_cert(leaf, intermediates, now);
        excuse(signed.map(drop), is_pinned)?;
        Ok(ClientCertVerified::assertion())
    }

    check_signatures!();
}
