//! Who a verified token speaks for.

use jangate_config::Secret;
use jangate_protocol::gateway::Owner;
use serde_json::{Map, Value};

/// Only a [`crate::Verifier`] can make one, so code that takes an `Identity` cannot skip the check.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Identity {
    pub owner: Owner,
    pub scopes: Vec<String>,
    /// Scopes that the token names, but that its issuer may not grant.
    pub ungranted_scopes: Vec<String>,
    /// The issuer's `forward_claims` that the token has.
    pub claims: Map<String, Value>,
    /// Seconds since the Unix epoch.
    pub expires_at: u64,
    /// `jti`, by which one token can be revoked.
    pub token_id: Option<String>,
    /// The token itself. It is kept only in a cluster, to forward requests to another node.
    pub token: Option<Secret>,
}

impl Identity {
    pub fn has_scope(&self, scope: &str) -> bool {
        self.scopes.iter().any(|held| held == scope)
    }
}
