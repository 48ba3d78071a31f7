//! Who a verified token speaks for.

use std::sync::Arc;

use jangate_config::Secret;
use jangate_protocol::gateway::{Owner, Refusal};
use serde_json::{Map, Value};

use crate::{Actor, KeyMaker};

/// Only a [`crate::Verifier`] can make one, or a [`crate::Grant`] that came from one. So code that
/// takes an `Identity` cannot skip the check.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Identity {
    pub owner: Owner,
    /// The back end that acts as `owner`, if the token is from `/v1/tokens`.
    pub actor: Option<Arc<Actor>>,
    /// Set if the token is an API key, whose id is then `token_id`.
    pub key_maker: Option<KeyMaker>,
    pub scopes: Vec<String>,
    /// Scopes that the token names, but that its issuer may not grant.
    pub ungranted_scopes: Vec<String>,
    /// The issuer's `forward_claims` that the token has.
    pub claims: Map<String, Value>,
    /// Seconds since the Unix epoch.
    pub expires_at: u64,
    /// `jti`, by which one token can be revoked.
    pub token_id: Option<String>,
    /// The token's `iss`. With `same_as`, the owner's issuer is another.
    pub(crate) signed_by: String,
    /// The token itself. It is kept only in a cluster, to forward requests to another node.
    pub token: Option<Secret>,
}

impl Identity {
    pub fn has_scope(&self, scope: &str) -> bool {
        self.scopes.iter().any(|held| held == scope)
    }

    /// The id of the API key, if the token is one.
    pub fn key_id(&self) -> Option<&str> {
        self.key_maker.as_ref().and(self.token_id.as_deref())
    }

    /// Who the actor is.
    pub fn acted_by(&self) -> Option<&Owner> {
        self.actor.as_ref().map(|actor| &actor.owner)
    }

    /// Adds who was refused, for the audit log.
    pub fn attribute(&self, refusal: Refusal) -> Refusal {
        refusal.of(&self.owner).acted_by(self.acted_by())
    }
}
