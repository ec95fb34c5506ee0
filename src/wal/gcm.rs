//! AES-256-GCM, from whichever of two libraries is faster on this processor.
//!
//! With AVX-512, AWS-LC is twice as fast as ring. Without it, ring is up to three times as fast as
//! AWS-LC. The bytes are the same.

pub(super) const KEY_BYTES: usize = 32;
pub(super) const TAG_BYTES: usize = 16;

pub(super) type Nonce = [u8; 12];

pub(super) trait Gcm: Send + Sync {
    /// Encrypts `text`, and returns the tag that vouches for it and for `bound`.
    fn seal(&self, nonce: Nonce, bound: &[u8], text: &mut [u8]) -> Option<[u8; TAG_BYTES]>;

    /// Decrypts `sealed`, which ends with its tag. `None` if it or `bound` was altered.
    fn open(&self, nonce: Nonce, bound: &[u8], sealed: &mut [u8]) -> Option<()>;
}

/// The two libraries have the same interface.
macro_rules! gcm_from {
    ($library:ident, $constructor:ident) => {
        fn $constructor(key: &[u8; KEY_BYTES]) -> Option<Box<dyn Gcm>> {
            use $library::aead::{self, AES_256_GCM, Aad, LessSafeKey, UnboundKey};

            struct Keyed(LessSafeKey);

            impl Gcm for Keyed {
                fn seal(
                    &self,
                    nonce: Nonce,
                    bound: &[u8],
                    text: &mut [u8],
                ) -> Option<[u8; TAG_BYTES]> {
                    let nonce = aead::Nonce::assume_unique_for_key(nonce);
                    let tag = (self.0).seal_in_place_separate_tag(nonce, Aad::from(bound), text);
                    tag.ok()?.as_ref().try_into().ok()
                }

                fn open(&self, nonce: Nonce, bound: &[u8], sealed: &mut [u8]) -> Option<()> {
                    let nonce = aead::Nonce::assume_unique_for_key(nonce);
                    let opened = self.0.open_in_place(nonce, Aad::from(bound), sealed);
                    opened.ok().map(drop)
                }
            }

            let key = UnboundKey::new(&AES_256_GCM, key).ok()?;
            Some(Box::new(Keyed(LessSafeKey::new(key))))
        }
    };
}

gcm_from!(ring, from_ring);
gcm_from!(aws_lc_rs, from_aws_lc);

pub(super) fn with_key(key: &[u8; KEY_BYTES]) -> Option<Box<dyn Gcm>> {
    if has_wide_aes() {
        from_aws_lc(key)
    } else {
        from_ring(key)
    }
}

fn has_wide_aes() -> bool {
    cfg_select! {
        target_arch = "x86_64" => {
            is_x86_feature_detected!("avx512vl") && is_x86_feature_detected!("vaes")
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_library_opens_what_the_other_sealed_unless_it_was_altered() {
        let mut rng = fastrand::Rng::with_seed(1);
        let key = std::array::from_fn(|_| rng.u8(..));
        let both = [from_ring(&key).unwrap(), from_aws_lc(&key).unwrap()];
        for len in (0..1100).chain([65_536, 100_001]) {
            let (nonce, mut plain) = (std::array::from_fn(|_| rng.u8(..)), vec![0; len]);
            rng.fill(&mut plain);
            let (sealer, opener) = (&both[len % 2], &both[1 - len % 2]);
            let mut sealed = plain.clone();
            let tag = sealer.seal(nonce, b"bound", &mut sealed).unwrap();
            sealed.extend(tag);

            let mut altered = sealed.clone();
            altered[rng.usize(..sealed.len())] ^= 1;
            assert_eq!(opener.open(nonce, b"bound", &mut altered), None);
            assert_eq!(opener.open(nonce, b"other", &mut sealed.clone()), None);
            opener.open(nonce, b"bound", &mut sealed).unwrap();
            assert!(sealed[..len] == plain, "{len} bytes");
        }
    }
}
