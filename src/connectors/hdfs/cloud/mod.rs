//! Where an object store is and how to log in, from Hadoop's keys and the provider's variables.

mod amazon;
mod azure;
mod credential_stores;
mod google;
mod hadoop_keys;
#[cfg(test)]
mod tests;
pub(super) mod transport;

use std::sync::Arc;
use std::time::Duration;

use object_store::aws::AmazonS3Builder;
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::{ClientOptions, HeaderMap, ObjectStore, RetryConfig};

use self::hadoop_keys::HadoopKeys;
use super::keys::PATH;
use super::location::Url;
use super::site_files::SiteFiles;
use crate::config::{Secrecy, Settings, conceal};

const SEE_DOCS: &str = "see docs/hdfs.md for the settings that are read";

#[derive(Clone, Copy)]
enum Provider {
    Amazon,
    Google,
    Microsoft,
}

#[derive(Clone)]
pub(super) struct Options {
    pub address: String,
    /// Whether the store can refuse to replace an object.
    pub has_conditions: bool,
    provider: Provider,
    /// By the client's names. A later one wins.
    values: Vec<(String, String)>,
    /// For the requests that make an object. A store refuses some of them on others.
    write_headers: HeaderMap,
}

#[derive(Clone)]
pub(super) struct Clients {
    /// For puts and copies.
    pub writes: Arc<dyn ObjectStore>,
    pub others: Arc<dyn ObjectStore>,
}

impl Options {
    pub fn configure(settings: &Settings, url: Url<'_>, site: &SiteFiles) -> Option<Self> {
        let (provider, prefix, families): (_, _, &[_]) = match &*url.scheme.to_ascii_lowercase() {
            "gs" => (Provider::Google, "GOOGLE_", &["google.cloud.", "fs.gs."]),
            "s3" => (Provider::Amazon, "AWS_", &["fs.s3.", "fs.s3a."]),
            "s3n" => (Provider::Amazon, "AWS_", &["fs.s3n.", "fs.s3a."]),
            "s3a" => (Provider::Amazon, "AWS_", &["fs.s3a."]),
            _ => (Provider::Microsoft, "AZURE_", &["fs.azure."]),
        };
        let variables = settings
            .environment()
            .into_iter()
            .flat_map(|it| &it.variables);
        let variables =
            variables.filter(|(name, value)| name.starts_with(prefix) && !value.is_empty());
        let mut options = Self {
            address: String::new(),
            has_conditions: true,
            provider,
            values: variables
                .map(|(name, value)| (name.to_lowercase(), value.clone()))
                .collect(),
            write_headers: HeaderMap::new(),
        };
        options.values.sort();

        let mut keys = HadoopKeys::new(site, families);
        let mut stores = Vec::new();
        if let Provider::Amazon = provider {
            amazon::narrow(&mut keys, url.host);
            stores.extend(keys.take("security.credential.provider.path"));
        }
        stores.extend(site.get(credential_stores::PATH_KEY).map(String::from));
        for (name, secret) in credential_stores::read(settings, site, &stores, families) {
            keys.insert(&name, secret);
        }
        let result = match provider {
            _ if url.host.is_empty() => Err("the path names no bucket".into()),
            Provider::Amazon => options.add_amazon(url, &mut keys),
            Provider::Google => options.add_google(url, &mut keys),
            Provider::Microsoft => options.add_azure(url, &mut keys),
        };
        for (name, value) in &options.values {
            if ["key", "token", "secret", "key_base64"]
                .iter()
                .any(|end| name.ends_with(end))
            {
                conceal(value, "<secret>", Secrecy::Certain);
            }
        }
        let refuse = |problem: String| settings.error(PATH, problem, SEE_DOCS);
        result.map_err(refuse).ok()?;
        keys.report_unread(settings);
        Some(options)
    }

    fn set(&mut self, name: &str, value: Option<impl Into<String>>) {
        self.values
            .extend(value.map(|value| (name.into(), value.into())));
    }

    fn get(&self, name: &str) -> Option<&str> {
        let found = self.values.iter().rfind(|(known, _)| known == name);
        found.map(|(_, value)| &**value)
    }

    /// Sends all requests through `server`, which is `SCHEME://HOST:PORT`.
    fn set_proxy(&mut self, server: &str, keys: &mut HadoopKeys) -> Result<(), String> {
        let encode = |text: String| {
            let encoded: String = form_urlencoded::byte_serialize(text.as_bytes()).collect();
            encoded.replace('+', "%20")
        };
        let url = match [keys.take("proxy.username"), keys.take("proxy.password")]
            .map(|it| it.map(encode))
        {
            [None, None] => server.into(),
            [Some(user), Some(password)] => {
                conceal(&password, "<secret>", Secrecy::Certain);
                server.replacen("://", &format!("://{user}:{password}@"), 1)
            }
            _ => return Err("`proxy.username` and `proxy.password` must be set together".into()),
        };
        self.set("proxy_url", Some(url));
        Ok(())
    }

    pub fn connect(&self) -> object_store::Result<Clients> {
        let others = self.client(HeaderMap::new())?;
        let writes = match self.write_headers.is_empty() {
            true => Arc::clone(&others),
            false => self.client(self.write_headers.clone())?,
        };
        Ok(Clients { writes, others })
    }

    fn client(&self, headers: HeaderMap) -> object_store::Result<Arc<dyn ObjectStore>> {
        // The sink times its own calls and tries again, and should soon be told why one fails.
        let client = ClientOptions::new().with_timeout_disabled();
        let retry = RetryConfig {
            max_retries: 3,
            retry_timeout: Duration::from_secs(60),
            ..RetryConfig::default()
        };
        macro_rules! build {
            ($builder:ty) => {{
                let builder = <$builder>::new()
                    .with_client_options(client.with_default_headers(headers))
                    .with_http_connector(transport::Connector)
                    .with_retry(retry);
                // Other programs have variables with the same prefix.
                let known = self
                    .values
                    .iter()
                    .filter_map(|(name, value)| Some((name.parse().ok()?, value)));
                let builder = known.fold(builder, |builder, (key, value)| {
                    builder.with_config(key, value)
                });
                Arc::new(builder.build()?)
            }};
        }
        Ok(match self.provider {
            Provider::Amazon => build!(AmazonS3Builder),
            Provider::Google => build!(GoogleCloudStorageBuilder),
            Provider::Microsoft => build!(MicrosoftAzureBuilder),
        })
    }
}

/// The name of a Java class, without its package.
fn simple_name(class: &str) -> &str {
    class.rsplit('.').next().unwrap_or(class).trim()
}
