//! Key and trust stores. Loading may fail, but must not panic or hang.

#![no_main]

use libfuzzer_sys::fuzz_target;
use penstock::internal::config::Settings;
use penstock::internal::net::tls::ClientOptions;

fuzz_target!(|store: &[u8]| {
    let path = std::env::temp_dir().join(format!("penstock-fuzz-{}", std::process::id()));
    std::fs::write(&path, store).unwrap();
    for keys in [
        "truststore = @",
        "trust-all-certs = true \n keystore = @ \n keystore-password = changeit",
    ] {
        let keys = keys.replace('@', path.to_str().unwrap());
        let settings = Settings::from_text(&format!("ssl = true \n {keys}"));
        let _ = ClientOptions::configure(&settings).unwrap().load();
    }
    std::fs::remove_file(path).unwrap();
});
