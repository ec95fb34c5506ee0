//! Where an object store is and how to log in, from Hadoop's keys and the provider's variables.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use object_store::aws::AmazonS3Builder;
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::{ClientOptions, ObjectStore, RetryConfig};

use super::keys::PATH;
use super::location::Url;
use super::site_files::SiteFiles;
use crate::config::{Secrecy, Settings, conceal};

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
}

impl Options {
    pub fn configure(settings: &Settings, url: Url<'_>, site: &SiteFiles) -> Option<Self> {
        let (provider, prefix) = match url.scheme.to_ascii_lowercase().as_str() {
            "gs" => (Provider::Google, "GOOGLE_"),
            "s3" | "s3a" | "s3n" => (Provider::Amazon, "AWS_"),
            _ => (Provider::Microsoft, "AZURE_"),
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
        };
        options.values.sort();
        let result = match provider {
            _ if url.host.is_empty() => Err("the path names no bucket".into()),
            Provider::Amazon if url.host.contains(':') => {
                Err("the path must start with a bucket; a server goes in `fs.s3a.endpoint`".into())
            }
            Provider::Amazon => options.add_amazon(url, site),
            Provider::Google => options.add_google(url, site),
            Provider::Microsoft => options.add_microsoft(url, site),
        };
        for (name, value) in &options.values {
            if ["key", "token", "secret", "key_base64"]
                .iter()
                .any(|end| name.ends_with(end))
            {
                conceal(value, "<secret>", Secrecy::Certain);
            }
        }
        let refuse = |problem: String| {
            settings.error(
                PATH,
                problem,
                "see docs/hdfs.md for the settings that are read",
            )
        };
        result.map_err(refuse).ok().map(|()| options)
    }

    fn set(&mut self, name: &str, value: Option<&str>) {
        self.values
            .extend(value.map(|value| (name.into(), value.into())));
    }

    fn get(&self, name: &str) -> Option<&str> {
        let found = self.values.iter().rfind(|(known, _)| known == name);
        found.map(|(_, value)| &**value)
    }

    fn add_amazon(&mut self, url: Url<'_>, site: &SiteFiles) -> Result<(), String> {
        let bucket = url.host;
        let get = |name: &str| {
            let for_bucket = site.get(&format!("fs.s3a.bucket.{bucket}.{name}"));
            for_bucket.or_else(|| site.get(&format!("fs.s3a.{name}")))
        };
        let is =
            |name: &str, value: &str| get(name).is_some_and(|it| it.eq_ignore_ascii_case(value));
        self.address = format!("s3a://{bucket}");
        self.has_conditions = !is("create.conditional.enabled", "false");
        self.set("aws_bucket", Some(bucket));
        self.set("aws_disable_bulk_delete", Some("true"));

        let old = |name: &str| site.get(&format!("fs.{}.{name}", url.scheme));
        let keys = url.user.split_once(':');
        let keys = keys.or(get("access.key").zip(get("secret.key")));
        let keys = keys.or(old("awsAccessKeyId").zip(old("awsSecretAccessKey")));
        if let Some((id, secret)) = keys {
            // The variables' token is for the variables' keys.
            self.values.retain(|(name, _)| !name.ends_with("_token"));
            let secret = secret
                .replace("%2F", "/")
                .replace("%2f", "/")
                .replace("%2B", "+")
                .replace("%2b", "+");
            self.set("aws_access_key_id", Some(id));
            self.set("aws_secret_access_key", Some(&secret));
            self.set("aws_session_token", get("session.token"));
        } else if get("access.key").or(get("secret.key")).is_some() {
            return Err("`fs.s3a.access.key` and `fs.s3a.secret.key` must be set together".into());
        }
        let providers = get("aws.credentials.provider").unwrap_or_default();
        if providers.contains("AssumedRole") {
            return Err("`fs.s3a.aws.credentials.provider` asks for an assumed role, which is not supported".into());
        }
        if providers.contains("Anonymous") && self.get("aws_access_key_id").is_none() {
            self.set("aws_skip_signature", Some("true"));
        }

        let method = get("encryption.algorithm").or(get("server-side-encryption-algorithm"));
        let key = get("encryption.key").or(get("server-side-encryption.key"));
        let (method, key_name) = match method.map(str::to_ascii_uppercase).as_deref() {
            None => (None, None),
            Some("AES256" | "SSE-S3") => (Some("AES256"), None),
            Some("SSE-KMS") => (Some("aws:kms"), Some("aws_sse_kms_key_id")),
            Some("DSSE-KMS") => (Some("aws:kms:dsse"), Some("aws_sse_kms_key_id")),
            Some("SSE-C") => (Some("sse-c"), Some("aws_sse_customer_key_base64")),
            Some(other) => return Err(format!("S3A's encryption `{other}` is not supported")),
        };
        self.set("aws_server_side_encryption", method);
        key_name.into_iter().for_each(|name| self.set(name, key));

        let scheme = if is("connection.ssl.enabled", "false") {
            "http"
        } else {
            "https"
        };
        self.add_endpoint(
            bucket,
            get("endpoint"),
            scheme,
            is("path.style.access", "true"),
        );
        self.set("aws_region", get("endpoint.region"));
        Ok(())
    }

    fn add_endpoint(
        &mut self,
        bucket: &str,
        endpoint: Option<&str>,
        scheme: &str,
        wants_path: bool,
    ) {
        // A certificate for `*.HOST` does not cover a bucket with dots.
        let mut is_in_host = !wants_path && !bucket.contains('.');
        let variable = self
            .get("aws_endpoint_url_s3")
            .or(self.get("aws_endpoint_url"));
        let mut is_plain = false;
        if let Some(endpoint) = endpoint {
            let (scheme, authority) = endpoint.split_once("://").unwrap_or((scheme, endpoint));
            let host = authority.split([':', '/']).next().unwrap_or(authority);
            is_in_host &= host.contains('.') && host.parse::<IpAddr>().is_err();
            is_plain = scheme == "http";
            let before = if is_in_host {
                format!("{bucket}.")
            } else {
                String::new()
            };
            let url = format!("{scheme}://{before}{}", authority.trim_end_matches('/'));
            self.set("aws_endpoint_url_s3", Some(&url));
            let region = host.strip_prefix("s3.").or(host.strip_prefix("s3-"));
            let region = region.and_then(|rest| rest.split_once(".amazonaws.com"));
            self.set("aws_region", region.and_then(|it| it.0.rsplit('.').next()));
        } else if let Some(url) = variable.or(self.get("aws_endpoint")) {
            (is_in_host, is_plain) = (false, url.starts_with("http://"));
        }
        self.set("aws_allow_http", is_plain.then_some("true"));
        self.set(
            "aws_virtual_hosted_style_request",
            Some(&is_in_host.to_string()),
        );
    }

    fn add_google(&mut self, url: Url<'_>, site: &SiteFiles) -> Result<(), String> {
        self.address = format!("gs://{}", url.host);
        self.set("google_bucket", Some(url.host));
        let file = |prefix| site.get(&format!("{prefix}.auth.service.account.json.keyfile"));
        self.set(
            "google_service_account",
            file("fs.gs").or(file("google.cloud")),
        );
        Ok(())
    }

    fn add_microsoft(&mut self, url: Url<'_>, site: &SiteFiles) -> Result<(), String> {
        let account = url
            .host
            .strip_suffix(".core.windows.net")
            .and_then(|it| it.split_once('.'));
        let Some((account, _)) = account.filter(|_| !url.user.is_empty()) else {
            return Err(
                "the path does not start with CONTAINER@ACCOUNT.dfs.core.windows.net".into(),
            );
        };
        self.address = format!("abfs://{}@{account}.dfs.core.windows.net", url.user);
        self.set("azure_container_name", Some(url.user));
        self.set("azure_storage_account_name", Some(account));
        let key = site.get(&format!("fs.azure.account.key.{}", url.host));
        self.set("azure_storage_account_key", key);
        Ok(())
    }

    pub fn connect(&self) -> object_store::Result<Arc<dyn ObjectStore>> {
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
                    .with_client_options(client)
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

#[cfg(test)]
mod tests {
    use object_store::aws::AmazonS3ConfigKey;

    use super::*;

    fn amazon(user: &str, bucket: &str, keys: &[(&str, &str)]) -> Options {
        let mut site = SiteFiles::default();
        let keys = keys
            .iter()
            .map(|(name, value)| (format!("fs.s3a.{name}"), value.to_string()));
        site.values.extend(keys);
        let mut url = Url::default();
        (url.scheme, url.user, url.host) = ("s3a", user, bucket);
        Options::configure(&Settings::from_text(""), url, &site).unwrap()
    }

    #[test]
    fn hadoops_keys_become_the_clients() {
        let options = amazon(
            "ID:se%2Fcret%2B",
            "logs",
            &[
                ("endpoint", "elsewhere.example"),
                ("bucket.logs.endpoint", "s3.eu-west-1.amazonaws.com"),
                ("encryption.algorithm", "SSE-KMS"),
                ("encryption.key", "alias/logs"),
            ],
        );
        for (name, value) in [
            (
                "aws_endpoint_url_s3",
                "https://logs.s3.eu-west-1.amazonaws.com",
            ),
            ("aws_region", "eu-west-1"),
            ("aws_secret_access_key", "se/cret+"),
            ("aws_server_side_encryption", "aws:kms"),
            ("aws_sse_kms_key_id", "alias/logs"),
        ] {
            assert_eq!(options.get(name), Some(value));
        }
        assert_eq!(options.get("aws_allow_http"), None);
        let is_known = |(name, _): &(String, String)| name.parse::<AmazonS3ConfigKey>().is_ok();
        assert!(options.values.iter().all(is_known));
    }
}
