//! The codes in the console's sign-in links. Whoever can read the local key can make one.

use std::io;

use aws_lc_rs::hmac;

use crate::LocalKey;
use crate::local::random;

/// A code holds the time when it was made, random bytes, and a signature over both.
const TIME_BYTES: usize = 8;
const RANDOM_BYTES: usize = 8;

impl LocalKey {
    /// Derives a separate key, so that a code's signature can never pass as an auth token's.
    fn for_links(&self) -> hmac::Key {
        hmac::Key::new(hmac::HMAC_SHA256, self.derive("links").as_ref())
    }

    /// `made_at` is in milliseconds since the Unix epoch.
    pub fn link_code(&self, made_at: u64) -> io::Result<String> {
        let signed = [made_at.to_be_bytes(), random::<RANDOM_BYTES>()?].concat();
        Ok(hex::encode(&signed) + &hex::encode(hmac::sign(&self.for_links(), &signed)))
    }

    /// Returns the time and the random bytes in `code`, if this key signed it.
    pub fn read_link_code(&self, code: &str) -> Option<(u64, [u8; RANDOM_BYTES])> {
        let bytes = hex::decode(code).ok()?;
        let (signed, signature) = bytes.split_at_checked(TIME_BYTES + RANDOM_BYTES)?;
        hmac::verify(&self.for_links(), signed, signature).ok()?;
        Some((u64::from_be_bytes(*signed.first_chunk()?), *signed.last_chunk()?))
    }
}
