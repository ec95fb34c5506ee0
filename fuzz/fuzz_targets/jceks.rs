//! JCEKS stores. Reading may fail, but must not panic or hang.

#![no_main]

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use libfuzzer_sys::fuzz_target;

const SOUND: &[u8] = include_bytes!("../../tests/flume/keys/mixed.jceks");

fuzz_target!(|input: (u16, &[u8])| {
    // Part of a real store is overwritten, and the checksum for an empty password is made to fit.
    let (at, bytes) = input;
    let mut store = SOUND[..SOUND.len() - 20].to_vec();
    let at = usize::from(at) % store.len();
    store.splice(at..store.len().min(at + bytes.len()), bytes.iter().copied());
    let checked = [&b"Mighty Aphrodite"[..], &store].concat();
    store.extend_from_slice(digest(&SHA1_FOR_LEGACY_USE_ONLY, &checked).as_ref());
    for key in penstock::internal::flume::jceks::secret_keys(&store, "")
        .into_iter()
        .flatten()
    {
        let _ = key.unseal("store-secret");
    }
});
