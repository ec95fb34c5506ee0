//! The secrets that `hadoop credential` keeps in JCEKS files.

use std::path::Path;

use anyhow::Context as _;

use crate::config::{Secrecy, Settings, conceal, named_file};
use crate::connectors::hdfs::keys::PATH;
use crate::connectors::hdfs::site_files::SiteFiles;
use crate::flume::jceks;

pub(super) const PATH_KEY: &str = "hadoop.security.credential.provider.path";
const PASSWORD_FILE_KEY: &str = "hadoop.security.credstore.java-keystore-provider.password-file";

/// The keys of `families` in the stores that `lists` name. As in Hadoop the first store counts, so
/// its keys come last.
pub(super) fn read(
    settings: &Settings,
    site: &SiteFiles,
    lists: &[String],
    families: &[&str],
) -> Vec<(String, String)> {
    let urls = lists.iter().flat_map(|list| list.split(',')).map(str::trim);
    let mut secrets = Vec::new();
    for url in urls.filter(|url| !url.is_empty()).rev() {
        let local = url.trim_start_matches("local").strip_prefix("jceks://file");
        let Some(path) = local.filter(|path| path.starts_with('/')) else {
            let problem = format!("the credential provider `{url}` is not supported");
            let remedy = format!(
                "copy the store to this machine, and set `{PATH_KEY}` to jceks://file/PATH"
            );
            settings.error(PATH, problem, remedy);
            continue;
        };
        match read_store(settings, site, Path::new(path), families) {
            Ok(found) => secrets.extend(found),
            Err(error) => settings.refuse_to_run(
                PATH,
                format!("the credential store `{url}` cannot be read: {error:#}"),
                "correct the path, or HADOOP_CREDSTORE_PASSWORD",
            ),
        }
    }
    secrets
}

fn read_store(
    settings: &Settings,
    site: &SiteFiles,
    path: &Path,
    families: &[&str],
) -> anyhow::Result<Vec<(String, String)>> {
    let (store, password) = (named_file::read(path)?, password(settings, site)?);
    let mut sealed = jceks::secret_keys(&store, &password)?;
    sealed.retain(|key| families.iter().any(|it| key.alias.starts_with(it)));
    let unseal = |key: jceks::SealedKey<'_>| {
        let secret = String::from_utf8(key.unseal(&password)?)?;
        conceal(&secret, "<secret>", Secrecy::Certain);
        settings.depends_on(&key.alias, &secret);
        Ok((key.alias, secret))
    };
    sealed.into_iter().map(unseal).collect()
}

fn password(settings: &Settings, site: &SiteFiles) -> anyhow::Result<String> {
    let variables = settings.environment().map(|it| &it.variables);
    if let Some(password) = variables.and_then(|it| it.get("HADOOP_CREDSTORE_PASSWORD")) {
        return Ok(password.clone());
    }
    let Some(name) = site.get(PASSWORD_FILE_KEY) else {
        return Ok("none".into());
    };
    let path = SiteFiles::find(settings, name);
    let path =
        path.with_context(|| format!("its password file `{name}` is not with Hadoop's files"))?;
    Ok(named_file::read_text(&path)?.trim().into())
}
