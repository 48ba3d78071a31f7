//! Token in, [`Identity`] out.

mod claims;
mod cluster;
mod identity;
mod issuer;
mod jwks;
mod keys;
mod local;
mod verifier;

pub use cluster::ClusterKey;
pub use identity::{Identity, Owner};
pub use local::{KeyError, LOCAL_SUBJECT, LocalKey};
pub use verifier::{Rejected, Verifier};
