//! TLS for every server and client.
//!
//! A component lists [`SERVER_KEYS`] or [`CLIENT_KEYS`] and reads them with
//! [`ServerOptions::configure`] or [`ClientOptions::configure`]. At start-up it calls `load`, which
//! reads the stores. The result wraps any [`Stream`], so TLS can lie above or below compression.

mod jks;
mod options;
#[cfg(feature = "kafka")]
pub(crate) mod pem;
mod store;
mod suites;
mod verify;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ServerConfig};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::socket::timed_out;
use super::{BoxStream, Stream};
pub(crate) use options::Switch;
pub use options::{CLIENT_KEYS, ClientOptions, SERVER_KEYS, ServerOptions};
use verify::{ClientVerifier, ServerVerifier};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);

/// The server's side.
#[derive(Clone)]
pub struct ServerTls(TlsAcceptor);

/// The client's side.
#[derive(Clone)]
pub struct ClientTls(TlsConnector);

impl ServerOptions {
    /// Reads the stores.
    pub fn load(&self) -> anyhow::Result<ServerTls> {
        let provider = self.suites.provider();
        let builder = ServerConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&self.suites.versions)?;
        let builder = match &self.clients {
            Some(store) => {
                let verifier = ClientVerifier::new(store.certificates()?, provider)?;
                builder.with_client_cert_verifier(Arc::new(verifier))
            }
            None => builder.with_no_client_auth(),
        };
        let (chain, key) = self.identity.identity()?;
        let config = builder.with_single_cert(chain, key);
        let mut config = config.with_context(|| self.identity.unusable())?;
        // A client that only writes would leave tickets unread. Its close then becomes a reset,
        // which discards the last of its data.
        config.send_tls13_tickets = 0;
        Ok(ServerTls(Arc::new(config).into()))
    }
}

impl ClientOptions {
    /// Reads the stores.
    pub fn load(&self) -> anyhow::Result<ClientTls> {
        Ok(ClientTls(Arc::new(self.config()?).into()))
    }

    pub(crate) fn config(&self) -> anyhow::Result<ClientConfig> {
        let provider = self.suites.provider();
        let verifier = ServerVerifier::new(self, &provider)?;
        let builder = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&self.suites.versions)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let config = match &self.identity {
            Some(store) => {
                let (chain, key) = store.identity()?;
                let config = builder.with_client_auth_cert(chain, key);
                config.with_context(|| store.unusable())?
            }
            None => builder.with_no_client_auth(),
        };
        Ok(config)
    }
}

impl ServerTls {
    /// Shakes hands with a client, within 30 seconds.
    pub async fn accept(&self, stream: impl Stream + 'static) -> io::Result<BoxStream> {
        shake_hands(self.0.accept(stream)).await
    }
}

/// `stream` under TLS if there is any, and as it is otherwise.
pub async fn accept(
    tls: Option<&ServerTls>,
    stream: impl Stream + 'static,
) -> io::Result<BoxStream> {
    match tls {
        // Boxed, so that plain connections do not carry room for a handshake.
        Some(tls) => Box::pin(tls.accept(stream)).await,
        None => Ok(Box::new(stream)),
    }
}

impl ClientTls {
    /// Shakes hands with the server called `host`, within 30 seconds.
    pub async fn connect(
        &self,
        host: &str,
        stream: impl Stream + 'static,
    ) -> io::Result<BoxStream> {
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        shake_hands(self.0.connect(name, stream)).await
    }
}

async fn shake_hands<S: Stream + 'static>(
    handshake: impl Future<Output = io::Result<S>>,
) -> io::Result<BoxStream> {
    match tokio::time::timeout(HANDSHAKE_TIMEOUT, handshake).await {
        Ok(Ok(stream)) => Ok(Box::new(stream)),
        Ok(Err(error)) => {
            let message = format!("the TLS handshake failed: {error}");
            Err(io::Error::new(error.kind(), message))
        }
        Err(_) => Err(timed_out("no TLS handshake", HANDSHAKE_TIMEOUT)),
    }
}
