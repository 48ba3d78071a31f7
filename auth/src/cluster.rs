//! The secret with which a cluster's nodes authenticate each other.

use std::path::Path;

use aws_lc_rs::hmac;
use aws_lc_rs::rand::SystemRandom;
use jangate_config::read_secret;

const MIN_BYTES: usize = 32;

pub struct ClusterKey(hmac::Key);

impl ClusterKey {
    pub fn open(file: &Path) -> Result<Self, String> {
        let secret = read_secret(file)?;
        if secret.expose().len() < MIN_BYTES {
            return Err(format!("too short to be safe; use at least {MIN_BYTES} bytes"));
        }
        Ok(Self(hmac::Key::new(hmac::HMAC_SHA256, secret.expose().as_bytes())))
    }

    /// For a node that is in no cluster, and so trusts no other.
    pub fn of_nobody_else() -> Result<Self, String> {
        let key = hmac::Key::generate(hmac::HMAC_SHA256, &SystemRandom::new());
        key.map(Self).map_err(|_| "the system has no random numbers".into())
    }

    /// Signs `parts`. The first names the purpose, so that a proof is useless for any other.
    pub fn prove(&self, parts: &[&str]) -> String {
        hex::encode(hmac::sign(&self.0, &message(parts)))
    }

    pub fn accepts(&self, parts: &[&str], proof: &str) -> bool {
        hex::decode(proof).is_ok_and(|proof| hmac::verify(&self.0, &message(parts), &proof).is_ok())
    }
}

fn message(parts: &[&str]) -> Vec<u8> {
    serde_json::json!(parts).to_string().into()
}
