//! The `[auth]` table.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;

use crate::HttpUrl;
use crate::values::{duration, one_or_more};

#[derive(Debug, Clone, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct Auth {
    /// Whether tokens from `jangate token` are accepted. By default they are, until an issuer is listed.
    pub(crate) local: Option<bool>,
    /// How long a new connection has to send its request, and then to sign in.
    #[serde(deserialize_with = "duration")]
    pub timeout: Duration,
    /// The most connections that have not signed in. One more closes the oldest.
    pub max_pending: usize,
    /// How long before its token expires a connection is warned, but at most half of the time that it had left.
    #[serde(deserialize_with = "duration")]
    pub expiry_warning: Duration,
    /// How long a connection outlives its token.
    #[serde(deserialize_with = "duration")]
    pub expiry_grace: Duration,
    /// How old an issuer's published keys may get before they are fetched again.
    #[serde(deserialize_with = "duration")]
    pub jwks_refresh: Duration,
    /// The least time between two fetches, however many tokens name unknown keys.
    #[serde(deserialize_with = "duration")]
    pub jwks_cooldown: Duration,
    /// Others whose tokens are accepted.
    pub issuers: Vec<Issuer>,
}

impl Auth {
    pub fn accepts_local_tokens(&self) -> bool {
        self.local.unwrap_or(self.issuers.is_empty())
    }
}

impl Default for Auth {
    fn default() -> Self {
        Self {
            local: None,
            timeout: Duration::from_secs(10),
            max_pending: 512,
            expiry_warning: Duration::from_secs(60),
            expiry_grace: Duration::from_secs(30),
            jwks_refresh: Duration::from_secs(600),
            jwks_cooldown: Duration::from_secs(10),
            issuers: Vec::new(),
        }
    }
}

#[derive(Debug, Clone, Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct Issuer {
    /// The token's `iss`, matched exactly. With no key below, its keys are found by OIDC discovery.
    pub issuer: String,
    /// What the token's audience must be or contain. Of a list, any one will do.
    #[serde(deserialize_with = "one_or_more")]
    pub audience: Vec<String>,
    /// Where its keys are published.
    pub jwks_url: Option<HttpUrl>,
    /// A PEM file with an RSA, EC or Ed25519 public key.
    pub public_key_file: Option<PathBuf>,
    /// A file with a shared HMAC secret of at least 32 bytes.
    pub secret_file: Option<PathBuf>,
    /// The claim that holds the audience, if not `aud`.
    pub audience_claim: Option<String>,
    /// The claim that names the user, if not `sub`.
    pub subject_claim: Option<String>,
    /// The claim that names the user's tenant. Tokens without it are refused.
    pub tenant_claim: Option<String>,
    /// The claim or claims that hold the scopes, if not `scope` and `scp`.
    #[serde(default, deserialize_with = "one_or_more")]
    pub scope_claim: Vec<String>,
    /// Claims that a token must have, each with its value.
    #[serde(default)]
    pub require_claims: BTreeMap<String, serde_json::Value>,
    /// The claims that tool hosts are shown.
    #[serde(default)]
    pub forward_claims: Vec<String>,
}
