//! The Java client's settings for TLS and SASL.

use std::path::PathBuf;

use anyhow::{Context, anyhow};
use rdkafka::ClientConfig;

use super::ClientSettings;
use super::java::Java;
use crate::component::Need;
use crate::config::{Secrecy, conceal};
use crate::flume::jaas;
use crate::flume::jaas::Login;
use crate::net::tls::pem::{self, Material};

const JAAS: &str = "sasl.jaas.config";
const JAAS_FILE: &str = "java.security.auth.login.config";
const MECHANISM: &str = "sasl.mechanism";
const IDENTIFICATION: &str = "ssl.endpoint.identification.algorithm";

/// Where the certificates and the key are to come from.
#[derive(Clone)]
pub(super) struct Tls {
    /// `None` for the system's.
    trusted: Option<Material>,
    identity: Option<Material>,
}

impl Tls {
    pub fn load_into(&self, config: &mut ClientConfig) -> anyhow::Result<()> {
        // The OpenSSL that is built in does not know where this system keeps its certificates.
        config.set("ssl.ca.pem", pem::trusted(self.trusted.as_ref())?);
        if let Some(identity) = &self.identity {
            let (chain, key) = pem::identity(identity)?;
            config.set("ssl.certificate.pem", chain);
            config.set("ssl.key.pem", key);
        }
        Ok(())
    }
}

pub(super) fn translate(java: &mut Java<'_>, client: &mut ClientSettings) {
    let protocols = ["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"].map(|name| (name, name));
    let protocol = java.choose("security.protocol", &protocols);
    let protocol = protocol.unwrap_or("PLAINTEXT");
    client.values.insert("security.protocol", protocol.into());
    translate_tls(java, protocol.ends_with("SSL"), client);
    translate_sasl(java, protocol.starts_with("SASL"), client);
}

/// Warns of a setting that its writer must have expected to protect something.
fn warn_if_idle(java: &Java<'_>, names: &[&str], problem: &str) {
    let mut keys = names.iter().map(|name| java.key(name));
    if let Some(key) = keys.find(|key| java.settings.is_set(key.as_str())) {
        let remedy = format!("set `{}`", java.key("security.protocol"));
        java.settings.warn(key, problem, remedy);
    }
}

fn secret(java: &mut Java<'_>, name: &'static str) -> Option<String> {
    java.take(name)
        .inspect(|value| conceal(value, "<secret>", Secrecy::Certain))
}

fn translate_tls(java: &mut Java<'_>, is_on: bool, client: &mut ClientSettings) {
    let key_password = secret(java, "ssl.key.password");
    let truststore = [
        "ssl.truststore.location",
        "ssl.truststore.password",
        "ssl.truststore.type",
    ];
    let keystore = [
        "ssl.keystore.location",
        "ssl.keystore.password",
        "ssl.keystore.type",
    ];
    let mut trusted = store(java, truststore, "trustStore", None, is_on);
    let mut identity = store(java, keystore, "keyStore", key_password, is_on);
    if let Some(text) = java.take("ssl.truststore.certificates") {
        trusted = Some(Material::Text(text));
    }
    match ["ssl.keystore.certificate.chain", "ssl.keystore.key"].map(|name| java.take(name)) {
        [Some(chain), Some(key)] => identity = Some(Material::Text(chain + &key)),
        [None, None] => {}
        _ => java.error(
            "ssl.keystore.key",
            "a key and its certificates go together",
            "set both ssl.keystore.key and ssl.keystore.certificate.chain",
        ),
    }

    java.choose(IDENTIFICATION, &[("https", ())]);
    let is_unchecked = java.switch("ssl.disableTLSHostnameVerification") == Some(true)
        || java.settings.is_blank(java.key(IDENTIFICATION));
    // These only choose among Java's implementations.
    for name in [
        "ssl.protocol",
        "ssl.keymanager.algorithm",
        "ssl.trustmanager.algorithm",
    ] {
        java.take(name);
    }
    if let Some(versions) = java.take("ssl.enabled.protocols")
        && !versions.contains("TLSv1.2")
    {
        let problem = "TLSv1.2 and TLSv1.3 are offered, and that cannot be changed";
        let remedy = "remove the key, and choose the versions on the brokers";
        java.error("ssl.enabled.protocols", problem, remedy);
    }
    if !is_on {
        let problem = "connections are not encrypted, since the protocol is not SSL or SASL_SSL";
        return warn_if_idle(java, &[truststore[0], keystore[0]], problem);
    }
    let check = if is_unchecked { "none" } else { "https" };
    client.values.insert(IDENTIFICATION, check.into());
    client.tls = Some(Tls { trusted, identity });
}

/// The component's store, or else the one that Flume's global settings name.
fn store(
    java: &mut Java<'_>,
    [location, password, kind]: [&'static str; 3],
    global_name: &str,
    key_password: Option<String>,
    is_used: bool,
) -> Option<Material> {
    // The file's content decides, as in Java.
    java.choose(kind, &["JKS", "PKCS12", "PEM"].map(|name| (name, ())));
    let (path, password) = (java.take(location), secret(java, password));
    let global = |property, variable| pem::global(java.settings, global_name, property, variable);
    let path = PathBuf::from(path.or_else(|| global("", "PATH"))?);
    java.settings.needs(Need::File(path.clone()));
    if is_used && !path.is_file() {
        let problem = format!("there is no file {} on this machine", path.display());
        let key = java.key(location);
        java.settings.warn(key, problem, "correct the path");
    }
    Some(Material::File {
        path,
        password: password.or_else(|| global("Password", "PASSWORD")),
        key_password,
    })
}

fn translate_sasl(java: &mut Java<'_>, is_on: bool, client: &mut ClientSettings) {
    let mechanisms = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "GSSAPI"].map(|name| (name, name));
    let is_named = java.settings.is_set(java.key(MECHANISM));
    let mechanism = java.choose(MECHANISM, &mechanisms);
    let (line, service) = (java.take(JAAS), java.take("sasl.kerberos.service.name"));
    // librdkafka has its own schedule for renewing tickets.
    for name in [
        "sasl.kerberos.min.time.before.relogin",
        "sasl.kerberos.ticket.renew.jitter",
        "sasl.kerberos.ticket.renew.window.factor",
    ] {
        java.take(name);
    }
    if !is_on {
        let problem =
            "the client does not log in, since the protocol is not SASL_SSL or SASL_PLAINTEXT";
        return warn_if_idle(java, &[JAAS, MECHANISM], problem);
    }
    let Some(mechanism) = mechanism.or((!is_named).then_some("GSSAPI")) else {
        return;
    };
    client.values.insert("sasl.mechanism", mechanism.into());
    if mechanism == "GSSAPI" && !cfg!(feature = "kafka-gssapi") {
        return java.error(
            if is_named {
                MECHANISM
            } else {
                "security.protocol"
            },
            "Kerberos (GSSAPI, the default SASL mechanism) is not in this build",
            "build with `--features kafka-gssapi`, or set sasl.mechanism to PLAIN or SCRAM",
        );
    }
    let login = login(java, line);
    if let Some(keytab) = login.as_ref().ok().and_then(|it| it.option("keyTab")) {
        java.settings.needs(Need::File(keytab.into()));
    }
    let translated = login.and_then(|login| match mechanism {
        "GSSAPI" => kerberos(&login, service, client),
        _ => user_and_password(&login, client),
    });
    if let Err(problem) = translated {
        let remedy = "write it as `org.apache.kafka.common.security.plain.PlainLoginModule required \
                      username=\"NAME\" password=\"WORD\";`, with the module for the mechanism";
        java.error(JAAS, format!("{problem:#}"), remedy);
    }
}

fn login(java: &Java<'_>, line: Option<String>) -> anyhow::Result<Login> {
    if let Some(line) = line {
        return Ok(jaas::parse_entry(&line)?);
    }
    let path = java.settings.global(JAAS_FILE, "");
    let path =
        path.with_context(|| format!("SASL needs a login, from this key or -D{JAAS_FILE}"))?;
    // With `==` Java reads that file alone, and it takes a URL too.
    let path = path.trim_start_matches('=');
    let path = path.strip_prefix("file:").unwrap_or(path);
    java.settings.needs(Need::File(path.into()));
    let read = || {
        let text = crate::config::named_file::read_text(path.as_ref())?;
        let logins = jaas::parse_section(&text, "KafkaClient")?;
        let first = logins.into_iter().next();
        first.ok_or(anyhow!("it has no section `KafkaClient`"))
    };
    read().with_context(|| format!("cannot use the login file {path:?}"))
}

fn expect_module(login: &Login, endings: &[&str]) -> anyhow::Result<()> {
    anyhow::ensure!(
        endings.iter().any(|it| login.module.ends_with(it)),
        "the login module is not the one that comes with Java or Kafka for this mechanism"
    );
    Ok(())
}

fn user_and_password(login: &Login, client: &mut ClientSettings) -> anyhow::Result<()> {
    expect_module(
        login,
        &[".plain.PlainLoginModule", ".scram.ScramLoginModule"],
    )?;
    anyhow::ensure!(
        login.option("tokenauth") != Some("true"),
        "delegation tokens are not supported"
    );
    for (option, name) in [("username", "sasl.username"), ("password", "sasl.password")] {
        let value = login.option(option).filter(|it| !it.contains('\0'));
        let value = value.with_context(|| format!("the login has no usable `{option}`"))?;
        client.values.insert(name, value.into());
    }
    let password = login.option("password").unwrap_or_default();
    conceal(password, "<secret>", Secrecy::Certain);
    Ok(())
}

fn kerberos(
    login: &Login,
    service: Option<String>,
    client: &mut ClientSettings,
) -> anyhow::Result<()> {
    expect_module(login, &[".Krb5LoginModule"])?;
    let service = service.or(login.option("serviceName").map(String::from));
    let service = service.context("neither serviceName nor sasl.kerberos.service.name is set")?;
    client.values.insert("sasl.kerberos.service.name", service);
    let Some(keytab) = login.option("keyTab") else {
        // The ticket cache is someone else's to fill.
        let name = "sasl.kerberos.min.time.before.relogin";
        client.values.insert(name, "0".into());
        return Ok(());
    };
    let principal = login.option("principal");
    let principal = principal.context("the login has a keyTab and no principal")?;
    for (name, value) in [
        ("sasl.kerberos.keytab", keytab),
        ("sasl.kerberos.principal", principal),
    ] {
        // librdkafka puts both into a shell command for `kinit`.
        let is_plain = |c: char| c.is_alphanumeric() || "/@._-".contains(c);
        anyhow::ensure!(
            value.chars().all(is_plain) && !value.starts_with('-'),
            "keyTab and principal may only have letters, digits and `/@._-`"
        );
        client.values.insert(name, value.into());
    }
    Ok(())
}
