//! Google Cloud Storage, from the keys of its Hadoop connector.

use super::{HadoopKeys, Options};
use crate::connectors::hdfs::location::Url;

impl Options {
    pub(super) fn add_google(&mut self, url: Url<'_>, keys: &mut HadoopKeys) -> Result<(), String> {
        self.address = format!("gs://{}", url.host);
        self.set("google_bucket", Some(url.host));
        let root = keys.take("storage.root.url");
        self.set(
            "google_base_url",
            root.as_deref().map(|it| it.trim_end_matches('/')),
        );
        let is_plain = root.is_some_and(|it| it.starts_with("http://"));
        self.set("allow_http", is_plain.then_some("true"));

        if keys.take_is("auth.service.account.enable", "false") {
            return Err(
                "a login with `fs.gs.auth.service.account.enable` off is not supported".into(),
            );
        }
        let file = keys.take("auth.service.account.json.keyfile");
        match keys
            .take("auth.type")
            .map(|it| it.to_uppercase())
            .as_deref()
        {
            Some("SERVICE_ACCOUNT_JSON_KEYFILE") if file.is_none() => {
                return Err("`fs.gs.auth.service.account.json.keyfile` is not set".into());
            }
            None | Some("SERVICE_ACCOUNT_JSON_KEYFILE") => self.set("google_service_account", file),
            Some("COMPUTE_ENGINE" | "APPLICATION_DEFAULT") => {}
            Some("UNAUTHENTICATED") => self.set("google_skip_signature", Some("true")),
            Some(other) => {
                return Err(format!(
                    "`fs.gs.auth.type` is `{other}`, which is not supported"
                ));
            }
        }
        match keys.take("proxy.address") {
            Some(address) => self.set_proxy(
                &format!("http://{}", address.trim_start_matches("http://")),
                keys,
            ),
            None => Ok(()),
        }
    }
}
