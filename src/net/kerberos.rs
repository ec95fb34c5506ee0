//! Flume's switch for Kerberos, which must not be ignored.

use crate::config::{Name, Settings, key, keys};

keys! {
    pub(crate) KERBEROS_KEYS;
    /// Must be `false`: Kerberos is not supported. TLS can check who is at both ends.
    KERBEROS: Name = key("kerberos").default("false");
}

/// Records an error if the settings ask for Kerberos.
pub(crate) fn refuse_kerberos(settings: &Settings) {
    if !settings.get(KERBEROS).eq_ignore_ascii_case("false") {
        let remedy = "use `ssl = true` with client certificates (`need-client-auth`) instead";
        settings.error(KERBEROS, "Kerberos is not supported", remedy);
    }
}
