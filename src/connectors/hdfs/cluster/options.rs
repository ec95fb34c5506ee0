//! Where a cluster is, and who the sink is there.

use std::collections::BTreeMap;
use std::io;

use hdfs_native::{Client, ClientBuilder};

use super::plainly;
use crate::codec::host;
use crate::config::{Settings, named_file};
use crate::connectors::hdfs::keys::{KEYTAB, PATH, PRINCIPAL, PROXY_USER};
use crate::connectors::hdfs::location::Url;
use crate::connectors::hdfs::remote::Calls;
use crate::connectors::hdfs::site_files::SiteFiles;
use crate::net;

const DEFAULT_PORT: u16 = 8020;

#[derive(Clone, Default)]
pub(in crate::connectors::hdfs) struct Options {
    pub(super) address: String,
    values: BTreeMap<String, String>,
    /// A principal and its keytab.
    login: Option<(String, String)>,
    user: Option<String>,
}

impl Options {
    pub fn configure(
        settings: &Settings,
        url: Url<'_>,
        default: Url<'_>,
        site: &SiteFiles,
        calls: Calls,
    ) -> Option<Self> {
        let (scheme, host) = (url.scheme.to_ascii_lowercase(), url.host);
        let name_nodes = site.get(&format!("dfs.ha.namenodes.{host}"));
        let port = host
            .rsplit_once(':')
            .map(|it| it.1)
            .filter(|it| !it.ends_with(']'));
        if host.contains([',', ' ']) || port.is_some_and(|it| it.parse::<u16>().is_err()) {
            settings.refuse_to_run(
                PATH,
                format!("`{host}` is no NameNode's address"),
                "write HOST:PORT, or for several NameNodes their name service in hdfs-site.xml",
            );
        }
        let host = if port.is_some() || name_nodes.is_some() || scheme == "viewfs" {
            host.into()
        } else if let Some(address) = site.get(&format!("dfs.namenode.rpc-address.{host}")) {
            address.into()
        } else if default.host.rsplit_once(':').is_some_and(|it| it.0 == host) {
            default.host.into()
        } else {
            format!("{host}:{DEFAULT_PORT}")
        };

        let mut values = site.values.clone();
        let mut suggest = |name: &str, value: String| {
            values.entry(name.into()).or_insert(value);
        };
        // The client must give up on a NameNode within a call's time, to try the next one, and
        // then give up altogether, to say why. The sink will try again.
        let attempts = name_nodes.map_or(0, |names| 2 * names.split(',').count());
        suggest("dfs.client.failover.max.attempts", attempts.to_string());
        if let Some(time) = calls.0.filter(|_| name_nodes.is_some()) {
            let millis = (time.as_millis() / 3).max(1);
            suggest("ipc.client.connect.timeout", millis.to_string());
            suggest("ipc.client.rpc-timeout.ms", millis.to_string());
        }
        let login = login(settings);
        if login.is_some() {
            values.insert("hadoop.security.authentication".into(), "kerberos".into());
        }
        Some(Self {
            address: format!("{scheme}://{host}"),
            values,
            login,
            user: settings.get(PROXY_USER),
        })
    }

    pub(super) fn connect(&self) -> io::Result<Client> {
        let mut builder = ClientBuilder::new()
            .with_url(&self.address)
            // No directory, or the client would read the files again in its own way.
            .with_config_dir("/dev/null")
            .with_config(&self.values)
            .with_io_runtime(net::runtime()?.clone());
        if let Some(user) = &self.user {
            builder = builder.with_user(user);
        }
        if let Some((principal, keytab)) = &self.login {
            let principal = match principal.contains("/_HOST") {
                true => principal.replace("_HOST", &host::full_name()?.to_lowercase()),
                false => principal.clone(),
            };
            builder = builder
                .with_kerberos_principal(principal)
                .with_kerberos_keytab(keytab);
        }
        builder.build().map_err(plainly)
    }
}

fn login(settings: &Settings) -> Option<(String, String)> {
    match (settings.get(PRINCIPAL), settings.get_file(KEYTAB)) {
        (None, None) => {}
        (Some(_), None) => {
            settings.error(PRINCIPAL, "it has no keytab", "set `hdfs.kerberosKeytab`")
        }
        (None, Some(_)) => settings.error(
            KEYTAB,
            "it has no principal",
            "set `hdfs.kerberosPrincipal`",
        ),
        (Some(principal), Some(keytab)) => {
            if let Err(error) = named_file::read(&keytab) {
                let problem = format!("the keytab cannot be read: {error}");
                settings.refuse_to_run(
                    KEYTAB,
                    problem,
                    "correct the path, or the file's permissions",
                );
            }
            return Some((principal, keytab.display().to_string()));
        }
    }
    None
}
