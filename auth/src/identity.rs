//! Who a verified token speaks for.

use jangate_config::Secret;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

/// The user to whom leases, limits and files belong. It outlives any one token.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Owner {
    pub issuer: String,
    pub tenant: Option<String>,
    pub subject: String,
}

impl Owner {
    /// A name that is safe in a path whatever the subject is.
    /// Users' folders are found by it, so it must never change.
    pub fn digest(&self) -> String {
        let mut hash = Sha256::new();
        for part in [&self.issuer, self.tenant.as_deref().unwrap_or_default(), &self.subject] {
            hash.update((part.len() as u64).to_be_bytes());
            hash.update(part);
        }
        hex::encode(&hash.finalize()[..16])
    }
}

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

#[cfg(test)]
mod tests {
    use super::*;

    fn digest(issuer: &str, tenant: Option<&str>, subject: &str) -> String {
        Owner { issuer: issuer.into(), tenant: tenant.map(Into::into), subject: subject.into() }
            .digest()
    }

    #[test]
    fn the_digest_is_stable_and_keeps_its_parts_apart() {
        assert_eq!(digest("jangate", None, "local"), "359d7c4abe6c554b05376d7e46a409c4");
        assert_ne!(digest("i", Some("ab"), "c"), digest("i", Some("a"), "bc"));
        assert_ne!(digest("i", None, "a"), digest("j", None, "a"));
    }
}
