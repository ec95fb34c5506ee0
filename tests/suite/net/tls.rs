//! TLS: stores, verification, and the settings for both.

use std::rc::Rc;

use penstock::internal::config::{Environment, Settings};
use penstock::internal::net::runtime;
use penstock::internal::net::tls::{CLIENT_KEYS, ClientOptions, SERVER_KEYS, ServerOptions};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::rig::store;

const SERVER: &str = "keystore = @server.p12; keystore-password = changeit";
const TRUST: &str = "truststore = @ca.pem";

/// `;` ends a line, and `@` stands for the directory of the stores.
fn settings(keys: &str) -> Settings {
    let keys = keys.replace(';', "\n").replace('@', &store(""));
    Settings::from_text(&format!("ssl = true\n{keys}"))
}

fn sound<T>(settings: &Settings, options: Option<T>) -> anyhow::Result<T> {
    let diagnostics = settings.finish();
    anyhow::ensure!(diagnostics.errors() == 0, "{diagnostics}");
    Ok(options.unwrap())
}

fn exchange_with(server: &Settings, client: &Settings, host: &str) -> anyhow::Result<()> {
    server.declare(SERVER_KEYS);
    client.declare(CLIENT_KEYS);
    let server = sound(server, ServerOptions::configure(server))?.load()?;
    let client = sound(client, ClientOptions::configure(client))?.load()?;
    let (near, far) = tokio::io::duplex(1 << 16);
    let send = async {
        let mut stream = client.connect(host, near).await?;
        stream.write_u8(7).await?;
        stream.flush().await.map(|()| stream)
    };
    let receive = async { server.accept(far).await?.read_u8().await };
    let (_stream, byte) = runtime()?.block_on(async { tokio::try_join!(send, receive) })?;
    assert_eq!(byte, 7);
    Ok(())
}

fn exchange(server: &str, client: &str, host: &str) -> anyhow::Result<()> {
    exchange_with(&settings(server), &settings(client), host)
}

#[track_caller]
fn fails(server: &str, client: &str, host: &str, cause: &str) {
    let message = format!("{:#}", exchange(server, client, host).unwrap_err());
    assert!(
        message.contains(cause) && !message.contains("hunter2"),
        "{message}"
    );
}

#[test]
fn every_kind_of_store_works_on_both_sides() {
    for server in [
        SERVER,
        "keystore = @server.p12; keystorePassword = changeit; keystore-type = JKS",
        "keystore = @server.jks; keystore-password = heslíčko",
        "keystore = @server.pem; keystore-key = @server-key.pem",
    ] {
        exchange(server, TRUST, "localhost").unwrap();
    }
    for client in [
        "truststore = @trust.jks",
        "truststore = @trust.p12; truststore-password = changeit",
    ] {
        exchange(SERVER, client, "localhost").unwrap();
    }
}

#[test]
fn a_server_is_verified_by_default() {
    let nameless = "keystore = @nameless.jks; keystore-password = changeit";
    fails(nameless, TRUST, "localhost", "invalid peer certificate");
    fails(SERVER, TRUST, "127.0.0.1", "not valid for name");
    fails(
        SERVER,
        "truststore = @server.jks",
        "other",
        "not valid for name",
    );
    assert!(exchange(SERVER, "", "localhost").is_err());
    let expired = "keystore = @expired.jks; keystore-password = changeit";
    fails(expired, "truststore = @expired.jks", "localhost", "expired");

    exchange(nameless, "truststore = @nameless.jks", "127.0.0.1").unwrap();
    exchange(
        SERVER,
        &format!("{TRUST}; verify-hostname = false"),
        "other",
    )
    .unwrap();
    fails(
        nameless,
        &format!("{TRUST}; verify-hostname = false"),
        "other",
        "invalid peer certificate",
    );
    exchange(nameless, "trust-all-certs = true", "other").unwrap();
}

#[test]
fn a_server_can_demand_a_trusted_client_certificate() {
    let server = format!("{SERVER}; {TRUST}; need-client-auth = true");
    let client =
        |store: &str| format!("{TRUST}; keystore = @{store}; keystore-password = changeit");
    exchange(&server, &client("client.p12"), "localhost").unwrap();
    fails(&server, TRUST, "localhost", "no certificates");
    assert!(exchange(&server, &client("nameless.jks"), "localhost").is_err());
}

#[test]
fn a_trusted_certificate_that_is_no_ca_vouches_for_nobody_else() {
    let trust = "truststore = @nameless.jks";
    let [own, forged] = [
        "keystore = @nameless.jks; keystore-password = changeit",
        "keystore = @forged.pem",
    ];
    fails(forged, trust, "localhost", "EndEntityUsedAsCa");

    let server = format!("{SERVER}; {trust}; need-client-auth = true");
    exchange(&server, &format!("{TRUST}; {own}"), "localhost").unwrap();
    let client = format!("{TRUST}; {forged}");
    fails(&server, &client, "localhost", "UnknownIssuer");
}

#[test]
fn protocols_and_suites_are_chosen_by_their_java_names() {
    let suite = "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256";
    let server = format!("{SERVER}; include-cipher-suites = TLS_RSA_WITH_AES_128_CBC_SHA {suite}");
    exchange(&server, TRUST, "localhost").unwrap();
    fails(
        &server,
        &format!("{TRUST}; exclude-cipher-suites = {suite}"),
        "localhost",
        "handshake failed",
    );
    fails(
        &server,
        &format!("{TRUST}; exclude-protocols = SSLv3 TLSv1.2"),
        "localhost",
        "handshake failed",
    );
    let client = format!("{TRUST}; include-cipher-suites = TLS_AES_256_GCM_SHA384");
    exchange(SERVER, &client, "localhost").unwrap();
}

#[test]
fn what_cannot_be_honoured_is_an_error_that_shows_no_password() {
    for (server, cause) in [
        ("", "TLS needs a keystore"),
        (
            "keystore = @server.p12; keystore-password = hunter2",
            "password is wrong",
        ),
        (
            "keystore = @server.jks; keystore-password = hunter2",
            "password is wrong",
        ),
        (
            "keystore = @trust.jks; keystore-password = changeit",
            "no private key",
        ),
        ("keystore = @server.pem", "no private key"),
        (
            "keystore = @ca.pem; keystore-key = @server-key.pem",
            "cannot use the keystore",
        ),
        ("keystore = @missing", "No such file"),
        ("keystore = @make", "not a readable"),
    ] {
        fails(server, TRUST, "localhost", cause);
    }
    for (extra, cause) in [
        ("ssl = yes", "one of false, true"),
        ("keystore-type = PKCS11", "one of JKS"),
        ("include-protocols = TLSv1.1", "no supported protocol"),
        ("exclude-protocols = TLS1.2", "not a protocol"),
        (
            "include-cipher-suites = TLS_RSA_WITH_AES_128_CBC_SHA",
            "no supported cipher suite",
        ),
        ("exclude-cipher-suites = .*_128_.*", "not the name"),
        ("need-client-auth = true", "needs a truststore"),
        ("SslContextFactory.crlPath = x", "cannot honour"),
    ] {
        fails(&format!("{SERVER}; {extra}"), TRUST, "localhost", cause);
    }
}

#[test]
fn global_settings_fill_in_and_properties_beat_variables() {
    let map = |pairs: &[(&str, &str)]| {
        let pair = |&(name, value): &(&str, &str)| (name.into(), value.replace('@', &store("")));
        pairs.iter().map(pair).collect()
    };
    let environment = Rc::new(Environment {
        system_properties: map(&[("javax.net.ssl.keyStore", "@server.p12")]),
        variables: map(&[
            ("FLUME_SSL_KEYSTORE_PATH", "@missing"),
            ("FLUME_SSL_KEYSTORE_PASSWORD", "changeit"),
            ("FLUME_SSL_TRUSTSTORE_PATH", "@trust.jks"),
            ("FLUME_SSL_EXCLUDE_PROTOCOLS", "SSLv3,TLSv1.3"),
        ]),
        ..Environment::default()
    });
    let global = |keys| settings(keys).in_environment(environment.clone());
    exchange_with(&global(""), &global(""), "localhost").unwrap();
    let modern = || settings(&format!("{TRUST}; include-protocols = TLSv1.3"));
    assert!(exchange_with(&global(""), &modern(), "localhost").is_err());
    exchange_with(&global("exclude-protocols = SSLv3"), &modern(), "localhost").unwrap();
    assert!(ServerOptions::configure(&global("ssl = false")).is_none());
}
