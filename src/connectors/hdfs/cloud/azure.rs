//! Azure's blobs, from the keys of Hadoop's ABFS and WASB.

use super::{HadoopKeys, Options, simple_name};
use crate::connectors::hdfs::location::Url;

const DOMAIN: &str = ".core.windows.net";
const WORKLOAD_TOKEN_FILE: &str = "/var/run/secrets/azure/tokens/azure-identity-token";

impl Options {
    pub(super) fn add_azure(&mut self, url: Url<'_>, keys: &mut HadoopKeys) -> Result<(), String> {
        let account = url
            .host
            .strip_suffix(DOMAIN)
            .and_then(|it| it.split_once('.'));
        let Some((account, _)) = account.filter(|_| !url.user.is_empty()) else {
            return Err(format!(
                "the path does not start with CONTAINER@ACCOUNT.dfs{DOMAIN}"
            ));
        };
        self.address = format!("abfs://{}@{account}.dfs{DOMAIN}", url.user);
        self.set("azure_container_name", Some(url.user));
        self.set("azure_storage_account_name", Some(account));

        let host = format!(".{}", url.host.to_lowercase());
        let for_container =
            ["sas", "sas.fixed.token"].map(|it| keys.take(&format!("{it}.{}{host}", url.user)));
        keys.specialise(|name| name.strip_suffix(&host));
        let token = for_container
            .into_iter()
            .flatten()
            .next()
            .or(keys.take("sas.fixed.token"));
        // Those of other accounts and containers.
        keys.take_all(|name| {
            name.ends_with(DOMAIN) || name.starts_with("sas.") && !name.starts_with("sas.token.")
        });
        if let Some(class) = keys.take("account.keyprovider")
            && simple_name(&class) != "SimpleKeyProvider"
        {
            return Err(format!("the key provider `{class}` is not supported"));
        }
        keys.take("shellkeyprovider.script");
        let key = keys.take("account.key");
        let kind = keys.take("account.auth.type").map(|it| it.to_lowercase());
        match (kind.as_deref(), key, token) {
            (None | Some("sharedkey"), Some(key), _) => {
                self.set("azure_credential_type", Some("access_key"));
                self.set("azure_storage_account_key", Some(key));
            }
            (None | Some("sas"), _, Some(token)) => {
                self.set("azure_credential_type", Some("sas_token"));
                self.set("azure_storage_sas_token", Some(token));
            }
            (Some("sharedkey"), ..) => self.set("azure_credential_type", Some("access_key")),
            (Some("sas"), ..) => return Err("SAS needs `fs.azure.sas.fixed.token`".into()),
            (Some("oauth"), ..) => self.add_oauth(keys)?,
            (Some(other), ..) => {
                return Err(format!(
                    "`fs.azure.account.auth.type` is `{other}`, which is not supported"
                ));
            }
            (None, ..) => return Ok(()),
        }
        // Those of the ways to log in that were not chosen.
        keys.take_all(|name| name.starts_with("account.oauth"));
        Ok(())
    }

    fn add_oauth(&mut self, keys: &mut HadoopKeys) -> Result<(), String> {
        let class = keys.take("account.oauth.provider.type").unwrap_or_default();
        let mut needed = |name: &str| {
            let value = keys.take(&format!("account.oauth2.{name}"));
            value.ok_or_else(|| format!("OAuth needs `fs.azure.account.oauth2.{name}`"))
        };
        let client = needed("client.id");
        let kind = match simple_name(&class) {
            "ClientCredsTokenProvider" => {
                let endpoint = needed("client.endpoint")?;
                let parts = endpoint
                    .split_once("/oauth2/")
                    .and_then(|it| it.0.rsplit_once('/'));
                let (authority, tenant) = parts.filter(|it| it.0.contains("://")).ok_or(
                    "`fs.azure.account.oauth2.client.endpoint` is not https://HOST/TENANT/oauth2/token",
                )?;
                self.set("azure_storage_authority_host", Some(authority));
                self.set("azure_storage_tenant_id", Some(tenant));
                self.set("azure_storage_client_id", Some(client?));
                self.set(
                    "azure_storage_client_secret",
                    Some(needed("client.secret")?),
                );
                "client_secret"
            }
            "WorkloadIdentityTokenProvider" => {
                let authority = needed("msi.authority").ok();
                let file = needed("token.file").unwrap_or(WORKLOAD_TOKEN_FILE.into());
                self.set(
                    "azure_storage_authority_host",
                    authority.as_deref().map(|it| it.trim_end_matches('/')),
                );
                self.set("azure_storage_tenant_id", Some(needed("msi.tenant")?));
                self.set("azure_storage_client_id", Some(client?));
                self.set("azure_federated_token_file", Some(file));
                "workload_identity"
            }
            "MsiTokenProvider" => {
                self.set("azure_storage_client_id", client.ok());
                self.set("azure_msi_endpoint", needed("msi.endpoint").ok());
                "managed_identity"
            }
            other => {
                return Err(format!(
                    "`fs.azure.account.oauth.provider.type` is `{other}`, which is not supported"
                ));
            }
        };
        self.set("azure_credential_type", Some(kind));
        Ok(())
    }
}
