//! The `[auth]` table.

use std::time::Duration;

use serde::Deserialize;

use crate::Issuer;
use crate::values::duration;

#[derive(Debug, Clone, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct Auth {
    /// Whether tokens from `jangate token` are accepted. By default they are, until an issuer is listed.
    pub(crate) local: Option<bool>,
    /// Whether a local token with the scope `act-as` can get tokens for other local users, at `/v1/tokens`.
    pub act_as: bool,
    /// Whether users can make API keys, at `/v1/me/keys`. While it is off, the keys that they made are refused.
    pub user_keys: bool,
    /// The most API keys that one user has, whoever made them. An expired one counts until it is revoked.
    pub keys_per_user: u64,
    /// How long a new connection has to send its request, and then to sign in. A later request's
    /// head has as long from its first byte.
    #[serde(deserialize_with = "duration")]
    pub timeout: Duration,
    /// The most connections that have not signed in. Beyond that, the oldest is closed.
    pub max_pending: usize,
    /// How long before its token expires a connection is warned. At most half of the token's remaining life is used.
    #[serde(deserialize_with = "duration")]
    pub expiry_warning: Duration,
    /// How long a connection outlives its token.
    #[serde(deserialize_with = "duration")]
    pub expiry_grace: Duration,
    /// How old an issuer's published keys may get before they are fetched again, ahead of their next use.
    #[serde(deserialize_with = "duration")]
    pub jwks_refresh: Duration,
    /// The least time between two fetches, however many tokens name unknown keys.
    #[serde(deserialize_with = "duration")]
    pub jwks_cooldown: Duration,
    /// The external issuers whose tokens are accepted.
    pub issuers: Vec<Issuer>,
}

impl Auth {
    pub fn accepts_local_tokens(&self) -> bool {
        self.local.unwrap_or(self.issuers.is_empty())
    }

    /// Whether any back end can get tokens for its issuer's users.
    pub fn allows_acting(&self) -> bool {
        self.act_as && self.accepts_local_tokens() || self.issuers.iter().any(|it| it.act_as)
    }

    pub(crate) fn warning(&self) -> Option<String> {
        (self.act_as && !self.accepts_local_tokens()).then(|| {
            "auth.act_as does nothing, since it is for local tokens and they are off; set act_as \
             in the issuer's table"
                .into()
        })
    }
}

impl Default for Auth {
    fn default() -> Self {
        Self {
            local: None,
            act_as: false,
            user_keys: false,
            keys_per_user: 25,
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
