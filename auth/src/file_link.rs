//! The signatures in links to shared files. Each is good for one file, and for nothing else.

use aws_lc_rs::hmac;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};

use crate::{Grant, Identity, LocalKey};

/// What a link says. Its grant has a version, which serves for the whole.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FilePass {
    pub reader: Grant,
    pub profile: String,
    /// Milliseconds since the Unix epoch.
    pub expires_at: u64,
}

impl FilePass {
    pub fn new(reader: &Identity, profile: &str, expires_at: u64) -> Self {
        // Anyone who sees a link can read it, and a download needs no claims.
        let reader = Grant::of(&Identity { claims: Default::default(), ..reader.clone() });
        Self { reader, profile: profile.into(), expires_at }
    }
}

pub struct FileLinkKey(hmac::Key);

impl FileLinkKey {
    /// Derives a separate key, so that neither a link nor a token can pass as the other.
    pub fn new(key: &LocalKey) -> Self {
        Self(hmac::Key::new(hmac::HMAC_SHA256, key.derive("file links").as_ref()))
    }

    /// The result is safe in a URL as it is.
    pub fn sign(&self, file_id: &str, pass: &FilePass) -> String {
        let pass = URL_SAFE_NO_PAD.encode(serde_json::json!(pass).to_string());
        let tag = hmac::sign(&self.0, message(file_id, &pass).as_bytes());
        format!("{pass}.{}", URL_SAFE_NO_PAD.encode(tag))
    }

    /// `None` unless this key made `signature` for that file.
    pub fn read(&self, file_id: &str, signature: &str) -> Option<FilePass> {
        let (pass, tag) = signature.split_once('.')?;
        let tag = URL_SAFE_NO_PAD.decode(tag).ok()?;
        hmac::verify(&self.0, message(file_id, pass).as_bytes(), &tag).ok()?;
        serde_json::from_slice(&URL_SAFE_NO_PAD.decode(pass).ok()?).ok()
    }
}

/// `pass` has no dot, so no two pairs give one message.
fn message(file_id: &str, pass: &str) -> String {
    format!("{pass}.{file_id}")
}
