//! Where a cluster is, and who the sink is there.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use hdfs_native::{Client, ClientBuilder};

use super::errors::io_error;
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
    pub(super) values: BTreeMap<String, String>,
    /// A principal and its keytab.
    login: Option<(String, String)>,
    pub(super) user: Option<String>,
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
        // With no DataNode to spare, a file goes on with those that are left, as a new one would.
        let best_effort = "dfs.client.block.write.replace-datanode-on-failure.best-effort";
        suggest(best_effort, "true".into());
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
        if let Some((principal, keytab)) = self.login()? {
            builder = builder
                .with_kerberos_principal(principal)
                .with_kerberos_keytab(keytab);
        }
        builder.build().map_err(io_error)
    }

    /// The principal, with this machine's name in it, and its keytab.
    pub(super) fn login(&self) -> io::Result<Option<(String, String)>> {
        let mut login = self.login.clone();
        if let Some((principal, _)) = login.as_mut().filter(|it| it.0.contains("/_HOST")) {
            *principal = principal.replace("_HOST", &host::full_name()?.to_lowercase());
        }
        Ok(login)
    }

    fn get(&self, name: &str) -> Option<&str> {
        self.values.get(name).map(String::as_str)
    }

    pub(super) fn uses_host_names(&self) -> bool {
        (self.get("dfs.client.use.datanode.hostname"))
            .is_some_and(|it| it.eq_ignore_ascii_case("true"))
    }

    /// The addresses of a name service, or the one that `service` is.
    pub(super) fn name_nodes<'a>(&'a self, service: &'a str) -> Vec<&'a str> {
        let Some(names) = self.get(&format!("dfs.ha.namenodes.{service}")) else {
            return vec![service];
        };
        let address = |name: &str| {
            self.get(&format!(
                "dfs.namenode.rpc-address.{service}.{}",
                name.trim()
            ))
        };
        names.split(',').filter_map(address).collect()
    }

    /// The mount and the name service of a path of `user`'s, and the path there.
    pub(super) fn resolve(&self, path: &str, user: &str) -> (&str, &str, String) {
        let (scheme, host) = self.address.split_once("://").unwrap_or_default();
        let table = format!("fs.viewfs.mounttable.{host}.");
        let homes = match scheme {
            "viewfs" => self.get(&format!("{table}homedir")),
            _ => self.get("dfs.user.home.dir.prefix"),
        };
        let path = Path::new(homes.unwrap_or("/user")).join(user).join(path);
        let links = self.values.iter().filter_map(|(name, target)| {
            let mount = match name.strip_prefix(&table).filter(|_| scheme == "viewfs")? {
                "linkFallback" => "/",
                name => name.strip_prefix("link.")?,
            };
            let (target, rest) = (Url::split(target), path.strip_prefix(mount).ok()?);
            Some((mount, target.host, Path::new(target.path).join(rest)))
        });
        let link = links.max_by_key(|(mount, ..)| mount.len());
        let (mount, service, path) = link.unwrap_or(("/", host, path));
        (mount, service, path.to_string_lossy().into())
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_resolved_through_homes_and_mounts() {
        let links = [
            ("link./user", "hdfs://pair/homes"),
            ("linkFallback", "hdfs://nn:1/"),
        ];
        let links = links.map(|(name, to)| (format!("fs.viewfs.mounttable.all.{name}"), to.into()));
        let mut options = Options {
            address: "viewfs://all".into(),
            values: links.into(),
            ..Options::default()
        };
        assert_eq!(
            options.resolve("a", "me"),
            ("/user", "pair", "/homes/me/a".into())
        );
        assert_eq!(
            options.resolve("/users/a", "me"),
            ("/", "nn:1", "/users/a".into())
        );
        options.address = "hdfs://all".into();
        assert_eq!(
            options.resolve("a", "me"),
            ("/", "all", "/user/me/a".into())
        );
    }
}
