//! From `hdfs.path` to a store and a directory in it.

use std::path::Path;
use std::sync::Arc;

use super::cloud;
use super::cluster::{self, Cluster};
use super::keys::{CALL_TIMEOUT, KEYTAB, PATH, PRINCIPAL, PROXY_USER};
use super::objects::Objects;
use super::remote::Calls;
use super::site_files::SiteFiles;
use crate::config::{Secrecy, Settings, conceal};
use crate::deliver::rolling::{Local, Roll, Store};
use crate::disk::Disk;

pub(super) enum FileSystem {
    Local,
    Hdfs(cluster::Options),
    Objects(cloud::Options),
    /// The default file system of a machine that has none, which only a check lets pass.
    Unknown,
}

pub(super) struct Location {
    pub file_system: FileSystem,
    /// With its escapes.
    pub path: String,
    /// What a relative path starts from: empty, or ending with `/`.
    pub home: String,
    calls: Calls,
}

/// The parts of a URL as Hadoop reads one, with nothing decoded.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Url<'a> {
    pub scheme: &'a str,
    pub user: &'a str,
    pub host: &'a str,
    pub path: &'a str,
}

impl<'a> Url<'a> {
    pub fn split(text: &'a str) -> Self {
        let is_scheme = |text: &str| {
            text.chars()
                .all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c))
        };
        let (scheme, rest) = match text.split_once(':') {
            Some((scheme, rest)) if is_scheme(scheme) && rest.starts_with('/') => (scheme, rest),
            _ => {
                return Self {
                    path: text,
                    ..Self::default()
                };
            }
        };
        let Some(rest) = rest.strip_prefix("//") else {
            return Self {
                scheme,
                path: rest,
                ..Self::default()
            };
        };
        // A bucket has no port, so a colon starts a secret key, which may have slashes in it.
        let start = rest.split('/').next().unwrap_or(rest);
        let has_user = start.contains('@') || scheme.starts_with("s3") && start.contains(':');
        // It may have an `@` too, so the host follows the last before the next slash.
        let first = rest.find('@').filter(|_| has_user);
        let last = first.and_then(|at| Some(at + rest[at..].split('/').next()?.rfind('@')?));
        let (user, rest) = last.map_or(("", rest), |at| (&rest[..at], &rest[at + 1..]));
        let (host, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let path = if path.is_empty() { "/" } else { path };
        Self {
            scheme,
            user,
            host,
            path,
        }
    }
}

impl Location {
    pub fn configure(settings: &Settings) -> Option<Self> {
        let text = settings.try_get(PATH)?;
        if let Some((_, secret)) = Url::split(&text).user.split_once(':') {
            conceal(secret, "<secret>", Secrecy::Certain);
        }
        let (url, calls) = (
            Url::split(&text),
            Calls(Roll::period(settings.get(CALL_TIMEOUT))),
        );
        let file_system = Self::file_system(settings, url, calls)?;
        if !matches!(file_system, FileSystem::Hdfs(_) | FileSystem::Unknown) {
            let keys = [
                PRINCIPAL.declaration,
                KEYTAB.declaration,
                PROXY_USER.declaration,
            ];
            for key in keys.iter().filter(|key| settings.is_set(key.name)) {
                settings.warn(key.name, "this applies only to HDFS", "remove it");
            }
        }
        let home = match file_system {
            _ if url.path.starts_with('/') => String::new(),
            // The cursors keep paths, and the next run may have another working directory.
            FileSystem::Local => {
                let refuse = |error| {
                    settings.error(
                        PATH,
                        format!("the working directory is unknown: {error}"),
                        "write an absolute path",
                    )
                };
                format!(
                    "{}/",
                    std::path::absolute(Path::new("."))
                        .map_err(refuse)
                        .ok()?
                        .display()
                )
            }
            FileSystem::Objects(_) => format!(
                "/user/{}/",
                settings.global("user.name", "USER").unwrap_or_default()
            ),
            // The client knows whose home it is.
            FileSystem::Hdfs(_) | FileSystem::Unknown => String::new(),
        };
        let path = url.path.into();
        Some(Self {
            file_system,
            path,
            home,
            calls,
        })
    }

    fn file_system(settings: &Settings, url: Url<'_>, calls: Calls) -> Option<FileSystem> {
        let site = match url.scheme {
            "file" => SiteFiles::default(),
            _ => SiteFiles::read(settings)?,
        };
        let default = site.get("fs.defaultFS").or(site.get("fs.default.name"));
        let default = Url::split(default.unwrap_or_default());
        let is_on_default =
            url.scheme.is_empty() || url.scheme == default.scheme && url.host.is_empty();
        let url = if is_on_default { default } else { url };
        let refuse = |problem: &str, remedy: &str| {
            settings.error(PATH, problem, remedy);
            None
        };
        match (url.scheme.to_ascii_lowercase().as_str(), url.host) {
            ("" | "hdfs" | "viewfs", "") => {
                settings.refuse_to_run(
                    PATH,
                    "the path names no file system, and no core-site.xml gives one as `fs.defaultFS`",
                    "start the path with hdfs://HOST:PORT or file://, or name the directory of \
                     core-site.xml with --conf or HADOOP_CONF_DIR",
                );
                Some(FileSystem::Unknown)
            }
            (_, host) if host.contains('%') => refuse(
                "an escape cannot choose the host or the bucket",
                "use a sink for each, and a multiplexing selector",
            ),
            ("file", "") => Some(FileSystem::Local),
            ("file", _) => refuse(
                "a local path has no host",
                "write three slashes: file:///DIRECTORY",
            ),
            ("hdfs" | "viewfs", _) => {
                cluster::Options::configure(settings, url, default, &site, calls)
                    .map(FileSystem::Hdfs)
            }
            ("s3" | "s3a" | "s3n" | "gs" | "abfs" | "abfss" | "wasb" | "wasbs", _) => {
                cloud::Options::configure(settings, url, &site).map(FileSystem::Objects)
            }
            (scheme, _) => refuse(
                &format!("Hadoop's file system `{scheme}` is not supported"),
                "use hdfs://, s3a://, gs:// or abfs://, or mount it and use file://",
            ),
        }
    }

    /// It connects when it is first used.
    pub fn store(&self, disk: &Arc<dyn Disk>) -> Arc<dyn Store> {
        match &self.file_system {
            FileSystem::Local => Arc::new(Local::new(disk)),
            FileSystem::Hdfs(options) => Arc::new(Cluster::new(options.clone(), self.calls)),
            FileSystem::Objects(options) => Arc::new(Objects::new(options.clone(), self.calls)),
            // Every call then fails, for the lack of an address.
            FileSystem::Unknown => Arc::new(Cluster::new(cluster::Options::default(), self.calls)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_is_split_as_hadoop_does() {
        for (text, parts) in [
            ("/a/%H:%M", ["", "", "", "/a/%H:%M"]),
            ("logs/a:/b", ["", "", "", "logs/a:/b"]),
            ("file:/a", ["file", "", "", "/a"]),
            ("hdfs:///a", ["hdfs", "", "", "/a"]),
            ("hdfs://nn:8020", ["hdfs", "", "nn:8020", "/"]),
            ("hdfs://nn:8020/a@b", ["hdfs", "", "nn:8020", "/a@b"]),
            ("s3a://bucket/a@b", ["s3a", "", "bucket", "/a@b"]),
            (
                "s3a://ID:p@ss@bucket/a@b",
                ["s3a", "ID:p@ss", "bucket", "/a@b"],
            ),
            (
                "s3n://ID:se/cret@bucket/a",
                ["s3n", "ID:se/cret", "bucket", "/a"],
            ),
        ] {
            let url = Url::split(text);
            assert_eq!([url.scheme, url.user, url.host, url.path], parts);
        }
    }
}
