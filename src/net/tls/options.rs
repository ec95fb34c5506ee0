//! The keys for TLS, and Flume's global settings behind them.

use std::path::PathBuf;

use super::store::Store;
use super::suites::{self, Suites};
use crate::component::Need;
use crate::config::{Declaration, Key, Settings, Value, choices, key, keys};

choices! {
    /// Only checked: as in Java, a store's content says what it is.
    enum StoreType { Jks = "JKS", Pkcs12 = "PKCS12", Pem = "PEM" }
}

choices! {
    /// A boolean in which a slip must not turn protection off.
    pub(crate) enum Switch { Off = "false", On = "true" }
}

keys! {
    SHARED;
    /// Whether connections use TLS.
    SSL: Switch = key("ssl").old(&["enableSSL"]).default("false");
    /// The file with this side's certificate and private key.
    KEYSTORE: Option<PathBuf> = key("keystore");
    /// The password of the keystore and of its key.
    KEYSTORE_PASSWORD: Option<String> = key("keystore-password").old(&["keystorePassword"]).secret();
    /// The keystore's format. The file's content decides, as in Java.
    KEYSTORE_TYPE: Option<StoreType> = key("keystore-type");
    /// The PEM file with the private key, if `keystore` has only the certificates.
    KEYSTORE_KEY: Option<PathBuf> = key("keystore-key");
    /// The file with the certificates to trust. A client without one trusts the system's.
    TRUSTSTORE: Option<PathBuf> = key("truststore").old(&["SslContextFactory.trustStorePath"]);
    /// The password of the truststore.
    TRUSTSTORE_PASSWORD: Option<String> =
        key("truststore-password").old(&["SslContextFactory.trustStorePassword"]).secret();
    /// The truststore's format. The file's content decides, as in Java.
    TRUSTSTORE_TYPE: Option<StoreType> =
        key("truststore-type").old(&["SslContextFactory.trustStoreType"]);
    /// The only protocols to use, of `TLSv1.2` and `TLSv1.3`.
    pub(super) INCLUDE_PROTOCOLS: Option<Vec<String>> = key("include-protocols");
    /// Protocols never to use.
    pub(super) EXCLUDE_PROTOCOLS: Option<Vec<String>> =
        key("exclude-protocols").old(&["excludeProtocols"]);
    /// The only cipher suites to use, by their Java names.
    pub(super) INCLUDE_SUITES: Option<Vec<String>> = key("include-cipher-suites");
    /// Cipher suites never to use.
    pub(super) EXCLUDE_SUITES: Option<Vec<String>> = key("exclude-cipher-suites");
}

keys! {
    SERVER_ONLY;
    /// Whether clients must show a certificate that the truststore vouches for.
    NEED_CLIENT_AUTH: Switch =
        key("need-client-auth").old(&["SslContextFactory.needClientAuth"]).default("false");
}

keys! {
    CLIENT_ONLY;
    /// Whether any server certificate is accepted. Anyone on the path can then read the events.
    TRUST_ALL: bool = key("trust-all-certs").default("false");
    /// Whether the server's certificate must be for the host that was dialled.
    VERIFY_HOSTNAME: Switch = key("verify-hostname").default("true");
}

/// The keys of a server that can use TLS.
pub const SERVER_KEYS: &[Declaration] = &join::<{ SHARED.len() + SERVER_ONLY.len() }>(SERVER_ONLY);
/// The keys of a client that can use TLS.
pub const CLIENT_KEYS: &[Declaration] = &join::<{ SHARED.len() + CLIENT_ONLY.len() }>(CLIENT_ONLY);

const fn join<const N: usize>(own: &[Declaration]) -> [Declaration; N] {
    let mut all = [own[0]; N];
    let (shared, rest) = all.split_at_mut(SHARED.len());
    shared.copy_from_slice(SHARED);
    rest.copy_from_slice(own);
    all
}

/// What a server is to do, before any file is read.
#[derive(Clone)]
pub struct ServerOptions {
    pub(super) identity: Store,
    /// Who vouches for clients, if they need certificates.
    pub(super) clients: Option<Store>,
    pub(super) suites: Suites,
}

/// What a client is to do, before any file is read.
#[derive(Clone)]
pub struct ClientOptions {
    pub(super) identity: Option<Store>,
    pub(super) servers: Option<Store>,
    pub(super) trusts_all: bool,
    pub(super) checks_name: bool,
    pub(super) suites: Suites,
}

impl ServerOptions {
    /// Reads [`SERVER_KEYS`]. `None` if `ssl` is off, or an error was recorded.
    pub fn configure(settings: &Settings) -> Option<Self> {
        let needs_clients = settings.get(NEED_CLIENT_AUTH) == Switch::On;
        if !is_on(settings) {
            if needs_clients {
                settings.error(NEED_CLIENT_AUTH, "it needs TLS", "set `ssl = true`");
            }
            return None;
        }
        let (identity, suites) = (keystore(settings), suites::configure(settings));
        if identity.is_none() {
            let remedy = "set it, or `javax.net.ssl.keyStore` or FLUME_SSL_KEYSTORE_PATH";
            settings.error(KEYSTORE, "TLS needs a keystore", remedy);
        }
        let clients = needs_clients.then(|| truststore(settings)).flatten();
        if needs_clients && clients.is_none() {
            let remedy = "name the file with the certificates that vouch for clients";
            settings.error(TRUSTSTORE, "need-client-auth needs a truststore", remedy);
            return None;
        }
        if !needs_clients && settings.is_set(TRUSTSTORE) {
            let problem = "clients are not asked for a certificate, as in Flume";
            settings.warn(TRUSTSTORE, problem, "set `need-client-auth = true`");
        }
        Some(Self {
            identity: identity?,
            clients,
            suites,
        })
    }
}

impl ClientOptions {
    /// Reads [`CLIENT_KEYS`]. `None` if `ssl` is off.
    pub fn configure(settings: &Settings) -> Option<Self> {
        is_on(settings).then(|| Self::read(settings))
    }

    /// Reads [`CLIENT_KEYS`] for a client whose URL says whether it uses TLS.
    pub fn for_url(settings: &Settings, is_https: bool) -> Option<Self> {
        if is_https {
            return Some(Self::read(settings));
        }
        if is_on(settings) {
            settings.error(SSL, "the URL is not for TLS", "start it with `https://`");
        }
        None
    }

    fn read(settings: &Settings) -> Self {
        let trusts_all = settings.get(TRUST_ALL);
        if trusts_all {
            let remedy = "remove it, and put the server's certificate in `truststore`";
            settings.warn(TRUST_ALL, "the server is not verified", remedy);
        }
        Self {
            identity: keystore(settings),
            servers: truststore(settings),
            trusts_all,
            checks_name: settings.get(VERIFY_HOSTNAME) == Switch::On,
            suites: suites::configure(settings),
        }
    }
}

fn is_on(settings: &Settings) -> bool {
    let ssl = settings.try_get(SSL);
    let mut stores = [KEYSTORE, TRUSTSTORE].into_iter();
    if !settings.is_set(SSL)
        && let Some(store) = stores.find(|store| settings.is_set(*store))
    {
        let problem = "connections are not encrypted, since `ssl` is not set";
        settings.warn(store, problem, "set `ssl = true`");
    }
    ssl == Some(Switch::On)
}

fn keystore(settings: &Settings) -> Option<Store> {
    let keys = (KEYSTORE, KEYSTORE_PASSWORD, KEYSTORE_TYPE);
    let mut store = store(settings, "keyStore", keys)?;
    store.key_path = settings.get_file(KEYSTORE_KEY);
    Some(store)
}

fn truststore(settings: &Settings) -> Option<Store> {
    let keys = (TRUSTSTORE, TRUSTSTORE_PASSWORD, TRUSTSTORE_TYPE);
    store(settings, "trustStore", keys)
}

type StoreKeys = (
    Key<Option<PathBuf>>,
    Key<Option<String>>,
    Key<Option<StoreType>>,
);

fn store(settings: &Settings, java_name: &str, (path, password, kind): StoreKeys) -> Option<Store> {
    let global = |property, variable| global(settings, java_name, property, variable);
    if settings.get(kind).is_none()
        && let Some(name) = global("Type", "TYPE")
        && let Err(expected) = StoreType::parse(&name, &kind.declaration)
    {
        let problem = format!("the global store type {name} is not supported");
        settings.error(kind, problem, format!("convert the store to {expected}"));
    }
    let file = settings.get(path);
    let file = file.or_else(|| global("", "PATH").map(PathBuf::from))?;
    settings.needs(Need::File(file.clone()));
    if !file.is_file() {
        let problem = format!("there is no file {} on this machine", file.display());
        settings.warn(path, problem, "correct the path");
    }
    Some(Store {
        role: path.declaration.name,
        path: file,
        key_path: None,
        key_password: None,
        password: settings
            .get(password)
            .or_else(|| global("Password", "PASSWORD")),
    })
}

/// One of Flume's global settings for the `keyStore` or the `trustStore`.
pub(crate) fn global(
    settings: &Settings,
    store: &str,
    property: &str,
    variable: &str,
) -> Option<String> {
    let property = format!("javax.net.ssl.{store}{property}");
    let variable = format!("FLUME_SSL_{}_{variable}", store.to_ascii_uppercase());
    settings.global(&property, &variable)
}
