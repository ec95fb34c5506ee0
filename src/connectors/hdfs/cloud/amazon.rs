//! S3, from the keys of Hadoop's S3A.

use std::collections::BTreeMap;
use std::net::IpAddr;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use hyper::header::HeaderName;

use super::{HadoopKeys, Options, simple_name};
use crate::connectors::hdfs::location::Url;

const CANNED_ACLS: [&str; 8] = [
    "private",
    "public-read",
    "public-read-write",
    "authenticated-read",
    "aws-exec-read",
    "log-delivery-write",
    "bucket-owner-read",
    "bucket-owner-full-control",
];

/// Lets the keys for `bucket` replace the general ones.
pub(super) fn narrow(keys: &mut HadoopKeys, bucket: &str) {
    let prefix = format!("bucket.{}.", bucket.to_lowercase());
    keys.specialise(|name| Some(name.strip_prefix(&prefix)?.trim_start_matches("fs.s3a.")));
}

impl Options {
    pub(super) fn add_amazon(&mut self, url: Url<'_>, keys: &mut HadoopKeys) -> Result<(), String> {
        let bucket = url.host;
        if bucket.contains(':') {
            return Err(
                "the path must start with a bucket; a server goes in `fs.s3a.endpoint`".into(),
            );
        }
        narrow(keys, bucket);
        // Those of other buckets, and those that only a refused provider reads.
        keys.take_all(|name| name.starts_with("bucket.") || name.starts_with("assumed.role."));
        self.address = format!("s3a://{bucket}");
        self.has_conditions = !keys.take_is("create.conditional.enabled", "false");
        self.set("aws_bucket", Some(bucket));
        self.set("aws_disable_bulk_delete", Some("true"));
        if keys.take_is("requester.pays.enabled", "true") {
            self.set("aws_request_payer", Some("true"));
        }
        self.add_credentials(url, keys)?;
        self.add_encryption(keys)?;
        self.add_object_settings(keys)?;
        self.add_endpoint(bucket, keys);
        self.set("aws_region", keys.take("endpoint.region"));

        let is_secured = keys.take_is("proxy.ssl.enabled", "true");
        let Some(host) = keys.take("proxy.host") else {
            return Ok(());
        };
        let scheme = if is_secured { "https" } else { "http" };
        let port = keys.take("proxy.port").map(|port| format!(":{port}"));
        self.set_proxy(
            &format!("{scheme}://{host}{}", port.unwrap_or_default()),
            keys,
        )
    }

    fn add_credentials(&mut self, url: Url<'_>, keys: &mut HadoopKeys) -> Result<(), String> {
        let providers = keys.take("aws.credentials.provider").unwrap_or_default();
        let (mut has_files, mut has_variables, mut has_role, mut is_anonymous) = Default::default();
        for class in providers
            .split(',')
            .map(simple_name)
            .filter(|it| !it.is_empty())
        {
            match class.trim_end_matches("CredentialsProvider") {
                "SimpleAWS" | "TemporaryAWS" | "BasicAWS" => has_files = true,
                "EnvironmentVariable" => has_variables = true,
                "Default" | "DefaultAWSCredentialsProviderChain" => {
                    (has_variables, has_role) = (true, true)
                }
                "IAMInstance"
                | "InstanceProfile"
                | "SharedInstanceProfile"
                | "Container"
                | "EC2ContainerCredentialsProviderWrapper"
                | "WebIdentityToken"
                | "WebIdentityTokenFile" => has_role = true,
                "Anonymous" | "AnonymousAWS" => is_anonymous = true,
                _ => {
                    return Err(format!(
                        "`fs.s3a.aws.credentials.provider` names `{class}`, which is not supported"
                    ));
                }
            }
        }
        let [id, secret, token, old_id, old_secret] = [
            "access.key",
            "secret.key",
            "session.token",
            "awsaccesskeyid",
            "awssecretaccesskey",
        ]
        .map(|name| keys.take(name));
        if id.is_some() != secret.is_some() {
            return Err("`fs.s3a.access.key` and `fs.s3a.secret.key` must be set together".into());
        }
        let in_files = id.zip(secret).or(old_id.zip(old_secret));
        let in_url = url.user.split_once(':').map(|(id, secret)| {
            let escapes = [("%2F", "/"), ("%2f", "/"), ("%2B", "+"), ("%2b", "+")];
            let decode = |text: String, (from, to)| text.replace::<&str>(from, to);
            (
                id.to_owned(),
                escapes.into_iter().fold(secret.to_owned(), decode),
            )
        });
        let given = in_url.or(in_files.filter(|_| has_files || providers.is_empty()));
        if given.is_some() || has_role && !has_variables {
            let variables = [
                "aws_access_key_id",
                "aws_secret_access_key",
                "aws_session_token",
                "aws_token",
            ];
            self.values
                .retain(|(name, _)| !variables.contains(&&**name));
        }
        if let Some((id, secret)) = given {
            self.set("aws_access_key_id", Some(id));
            self.set("aws_secret_access_key", Some(secret));
            self.set("aws_session_token", token);
        }
        match self.get("aws_access_key_id") {
            None if is_anonymous => self.set("aws_skip_signature", Some("true")),
            None if !has_role && !providers.is_empty() => {
                return Err("no provider in `fs.s3a.aws.credentials.provider` has keys".into());
            }
            _ => {}
        }
        Ok(())
    }

    fn add_encryption(&mut self, keys: &mut HadoopKeys) -> Result<(), String> {
        let method = keys
            .take("encryption.algorithm")
            .or(keys.take("server-side-encryption-algorithm"));
        let key = keys
            .take("encryption.key")
            .or(keys.take("server-side-encryption.key"));
        let (method, key_name) = match method.map(|it| it.to_ascii_uppercase()).as_deref() {
            None => return Ok(()),
            Some("AES256" | "SSE-S3") => ("AES256", None),
            Some("SSE-KMS") => ("aws:kms", Some("aws_sse_kms_key_id")),
            Some("DSSE-KMS") => ("aws:kms:dsse", Some("aws_sse_kms_key_id")),
            Some("SSE-C") => ("sse-c", Some("aws_sse_customer_key_base64")),
            Some(other) => return Err(format!("S3A's encryption `{other}` is not supported")),
        };
        self.set("aws_server_side_encryption", Some(method));
        if let Some(name) = key_name {
            self.set(name, key);
        }
        if method.starts_with("aws:kms")
            && let Some(context) = keys.take("encryption.context")
        {
            let pairs = context.split(',').filter(|it| !it.trim().is_empty());
            let pairs = pairs.map(|it| it.split_once('=').map(|it| (it.0.trim(), it.1.trim())));
            let pairs: Option<BTreeMap<_, _>> = pairs.collect();
            let pairs = pairs.ok_or("`fs.s3a.encryption.context` is no list of NAME=VALUE")?;
            let encoded = BASE64_STANDARD.encode(serde_json::json!(pairs).to_string());
            self.add_header("x-amz-server-side-encryption-context", &encoded)?;
        }
        Ok(())
    }

    fn add_object_settings(&mut self, keys: &mut HadoopKeys) -> Result<(), String> {
        if let Some(acl) = keys.take("acl.default") {
            let letters = |text: &str| text.replace(['-', '_'], "").to_lowercase();
            let known = CANNED_ACLS.iter().find(|it| letters(it) == letters(&acl));
            let unknown = || format!("`{acl}` in `fs.s3a.acl.default` is no canned ACL");
            self.add_header("x-amz-acl", known.ok_or_else(unknown)?)?;
        }
        if let Some(class) = keys.take("create.storage.class") {
            self.add_header("x-amz-storage-class", &class.to_uppercase())?;
        }
        // A bucket with Object Lock takes no object without one. The signature needs this anyway.
        let variable = self.get("aws_checksum_algorithm").map(String::from);
        let checksum = keys.take("create.checksum.algorithm").or(variable);
        self.values
            .retain(|(name, _)| name != "aws_checksum_algorithm");
        match &*checksum.as_deref().unwrap_or("sha256").to_lowercase() {
            "none" => {}
            known @ ("sha256" | "crc64nvme") => self.set("aws_checksum_algorithm", Some(known)),
            other => return Err(format!("S3's checksum `{other}` is not supported")),
        }
        Ok(())
    }

    fn add_header(&mut self, name: &'static str, value: &str) -> Result<(), String> {
        let parsed = value
            .parse()
            .map_err(|_| format!("{value:?} is no value for `{name}`"))?;
        self.write_headers
            .insert(HeaderName::from_static(name), parsed);
        Ok(())
    }

    fn add_endpoint(&mut self, bucket: &str, keys: &mut HadoopKeys) {
        let wants_tls = !keys.take_is("connection.ssl.enabled", "false");
        // A certificate for `*.HOST` does not cover a bucket with dots.
        let mut is_in_host = !keys.take_is("path.style.access", "true") && !bucket.contains('.');
        let variable = self
            .get("aws_endpoint_url_s3")
            .or(self.get("aws_endpoint_url"));
        let mut is_plain = false;
        if let Some(endpoint) = keys.take("endpoint") {
            let scheme = if wants_tls { "https" } else { "http" };
            let (scheme, authority) = endpoint.split_once("://").unwrap_or((scheme, &endpoint));
            let host = authority.split([':', '/']).next().unwrap_or(authority);
            is_in_host &= host.contains('.') && host.parse::<IpAddr>().is_err();
            is_plain = scheme == "http";
            let before = if is_in_host {
                format!("{bucket}.")
            } else {
                String::new()
            };
            let url = format!("{scheme}://{before}{}", authority.trim_end_matches('/'));
            self.set("aws_endpoint_url_s3", Some(url));
            self.set("aws_region", region_in(host));
        } else if let Some(url) = variable.or(self.get("aws_endpoint")) {
            (is_in_host, is_plain) = (false, url.starts_with("http://"));
        }
        self.set("aws_allow_http", is_plain.then_some("true"));
        self.set(
            "aws_virtual_hosted_style_request",
            Some(is_in_host.to_string()),
        );
    }
}

/// The region that one of Amazon's host names has, such as `eu-west-1`.
fn region_in(host: &str) -> Option<&str> {
    let labels = host.split_once(".amazonaws.com")?.0.rsplit('.');
    let mut labels = labels.map(|it| it.trim_start_matches("s3-").trim_start_matches("fips-"));
    labels.find(|label| {
        label.rsplit_once('-').is_some_and(|(area, number)| {
            let is_area = area.contains('-') && !area.contains(|c: char| c.is_ascii_digit());
            is_area && number.parse::<u8>().is_ok()
        })
    })
}
